"""Opening an output of `inksift extract` without the command that made it."""

import re
from pathlib import Path

from ..configuration.defaults import SCHEMAS
from ..extraction.locales import parse_locale
from ..extraction.schema import Schema
from ..tables.result_table import TableLayout
from ..tables.store import open_store, store_path
from ..tables.workbook import open_any_table
from .field_table import FieldTable
from .migration import shown_schema


def reopen(path: Path, source: str | None = None) -> FieldTable:
    """
    Open an existing output of `inksift extract` with the schema and settings that it was made with.

    Args:
        path: The main table.
        source: The name or file of its schema. This is needed only for a custom schema, until the table has a store.

    Raises:
        FileNotFoundError: If there is no such table.
        ValueError: If the table was not written by `inksift extract`, or its schema cannot be identified.
    """
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file")
    schema = settings = None
    if store_path(path).exists():
        with open_store(path) as store:
            schema, settings = store.meta("schema"), store.meta("settings")
    if not (schema and settings):
        (table := open_any_table(path, TableLayout("extract", ("file", "settings"), ("file",)))).refresh()
        settings = next((each for line in table.lines if " schema=" in (each := line.cell("settings"))), None)
    if not settings:
        raise ValueError(f"{path}: has no row that was written by inksift extract")
    shown = Schema.model_validate_json(schema) if schema else _schema_with(settings, path, source)
    return FieldTable(path, shown, parse_locale(setting(settings, "locale")), settings)


def setting(settings: str, name: str) -> str | None:
    """
    Return the value of `name` in a table's `settings`, which are `name=value` pairs, or `None` if it is absent.

    The first pair, which names the model, is not searched.
    """
    return next(reversed(re.findall(rf" {name}=(\S+)", settings)), None)


def _schema_with(settings: str, path: Path, source: str | None) -> Schema:
    for each in [source] if source else SCHEMAS:
        schema, ending = shown_schema(each, path)
        if settings.endswith(ending):
            return schema
    raise ValueError(f"{path}: was made with another schema; give its file with --schema")
