"""The layouts of the tables of `inksift extract`, and conversion between extracted records and table cells."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..extraction.comparing import DUPLICATE
from ..extraction.record import Extraction, Field, Record, as_dict, jsonable
from ..extraction.schema import FieldSpec, Schema
from ..extraction.values import Parsed
from .result_table import STAMP, Row, TableLayout, plain

# A file may hold several documents. These columns give a row's document number, counted from 1, and its pages.
PART, PAGES = "file (part)", "file (pages)"
_COMMAND = "extract with this schema"


def printed_column(name: str) -> str:
    """Return the name of the column that holds the field `name` as it is printed on the document."""
    return f"{name} (printed)"


def currency_column(name: str) -> str:
    """Return the name of the column that holds the currency of the amount field `name`."""
    return f"{name} (currency)"


def accepted_key(name: str) -> str:
    """Return the key under which a correction of the field `name` lists the doubts that the user has dismissed."""
    return f"{name} (accepted)"


def rival_key(name: str) -> str:
    """Return the key under which a correction of the field `name` keeps another one that its author had not seen."""
    return f"{name} (rival)"


def flat_layout(schema: Schema) -> TableLayout:
    """
    Return the layout of an XLSX or CSV table for `schema`, which has one column per field.

    The values come first, because they are what people read. The cell of a list field, such as line items, holds only
    the number of its rows.
    """
    names, types = tuple(schema.fields), {name: spec.type for name, spec in schema.fields.items()}
    printed = [printed_column(name) for name in names if types[name] in ("amount", "date", "integer")]
    currencies = [currency_column(name) for name in names if types[name] == "amount"]
    columns = ("file", *names, *currencies, "review", "doubts", *printed, PART, PAGES, "error", "settings", STAMP)
    results = (*names, "review", "error", "doubts", *currencies)
    # Later releases add only optional fields, so these are in a table of any format.
    required = ("file", *(name for name in names if not schema.fields[name].optional))
    return TableLayout(_COMMAND, columns, required, PART, names, results, first_key="1")


def nested_layout(schema: Schema) -> TableLayout:
    """Return the layout of a JSON Lines table for `schema`, which nests all fields under the key `fields`."""
    columns, names = ("file", "fields", "review", "part", "pages", "error", "settings", STAMP), tuple(schema.fields)
    results = (*names, "review", "error")
    return TableLayout("extract", columns, ("file", "fields"), "part", names, results, first_key="1", is_nested=True)


def list_layout(name: str, spec: FieldSpec) -> TableLayout:
    """Return the layout of the separate table that holds the rows of the list field `name`, defined by `spec`."""
    names = tuple(spec.fields)
    columns = ("file", "row", *names, "review", PART, "settings", STAMP)
    return TableLayout(_COMMAND, columns, ("file", "row"), "row", names, names, name)


def list_path(output: Path, name: str) -> Path:
    """Return the file that holds the rows of the list field `name`: `output` itself for XLSX, else a sibling file."""
    return output if output.suffix.lower() == ".xlsx" else output.with_stem(f"{output.stem}.{name}")


def flat_row(part: int, found: Extraction) -> Row:
    """
    Return the XLSX or CSV row for `found`, which is document number `part` of its file.

    A page range is written as `1 to 2`, because a spreadsheet would take `1-2` for a date.
    """
    record: Record = found.record
    row: Row = {name: len(each.value) if isinstance(each.value, list) else each.value for name, each in record.items()}
    flagged = {name: each.doubts for name, each in record.items() if each.doubts}
    row["review"] = ", ".join(flagged)
    row["doubts"] = "; ".join(f"{name}: {', '.join(each)}" for name, each in flagged.items())
    row |= {printed_column(name): each.text for name, each in record.items()}
    row |= {currency_column(name): each.parsed and each.parsed.currency for name, each in record.items()}
    return as_cells(row) | {
        PART: part,
        PAGES: " to ".join(dict.fromkeys(map(str, found.pages[:1] + found.pages[-1:]))),
    }


def nested_row(part: int, found: Extraction) -> Row:
    """Return the JSON Lines row for `found`, which is document number `part` of its file."""
    return jsonable(as_dict(found.record)) | {"part": part, "pages": list(found.pages)}


def as_cells(values: Row) -> Row:
    """Return `values` with each boolean replaced by `yes` or `no`."""
    return {name: ("yes" if each else "no") if isinstance(each, bool) else each for name, each in values.items()}


def extraction_in(cells: Row, schema: Schema, parse: Callable[[str, FieldSpec, Any], Parsed | None]) -> Extraction:
    """
    Rebuild a document's record from its row, for a table that has lost its store.

    Args:
        cells: The row, as `flat_row` or `nested_row` made it and the user may have edited it.
        schema: The record's schema.
        parse: Reads a field's cell, as `typed_cell` does. A cell that it refuses is kept as text.
    """
    record, flagged = {}, flagged_names(cells.get("review"))
    reasons = dict(re.findall(r"(?:^|; )([\w -]+): (.*?)(?=; [\w -]+: |$)", plain(cells.get("doubts"))))
    for name, spec in schema.fields.items():
        own: Row = {"value": cells.get(name), "text": cells.get(printed_column(name))}
        own |= {"currency": cells.get(currency_column(name)), "doubts": [reasons.get(name, "unsure")]}
        if isinstance(nested := cells.get("fields"), dict) and isinstance(nested.get(name), dict):
            own |= nested[name]
        try:
            parsed = parse(name, spec, own["value"])
        except ValueError:
            parsed = None if spec.fields else Parsed(plain(own["value"]))
        parsed = parsed and replace(parsed, currency=plain(own["currency"]) or None)
        # Duplicates are found anew.
        doubts = (re.sub(rf"(, )?{DUPLICATE}.*", "", each) for each in own["doubts"] if name in flagged)
        place = own.get("confidence"), own.get("page"), own.get("box")
        record[name] = Field(parsed, plain(own["text"]), *place, tuple(filter(None, doubts)), own.get("source"))
    pages = [int(each) for each in re.findall(r"(?<![.,\d])\d{1,4}", plain(cells.get(PAGES) or cells.get("pages")))]
    return Extraction(record, tuple(range(pages[0], pages[-1] + 1)) if pages else ())


def flagged_names(review: object) -> set[str]:
    """Return the names in a cell of the column `review`, which is a text or a list."""
    return set(re.findall(r"[^,'\[\] ][^,'\]]*", plain(review)))
