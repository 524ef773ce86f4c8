"""What it costs to add a file to a short table and to a long one, and to export each. No model is loaded."""

import argparse
import datetime
import statistics
import tempfile
import time
from decimal import Decimal
from pathlib import Path
from unittest import mock

from inksift.extraction.record import Extraction, Field, to_text
from inksift.extraction.schema import load_schema
from inksift.extraction.values import Parsed
from inksift.jobs.field_table import FieldTable

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, nargs="+", default=[200, 20_000])
parser.add_argument("--output", default="table.xlsx")
options = parser.parse_args()


def add(table: FieldTable, number: int) -> float:
    values = {"company": "Shop", "date": datetime.date(2024, 3, 25), "total": Decimal(number), "address": "High St"}
    result = to_text([Extraction({name: Field(Parsed(each), str(each)) for name, each in values.items()}, (1,))])
    start = time.perf_counter()
    if table.is_missing(file := table.path.with_name(f"{number}.png"), str(number)):
        table.record_result(file, str(number), result)
    return time.perf_counter() - start


with tempfile.TemporaryDirectory() as folder:
    table, done = FieldTable(Path(folder, options.output), load_schema("receipt"), None, "benchmark"), 0
    for rows in options.rows:
        # Exports are timed apart. In a run, each is followed by a pause of twenty times its length.
        with mock.patch.object(table, "export_if_due"):
            for number in range(done, rows - 100):
                add(table, number)
            table.export()
            seconds, done = [add(table, number) for number in range(rows - 100, rows)], rows
        table.export()
        low, median, high = (1000 * each for each in statistics.quantiles(seconds))
        print(
            f"{rows:,} rows: {median:.1f} ms a file ({low:.1f} to {high:.1f}), {table.export_seconds:.2f} s an export"
        )
