"""What to extract: a built-in name, a YAML file, a JSON Schema or a Pydantic model, checked before any model loads."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
import yaml

from ..configuration.defaults import SCHEMAS
from ..documents.files import errors_named
from ..documents.questions import check_question
from ..readers.patterns import check_pattern
from .json_schema import from_json_schema, is_json_schema
from .rules import Rule
from .values import PATTERNS, SAMPLES, unanchored

BUILT_IN = {name: Path(__file__).with_name("schemas") / f"{name}.yaml" for name in SCHEMAS}
MAX_SCHEMA_BYTES = 100_000
MAX_FIELDS = 50
# The output has columns of these names.
RESERVED = ("file", "review", "doubts", "error", "settings", "row", "today")
_OTHER_NAMES = {"yes or no": "yes_no", "yes/no": "yes_no", "boolean": "yes_no", "string": "text", "number": "amount"}

SchemaLike = str | os.PathLike[str] | Mapping[str, Any] | type[pydantic.BaseModel]
Texts = Annotated[tuple[str, ...], pydantic.BeforeValidator(lambda each: [each] if isinstance(each, str) else each)]


class FieldSpec(pydantic.BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """One field. Its `question` may have several wordings, which vote. `label` is what documents print beside it."""

    type: Literal["text", "identifier", "integer", "amount", "date", "choice", "yes_no", "rows"] = "text"
    question: Annotated[Texts, pydantic.Field(max_length=5)] = ()
    label: str | None = pydantic.Field(None, max_length=100)
    optional: bool = False
    choices: Texts = ()
    pattern: str | None = pydantic.Field(None, max_length=500)
    fields: dict[str, "FieldSpec"] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def spell_out(cls, given: Any) -> Any:
        """`tip: optional amount` and `paid_by: [cash, card]` are short for the whole form."""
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
        for question in self.question:
            check_question(question)
        return self

    @property
    def regex(self) -> str | None:
        """What the model may write."""
        if self.choices:
            spellings = (text for each in self.choices for text in (each, each.capitalize(), each.upper()))
            return "|".join(re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", text) for text in dict.fromkeys(spellings))
        return unanchored(self.pattern) if self.pattern else PATTERNS.get(self.type)

    def caption(self, name: str) -> str:
        return self.label or re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()

    def questions(self, name: str) -> tuple[str, ...]:
        if self.question:
            return self.question
        if self.type == "yes_no":
            return (f"{self.caption(name).capitalize()}? Answer yes or no.",)
        return (
            f"What is the {self.caption(name)}?"
            + (f" Choose from: {', '.join(self.choices)}." if self.choices else ""),
        )


class Schema(pydantic.BaseModel, frozen=True, extra="forbid"):
    """`helpers` are read only for the `rules`, and are no part of the result."""

    fields: dict[str, FieldSpec] = pydantic.Field(min_length=1, max_length=MAX_FIELDS)
    helpers: dict[str, FieldSpec] = pydantic.Field({}, max_length=MAX_FIELDS)
    rules: Annotated[Texts, pydantic.Field(max_length=MAX_FIELDS)] = ()

    @pydantic.model_validator(mode="after")
    def check(self) -> Self:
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
        return self.fields | {name: each for name, each in self.helpers.items() if name not in self.fields}

    def parsed_rules(self) -> list[Rule]:
        return [Rule.parse(text) for text in self.rules]

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:8]


def _sample(spec: FieldSpec) -> Any:
    return [{name: _sample(each) for name, each in spec.fields.items()}] if spec.fields else SAMPLES.get(spec.type, "")


def load_schema(source: SchemaLike | Schema) -> Schema:
    if isinstance(source, Schema):
        return source
    if isinstance(source, type) and issubclass(source, pydantic.BaseModel):
        return _validated(source.model_json_schema(by_alias=False), source.__name__)
    if isinstance(source, Mapping):
        return _validated(source, "the schema")
    if not isinstance(source, str | os.PathLike):
        raise ValueError(
            f"schema must be a name, a file, a JSON Schema or a Pydantic model, got {type(source).__name__}"
        )
    if not (path := BUILT_IN.get(str(source), Path(source))).is_file():
        raise FileNotFoundError(f"{source}: no such file, and not one of the schemas {', '.join(BUILT_IN)}")
    with errors_named(path), path.open("rb") as file:
        content = file.read(MAX_SCHEMA_BYTES + 1)
    return schema_from_text(content, str(source))


def schema_from_text(content: bytes, name: str) -> Schema:
    """YAML or JSON. It can name no other file."""
    with errors_named(name):
        if len(content) > MAX_SCHEMA_BYTES:
            raise ValueError(f"is larger than the limit of {MAX_SCHEMA_BYTES:,} bytes")
        try:
            # JSON may be indented with tabs, which YAML forbids. The base loader keeps `no` and `007` as text.
            is_json = re.match(rb'(\xef\xbb\xbf)?\s*{\s*"', content)
            if not is_json and any(isinstance(each, yaml.AliasToken) for each in yaml.scan(content)):
                raise ValueError("has an alias; write each field out")
            given = json.loads(content) if is_json else yaml.load(content, yaml.BaseLoader)
        except (yaml.YAMLError, json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"not valid YAML or JSON: {error}") from error
    return _validated(given, name)


def _validated(given: Any, name: str) -> Schema:
    with errors_named(name):
        if not isinstance(given, Mapping):
            raise ValueError("must have a line of `name: type` for each field, under `fields:`")
        given = from_json_schema(given) if is_json_schema(given) else dict(given)
        given = given if given.keys() & {"fields", "extends"} else {"fields": given}
        if (base := given.pop("extends", None)) is not None and str(base) not in BUILT_IN:
            raise ValueError(f"extends must be one of {', '.join(BUILT_IN)}, got {base!r}")
        try:
            return Schema.model_validate(given if base is None else _extended(load_schema(base), given))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise ValueError(f"{place}: " * bool(place) + first["msg"].removeprefix("Value error, ")) from error


def _extended(base: Schema, given: dict[str, Any]) -> dict[str, Any]:
    own = base.model_dump(mode="json", exclude_defaults=True)
    for key, added in given.items():
        is_alike = type(added) is type(own.get(key))
        own[key] = added if not is_alike else own[key] | added if isinstance(added, dict) else own[key] + added
    return own
