"""Schemas, which say what to extract. They are loaded and validated before any model loads."""

import enum
import functools
import hashlib
import json
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
import yaml

from ..configuration.defaults import SCHEMAS
from ..documents.files import errors_named
from ..documents.questions import check_question
from ..processing.grammar import check_pattern
from .json_schema import from_json_schema, is_json_schema
from .locales import ENGLISH
from .rules import Rule
from .values import PATTERNS, SAMPLES, unanchored

BUILT_IN = Path(__file__).with_name("schemas")
MAX_SCHEMA_BYTES = 100_000
MAX_FIELDS = 50
MAX_CAPTIONS = 2000
# A field cannot have these names, since the output's own columns and the rules' `today` use them.
RESERVED = ("file", "review", "doubts", "error", "settings", "row", "today")
_OTHER_NAMES = {"yes or no": "yes_no", "yes/no": "yes_no", "boolean": "yes_no", "string": "text", "number": "amount"}

Kind = Literal[
    "text", "identifier", "integer", "amount", "date", "choice", "yes_no", "currency", "iban", "vat_number", "rows"
]
SchemaLike = str | os.PathLike[str] | Mapping[str, Any] | type[pydantic.BaseModel]
Texts = Annotated[tuple[str, ...], pydantic.BeforeValidator(lambda each: [each] if isinstance(each, str) else each)]


class Term(enum.StrEnum):
    """The meaning of a field, by its number in EN 16931, the European standard for electronic invoices."""

    NUMBER = "BT-1"
    DATE = "BT-2"
    TYPE = "BT-3"
    CURRENCY = "BT-5"
    DUE_DATE = "BT-9"
    ORDER = "BT-13"
    SELLER = "BT-27"
    SELLER_VAT = "BT-31"
    SELLER_ADDRESS = "BG-5"
    BUYER = "BT-44"
    IBAN = "BT-84"
    SUBTOTAL = "BT-106"
    NET = "BT-109"
    TAX = "BT-110"
    TOTAL = "BT-112"
    PAID = "BT-113"
    ROUNDING = "BT-114"
    AMOUNT_DUE = "BT-115"
    LINES = "BG-25"
    QUANTITY = "BT-129"
    LINE_AMOUNT = "BT-131"
    PRICE = "BT-146"
    ITEM = "BT-153"


class FieldSpec(pydantic.BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """
    The definition of one field of a schema, or of one column of a `rows` field.

    Args:
        type: The type of the value.
        question: The question that the model is asked. With several wordings, their answers vote.
        question_in: Further wordings by language code. One is asked if the document prints its last word.
        label: The words that documents print beside the value. The model is asked for it if there is no `question`.
        optional: Whether a document may lack the field.
        choices: The allowed values of a `choice` field.
        pattern: A regular expression that the whole value of a `text` or `identifier` field must match.
        fields: The columns of a `rows` field. The first must be a text or an identifier that names the row.
        rules: The rules that must hold in each row of a `rows` field.
        captions: Every wording that documents print beside or over the value. `a/b c` stands for "a c" and "b c".
        loose_captions: Weaker captions that other values have too, such as "date".
        range_end: Whether the value is the second of a range, as in "1 May to 3 June".
        term: The field's meaning in an electronic invoice.
    """

    type: Kind = "text"
    question: Annotated[Texts, pydantic.Field(max_length=5)] = ()
    question_in: dict[str, str] = pydantic.Field({}, max_length=20)
    label: str | None = pydantic.Field(None, max_length=100)
    optional: bool = False
    choices: Texts = ()
    pattern: str | None = pydantic.Field(None, max_length=500)
    fields: dict[str, "FieldSpec"] = {}
    rules: Annotated[Texts, pydantic.Field(max_length=MAX_FIELDS)] = ()
    captions: Texts = ()
    loose_captions: Texts = ()
    range_end: bool = False
    term: Term | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def spell_out(cls, given: Any) -> Any:
        """Expand shorthands, such as `tip: optional amount` and `paid_by: [cash, card]`, and aliases of types."""
        if isinstance(given, str):
            given = {
                "type": given.lower().removeprefix("optional "),
                "optional": given.lower().startswith("optional "),
            }
        given = {"choices": given} if isinstance(given, list) else given or {}
        if not isinstance(given, Mapping):
            return given
        kind = given.get("type", "choice" if "choices" in given else "rows" if "fields" in given else "text")
        return {**given, "type": _OTHER_NAMES.get(kind.lower(), kind.lower()) if isinstance(kind, str) else kind}

    @pydantic.model_validator(mode="after")
    def check(self) -> Self:
        """Validate that the settings fit the field's type, and that its pattern, questions and rules are usable."""
        for kind, key in (("choice", "choices"), ("rows", "fields")):
            if (self.type == kind) != bool(getattr(self, key)):
                raise ValueError(f"the type {kind} needs {key}, and no other type takes them")
        if any(each.type == "rows" for each in self.fields.values()):
            raise ValueError("rows cannot hold rows")
        if self.fields and next(iter(self.fields.values())).type not in ("text", "identifier"):
            raise ValueError("the first column of rows must be text that names the row")
        if self.pattern is not None and self.type not in ("text", "identifier"):
            raise ValueError("only text and identifiers take a pattern")
        if self.regex is not None:
            check_pattern(self.regex)
        for question in (*self.question, *self.question_in.values()):
            check_question(question)
        if unknown := [code for code in self.question_in if code not in ENGLISH.languages]:
            raise ValueError(f"question_in takes the codes of languages, such as de, got {unknown[0]!r}")
        for rule in map(Rule.parse, self.rules):
            rule.check_types({name: _sample(each) for name, each in self.fields.items()})
        spellings = (
            math.prod(word.count("/") + 1 for word in each.split()) for each in self.captions + self.loose_captions
        )
        if sum(spellings) > MAX_CAPTIONS:
            raise ValueError(f"has more than the limit of {MAX_CAPTIONS:,} captions")
        return self

    @property
    def has_captions(self) -> bool:
        """Return whether the field has any `captions` or `loose_captions`."""
        return bool(self.captions or self.loose_captions)

    @property
    def numeric_columns(self) -> list[str]:
        """Return the names of the columns of a `rows` field that hold amounts or integers."""
        return [name for name, column in self.fields.items() if column.type in ("amount", "integer")]

    @property
    def regex(self) -> str | None:
        """Return the regular expression that constrains the model's answer, or `None` if it may write anything."""
        if self.type == "yes_no" and self.captions:
            return None
        if self.choices:
            spellings = (text for each in self.choices for text in (each, each.capitalize(), each.upper()))
            return "|".join(re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", text) for text in dict.fromkeys(spellings))
        return unanchored(self.pattern) if self.pattern else PATTERNS.get(self.type)

    def caption(self, name: str) -> str:
        """Return the field's `label`, or else its `name` as lower-case words: `due_date` gives "due date"."""
        return self.label or re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()

    def questions(self, name: str) -> tuple[str, ...]:
        """
        Return the questions to ask the model: the field's own, or else one made from its label or its `name`.

        A `yes_no` field with captions asks for the document's title, in which the captions are then looked for.
        """
        if self.question:
            return self.question
        if self.type == "yes_no" and self.captions:
            return ("What is the title of the document?",)
        if self.type == "yes_no":
            return (f"{self.caption(name).capitalize()}? Answer yes or no.",)
        return (
            f"What is the {self.caption(name)}?"
            + (f" Choose from: {', '.join(self.choices)}." if self.choices else ""),
        )


class Schema(pydantic.BaseModel, frozen=True, extra="forbid"):
    """
    The fields to extract from a document, and the rules that relate them. `load_schema` makes one.

    Args:
        fields: The fields of the result, by name.
        helpers: Further fields that are read only for the `rules`, and are left out of the result.
        rules: Comparisons that the values should satisfy, such as `total == net + tax`.
    """

    fields: dict[str, FieldSpec] = pydantic.Field(min_length=1, max_length=MAX_FIELDS)
    helpers: dict[str, FieldSpec] = pydantic.Field({}, max_length=MAX_FIELDS)
    rules: Annotated[Texts, pydantic.Field(max_length=MAX_FIELDS)] = ()

    @pydantic.model_validator(mode="after")
    def check(self) -> Self:
        """Validate the names of the fields, that no helper is rows, and that the rules fit the fields' types."""
        for group in ({*self.fields, *self.helpers}, *(each.fields for each in self.fields.values())):
            if bad := [
                name for name in group if not re.fullmatch(r"[^\W\d_][\w -]{0,29}", name) or name.lower() in RESERVED
            ]:
                advice = f"use up to 30 letters, digits and _, and none of {', '.join(RESERVED)}"
                raise ValueError(f"{bad[0]!r} cannot be a field's name: {advice}")
            if len({name.lower() for name in group}) < len(group):
                raise ValueError("two fields have names that differ only in case")
        if any(each.type == "rows" for each in self.helpers.values()):
            raise ValueError("a helper cannot be rows")
        for rule in self.parsed_rules():
            rule.check_types({name: _sample(each) for name, each in self.asked.items()})
        return self

    @property
    def asked(self) -> dict[str, FieldSpec]:
        """Return all fields and helpers by name. A field takes precedence over a helper of the same name."""
        return self.fields | {name: each for name, each in self.helpers.items() if name not in self.fields}

    @property
    def amounts(self) -> dict[str, FieldSpec]:
        """Return the fields and helpers of the type `amount`. Their captions mark the end of a table's rows."""
        return {name: each for name, each in self.asked.items() if each.type == "amount"}

    def parsed_rules(self) -> list[Rule]:
        """Return the schema's `rules` as `Rule` objects."""
        return [Rule.parse(text) for text in self.rules]

    def name_of(self, term: Term) -> str | None:
        """Return the name of the first field with this `term`, or `None`. Helpers are not searched."""
        return next((name for name, spec in self.fields.items() if spec.term == term), None)

    def digest(self) -> str:
        """Return 8 hex digits that identify the schema's whole content, including any inherited captions."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:8]


def _sample(spec: FieldSpec) -> Any:
    return [{name: _sample(each) for name, each in spec.fields.items()}] if spec.fields else SAMPLES.get(spec.type, "")


def load_schema(source: SchemaLike | Schema, built_in: Path = BUILT_IN) -> Schema:
    """
    Load and validate a schema.

    ```python
    >>> receipt = load_schema("receipt")
    >>> order = load_schema({"fields": {"shipping": "optional amount", "paid_by": ["cash", "card"]}})
    >>> order.fields["shipping"].optional  # True
    ```

    Args:
        source: A built-in name, the path of a YAML or JSON file, a JSON Schema, a dict in inksift's own format, or a
            Pydantic model class. A `Schema` is returned as it is.
        built_in: The folder of the schemas that names and `extends` refer to.

    Raises:
        FileNotFoundError: If a name or path is neither a built-in schema nor a file.
        ValueError: If the schema is invalid, or its file exceeds `MAX_SCHEMA_BYTES`.
    """
    if isinstance(source, Schema):
        return source
    if isinstance(source, type) and issubclass(source, pydantic.BaseModel):
        return _validated(source.model_json_schema(by_alias=False), source.__name__, built_in)
    if isinstance(source, Mapping):
        return _validated(source, "the schema", built_in)
    if not isinstance(source, str | os.PathLike):
        raise ValueError(
            f"schema must be a name, a file, a JSON Schema or a Pydantic model, got {type(source).__name__}"
        )
    if str(source) in SCHEMAS:
        return _built_in(str(source), built_in)
    return _validated(_read(source), str(source), built_in)


def schema_from_text(content: bytes, name: str) -> Schema:
    """Load a schema from YAML or JSON `content`, which cannot refer to other files. Errors call it `name`."""
    return _validated(_decoded(content, name), name, BUILT_IN)


def written_digest(source: str) -> str:
    """
    Return 8 hex digits that identify a built-in schema's name, or a schema file's content as the user wrote it.

    Unlike `Schema.digest`, it stays the same when the built-in captions change.
    """
    return hashlib.sha256(json.dumps(source if source in SCHEMAS else _read(source)).encode()).hexdigest()[:8]


@functools.cache
def _built_in(name: str, folder: Path) -> Schema:
    return _validated(_read(folder / f"{name}.yaml"), name, folder, is_own=name.startswith("invoice"))


def _read(file: str | os.PathLike[str]) -> Any:
    if not (path := Path(file)).is_file():
        raise FileNotFoundError(f"{file}: no such file, and not one of the schemas {', '.join(SCHEMAS)}")
    with errors_named(path), path.open("rb") as stream:
        content = stream.read(MAX_SCHEMA_BYTES + 1)
    return _decoded(content, str(file))


class _Loader(yaml.BaseLoader):
    """A YAML loader that refuses repeated keys. It extends the base loader, which keeps `no` and `007` as text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        _once_each([(key.value, None) for key, _ in node.value])
        return mapping


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if twice := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"has the key {twice[0]!r} twice")
    return dict(pairs)


def _decoded(content: bytes, name: str) -> Any:
    with errors_named(name):
        if len(content) > MAX_SCHEMA_BYTES:
            raise ValueError(f"is larger than the limit of {MAX_SCHEMA_BYTES:,} bytes")
        try:
            # JSON may be indented with tabs, which YAML forbids.
            if re.match(rb'(\xef\xbb\xbf)?\s*{\s*"', content):
                return json.loads(content, object_pairs_hook=_once_each)
            if any(isinstance(each, yaml.AliasToken) for each in yaml.scan(content)):
                raise ValueError("has an alias; write each field out")
            return yaml.load(content, _Loader)
        except (yaml.YAMLError, json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"not valid YAML or JSON: {error}") from error


def _validated(given: Any, name: str, built_in: Path, is_own: bool = False) -> Schema:
    with errors_named(name):
        if not isinstance(given, Mapping):
            raise ValueError("must have a line of `name: type` for each field, under `fields:`")
        given = from_json_schema(given) if is_json_schema(given) else dict(given)
        given = given if given.keys() & {"fields", "extends"} else {"fields": given}
        if (base := given.pop("extends", None)) is not None and str(base) not in SCHEMAS:
            raise ValueError(f"extends must be one of {', '.join(SCHEMAS)}, got {base!r}")
        try:
            schema = Schema.model_validate(given if base is None else _extended(_built_in(base, built_in), given))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise ValueError(f"{place}: " * bool(place) + first["msg"].removeprefix("Value error, ")) from error
    if is_own or built_in != BUILT_IN or not (base or "invoice_number" in schema.fields):
        return schema
    return schema.model_copy(update={"fields": _like(schema.fields, _built_in("invoice-items", built_in).asked)})


def _extended(base: Schema, given: dict[str, Any]) -> dict[str, Any]:
    own = base.model_dump(mode="json", exclude_defaults=True)
    for key, added in given.items():
        is_alike = type(added) is type(own.get(key))
        own[key] = added if not is_alike else own[key] | added if isinstance(added, dict) else own[key] + added
    return own


def _like(specs: Mapping[str, FieldSpec], known: Mapping[str, FieldSpec]) -> dict[str, FieldSpec]:
    """Give each field that does not describe itself the captions and term of the `known` field of the same name."""

    def like(own: FieldSpec, other: FieldSpec | None) -> FieldSpec:
        if other is None or own.term or own.has_captions or own.label or own.question or own.question_in:
            return own
        # A Pydantic model can declare these types only as `str`, so a plain text field takes the known type.
        is_text = (
            own.type == "text" and not own.pattern and other.type in ("identifier", "currency", "iban", "vat_number")
        )
        if not (is_text or own.type == other.type or (own.type, other.type) == ("integer", "amount")):
            return own
        taken = other.model_dump(include={"captions", "loose_captions", "question_in", "term", *["type"] * is_text})
        rules = own.rules or (other.rules if other.fields.keys() <= own.fields.keys() else ())
        return own.model_copy(update=taken | {"fields": _like(own.fields, other.fields), "rules": rules})

    return {name: like(spec, known.get(name)) for name, spec in specs.items()}
