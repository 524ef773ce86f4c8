"""Opening an output of `inksift extract` without the command that made it."""

import re
from pathlib import Path

from ..configuration.defaults import SCHEMAS
from ..extraction.locales import parse_locale
from ..extraction.schema import Schema, load_schema
from ..tables.result_table import TableLayout
from ..tables.store import open_store, store_path
from ..tables.workbook import open_any_table
from .field_table import FieldTable
from .migration import schema_settings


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
    if store_path(path).exists():
        with open_store(path) as store:
            schema, settings = store.meta("schema"), store.meta("settings")
        if schema and settings:
            return FieldTable(
                path, Schema.model_validate_json(schema), parse_locale(setting(settings, "locale")), settings
            )
    table = open_any_table(path, TableLayout("extract", ("file", "settings"), ("file", "settings")))
    table.refresh()
    written = [line.cell("settings") for line in table.lines if " schema=" in line.cell("settings")]
    if not written:
        raise ValueError(f"{path}: has no row that was written by inksift extract")
    shared = written[0].rpartition(" schema=")[0]
    for each in [source] if source else SCHEMAS:
        settings, *earlier = (f"{shared} {ending}" for ending in schema_settings(each))
        if written[0] in (settings, *earlier):
            return FieldTable(
                path, load_schema(each), parse_locale(setting(settings, "locale")), settings, {}, earlier
            )
    raise ValueError(f"{path}: was made with another schema; give its file with --schema")


def setting(settings: str, name: str) -> str | None:
    """
    Return the value of `name` in a table's `settings`, which are `name=value` pairs, or `None` if it is absent.

    The first pair, which names the model, is not searched.
    """
    return next(reversed(re.findall(rf" {name}=(\S+)", settings)), None)
