"""
Splits a set with `fields.jsonl`: `split_receipts.py OUT SET`.

Every fourth document is for tuning the schema, and the others are for the report. A LoRA learns from the 40 in
`train`, and is scored on those of the report that are left, in `test`.
"""

import argparse
import json
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path)
parser.add_argument("set", type=Path)
options = parser.parse_args()

rows = [json.loads(line) for line in (options.set / "fields.jsonl").read_text().splitlines()]
rows = [row | {"image": str((options.set / row["image"]).resolve())} for row in rows]
tune, report = rows[::4], [row for index, row in enumerate(rows) if index % 4]
parts = {"tune": tune, "report": report, "train": (tune + report)[:40], "test": (tune + report)[40:]}
options.output.mkdir(parents=True, exist_ok=True)
for name, chosen in parts.items():
    (options.output / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in chosen))
