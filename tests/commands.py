"""Reading what the commands print."""


def table_rows(text):
    return {cells[0]: cells[1:] for line in text.splitlines() if (cells := [*map(str.strip, line.split("|")[1:-1])])}
