"""Reading what the commands print."""

import time


def table_rows(text):
    return {cells[0]: cells[1:] for line in text.splitlines() if (cells := [*map(str.strip, line.split("|")[1:-1])])}


def wait_for(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.05)
    raise TimeoutError
