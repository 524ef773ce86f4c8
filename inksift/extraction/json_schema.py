"""Converting a JSON Schema, such as Pydantic writes, to inksift's own schema format."""

import re
from collections.abc import Mapping
from typing import Any

_TYPES = {"string": "text", "integer": "integer", "number": "amount", "boolean": "yes_no"}
_DEEPEST = 8


def is_json_schema(given: Mapping[str, Any]) -> bool:
    """Return whether `given` looks like a JSON Schema rather than a schema in inksift's own format."""
    return "properties" in given or "$schema" in given or given.get("type") == "object"


def from_json_schema(root: Mapping[str, Any]) -> dict[str, Any]:
    """
    Convert the JSON Schema `root` to a dict that `Schema` can validate.

    The extra keys `rules` and `helpers` are kept, as are a property's `question`, `label`, `captions` and `term`. A
    property without a `question` gets one from its `description`.

    Raises:
        ValueError: If it does not describe an object, or has an unsupported type or reference.
    """
    try:
        own = {key: root[key] for key in ("rules", "helpers") if key in root}
        return {"fields": _fields(_resolved(root, root), root, is_row=False), **own}
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("is not a JSON Schema of an object with properties") from error


def _fields(parent: Mapping[str, Any], root: Mapping[str, Any], is_row: bool) -> dict[str, Any]:
    fields = {}
    for name, given in parent["properties"].items():
        spec, description = _resolved(given, root), str(given.get("description", "")).strip()
        field: dict[str, Any] = {key: spec[key] for key in ("question", "label", "captions", "term") if key in spec}
        field["optional"] = spec.get("nullable", False) or name not in parent.get("required", ())
        if description:
            # A description is either the question, or says what the field is.
            about = re.sub(r"^(the|an?) ", "", description[0].lower() + description[1:]).rstrip(".")
            is_question = description.endswith("?") or spec.get("type") == "boolean"
            field.setdefault("question", description if is_question else f"What is the {about}?")
        if "enum" in spec or "const" in spec:
            field["choices"] = [str(each) for each in spec.get("enum", [spec.get("const")]) if each is not None]
        elif (
            spec.get("type") == "array"
            and not is_row
            and "properties" in (row := _resolved(spec.get("items", {}), root))
        ):
            field["fields"] = _fields(row, root, is_row=True)
        elif spec.get("type") not in _TYPES:
            raise ValueError(
                f"{name}: must be a string, a number, a boolean, a choice, or an array of objects of those"
            )
        else:
            field["type"] = "date" if spec.get("format") in ("date", "date-time") else _TYPES[spec["type"]]
            field |= {"pattern": spec["pattern"]} if field["type"] == "text" and "pattern" in spec else {}
        fields[name] = field
    return fields


def _resolved(spec: Mapping[str, Any], root: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """Resolve the references and unions in `spec`. A union gives its first type, such as a `Decimal`'s `number`."""
    if depth > _DEEPEST:
        raise ValueError("has a reference that leads back to itself")
    spec = dict(spec)
    if (reference := spec.pop("$ref", None)) is not None:
        if not reference.startswith("#/"):
            raise ValueError(f"refers to {reference!r}, which is outside it")
        target: Any = root
        for key in reference[2:].split("/"):
            target = target[key]
        return _resolved(target, root, depth + 1) | spec
    if isinstance(spec.get("type"), list):
        spec["anyOf"] = [{"type": each} for each in spec.pop("type")]
    if members := spec.pop("anyOf", None) or spec.pop("oneOf", None) or spec.pop("allOf", None):
        kinds = [each for each in members if each.get("type") != "null"]
        return _resolved(kinds[0] if kinds else {}, root, depth + 1) | spec | {"nullable": len(kinds) < len(members)}
    return spec
