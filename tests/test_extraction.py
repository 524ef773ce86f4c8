import datetime
import json
import re
from decimal import Decimal
from typing import Literal

import pydantic
import pytest

import inksift
from inksift.configuration.defaults import SCHEMAS
from inksift.extraction.schema import load_schema, schema_from_text
from inksift.readers.reader import ReadingOptions

from .made_up_invoices import VALUES
from .scripted_reader import Scripted, marked_page
from .tiny_models import HOSTS, draw_page
from .typed_pdfs import FILLER, typed_pdf

RECEIPT = {"address": "1 High St", "company": "Acme Ltd", "date": "25/03/2018", "subtotal": "80.00", "total": "$86.20"}


def extract(script, schema="receipt", page=None, **kwargs):
    record = inksift.pipeline(Scripted(script), reranker="").extract(page or marked_page(0), schema, **kwargs)
    return {name: each["value"] for name, each in record["fields"].items()}, record


def test_a_record_has_typed_values_and_their_text():
    values, record = extract(RECEIPT)
    assert values == {
        "company": "Acme Ltd",
        "date": datetime.date(2018, 3, 25),
        "total": Decimal("86.20"),
        "address": "1 High St",
    }
    total = record["fields"]["total"]
    assert (total["text"], total["currency"], total["page"], total["source"]) == ("$86.20", "$", 1, "model")
    assert total["confidence"] > 0.9 and total["doubts"] == ["nothing else bears it out"]


def test_a_sum_chooses_among_readings_and_flags_a_conflict():
    torn = {"rounding": ("86.20", 0.5), "grand total": ("80.00", 0.7), "cash": "100.00", "change": "13.80"}
    assert extract(torn)[0]["total"] == Decimal("86.20")
    values, record = extract({"subtotal": "", "total": "80.00", "cash": "100.00", "change": "13.80"})
    assert values["total"] == 80 and "total" in record["review"]
    values, record = extract({"subtotal": "", "total": ("80.00", 0.3), "cash": "100.00", "change": "13.80"})
    assert (
        values["total"] == Decimal("86.20") and "worked out from other figures" in record["fields"]["total"]["doubts"]
    )


def test_invented_helpers_confirm_nothing():
    assert "total" in extract({"subtotal": "", "total": ("9.00", 0.4), "cash": "9.00", "change": "0.00"})[1]["review"]


@pytest.mark.parametrize(
    ("printed", "locale", "value", "doubt"),
    [
        ("04/03/2018", None, "2018-03-04", "day and month could be swapped"),
        ("04/03/2018", "en_US", "2018-04-03", None),
        ("25/03/2118", None, "2118-03-25", "breaks the rule date <= today"),
    ],
)
def test_a_flagged_date_is_kept(printed, locale, value, doubt):
    page = typed_pdf([f"{FILLER}\nDate: {printed}"])
    field = extract(RECEIPT | {"date": printed}, page=page, locale=locale)[1]["fields"]["date"]
    assert (field["value"].isoformat(), field.get("doubts")) == (value, doubt and [doubt])


def test_what_is_absent_is_empty():
    schema = {"total": "amount", "tip": "optional amount", "date": "date"}
    values, record = extract({"total": "9.00", "date": ("1/1/11", 0.001)}, schema)
    assert values == {"total": 9, "tip": None, "date": None} and record["review"] == ["total", "date"]
    assert extract(RECEIPT | {"address": ("Acme Ltd", 0.3)})[0]["address"] is None
    tip = extract({"tip": "1.50"}, schema)[1]["fields"]["tip"]
    assert tip["value"] == Decimal("1.50") and tip["doubts"]


def test_a_page_s_words_give_the_box_and_flag_what_they_lack():
    page = typed_pdf([f"Acme Ltd\n{FILLER}\nGrand total $86.20\nOn 26/04/2019 or 27/04/2019"])
    fields = extract(RECEIPT | {"otal": "$86.20"}, page=page)[1]["fields"]
    assert "not among the page's words" in fields["date"]["doubts"] and "doubts" not in fields["company"]
    assert "doubts" not in fields["total"] and fields["total"]["box"][2] > fields["total"]["box"][0]


def test_a_model_s_rows_keep_their_repeats_and_are_flagged_unless_they_add_up():
    listed = {"List": "Tea | 2 | 1.55 | 3.10\nCake $80.00\nTea | 2 | 1.55 | 3.10"}
    values, record = extract(listed | RECEIPT, "receipt-items")
    tea = {"description": "Tea", "quantity": 2, "unit_price": Decimal("1.55"), "amount": Decimal("3.10")}
    assert values["items"] == [tea, {"description": "Cake", "quantity": None, "unit_price": None, "amount": 80}, tea]
    assert "items" not in record["review"]
    for wrong in ("Tea 3.10; Cake 80.00", "All 86.20"):
        assert "items" in extract({"List": wrong} | RECEIPT, "receipt-items")[1]["review"]


def test_the_three_forms_of_a_schema_agree(tmp_path):
    class Line(pydantic.BaseModel):
        name: str
        count: int

    class Order(pydantic.BaseModel):
        number: str = pydantic.Field(pattern="^[0-9]{5}$")
        total: Decimal = pydantic.Field(description="The amount due.")
        shipped: datetime.date | None = None
        paid_by: Literal["cash", "card"]
        signed: bool
        lines: list[Line]

    (tmp_path / "order.json").write_text(json.dumps(Order.model_json_schema(), indent="\t"), encoding="utf-8-sig")
    (tmp_path / "order.yaml").write_text(
        "number: {pattern: '^[0-9]{5}$'}\ntotal: {type: amount, question: 'What is the amount due?'}\n"
        "shipped: optional date\npaid_by: [cash, card]\nsigned: yes or no\n"
        "lines: {fields: {name: text, count: integer}}",
        encoding="utf-16",
    )
    assert load_schema(Order) == load_schema(tmp_path / "order.json") == load_schema(tmp_path / "order.yaml")
    values, _ = extract({"number": "No. 00420", "paid by": "By CARD", "Signed": "No."}, Order)
    assert (values["number"], values["paid_by"], values["signed"]) == ("00420", "card", False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("total: money", "fields.total.type"),
        ("- total", "must have a line"),
        ("total: [", "not valid YAML"),
        ("file: text", "cannot be a field's name"),
        ("a: {pattern: '(?<=x'}", "not a plain regular expression"),
        ("a: &x text\nb: *x", "has an alias"),
        ("fields: {a: amount}\nrules: [a == b]", "names 'b', which is no field"),
        ("fields: {a: amount}\nrules: [a <= today]", "does not fit the types"),
        ("fields: {a: amount}\nrules: [a == 9 ** 9]", "may only compare"),
        ("fields: {a: amount}\nrules: [open('x') == a]", "may only compare"),
        ("total: amount\ndate: date\ntotal: text", "has the key 'total' twice"),
        ('{"a": "text", "a": "date"}', "has the key 'a' twice"),
        ("a: {captions: " + "a/b/c/d " * 6 + "}", "more than the limit of 2,000 captions"),
        ("extends: other.yaml", "extends must be one of"),
        ('{"properties": {"a": {"type": "object"}}}', "a: must be a string"),
        ('{"properties": {"a": {"$ref": "#/properties/a"}}}', "leads back to itself"),
    ],
)
def test_a_bad_schema_is_named_with_its_cause(text, message):
    with pytest.raises(ValueError, match=f"^own.yaml: .*{re.escape(message)}"):
        schema_from_text(text.encode(), "own.yaml")


def test_built_in_schemas_have_their_promised_fields():
    fields = {name: set(load_schema(name).fields) for name in SCHEMAS}
    assert fields["receipt"] == {"company", "date", "total", "address"} == fields["receipt-items"] - {"items"}
    assert fields["invoice"] == set(VALUES) == fields["invoice-items"] - {"items"}


@pytest.mark.parametrize("beams", [1, 2])
@pytest.mark.parametrize("name", [*HOSTS, "qwen2_vl"])
def test_even_random_weights_keep_to_a_pattern(checkpoint, beams):
    reader = inksift.pipeline(checkpoint, dtype="float32").reader
    patterns, limits = {"Code?": "[A-C]{2}-[0-9]{2}", "Paid?": "Yes|No"}, {"max_new_tokens": 12, "num_beams": beams}
    options = ReadingOptions(reader.resolve_compression(None), batch_size=4, patterns=patterns, generate_kwargs=limits)
    with inksift.pipeline(checkpoint).get_inference_context()():
        found = reader.read(reader.sheet(draw_page(), options), ["Code?", "Who?", "Paid?"], options)
    assert re.fullmatch(patterns["Code?"], found[0][0].text) and found[2][0].text in ("Yes", "No")


@pytest.mark.parametrize("name", ["idefics3", "docowl", "visfocus"])
def test_every_kind_of_model_extracts(checkpoint):
    qa = inksift.pipeline(checkpoint, dtype="float32", max_new_tokens=3)
    record = qa.extract([draw_page(), draw_page(seed=1)], "receipt")
    assert list(record["fields"]) == record["review"] == ["company", "date", "total", "address"]
