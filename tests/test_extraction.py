import datetime
import json
import re
from decimal import Decimal
from typing import Literal

import numpy as np
import pydantic
import pytest
import regex
from babel.dates import format_date
from babel.numbers import format_decimal
from hypothesis import given
from hypothesis import strategies as st

import inksift
from inksift.extraction.schema import BUILT_IN, load_schema, schema_from_text
from inksift.extraction.values import PATTERNS, parse, parse_locale
from inksift.readers.reader import ReadingOptions

from .scripted_reader import Scripted, marked_page
from .tiny_models import HOSTS, draw_page
from .typed_pdfs import FILLER, typed_pdf

RECEIPT = {"address": "1 High St", "company": "Acme Ltd", "date": "25/03/2018", "subtotal": "80.00", "total": "$86.20"}
LOCALES = ["en_US", "en_GB", "de_DE", "fr_FR", "de_CH", "en_IN", "nl_NL", "es_ES"]


def extract(script, schema="receipt", page=None, **kwargs):
    record = inksift.pipeline(Scripted(script), reranker="").extract(page or marked_page(0), schema, **kwargs)
    return {name: each["value"] for name, each in record["fields"].items()}, record


@pytest.mark.parametrize(
    ("text", "value", "currency"),
    [
        ("1.234,50", "1234.50", None),
        ("RM 29.30", "29.30", "RM"),
        ("(12.00)", "-12.00", None),
        ("-$5", "-5", "$"),
        ("3.50-", "-3.50", None),
        ("€ 4.904,94", "4904.94", "€"),
        ("The total is $1,200.", "1200", "$"),
    ],
)
def test_amounts_as_people_print_them(text, value, currency):
    found = parse("amount", text)
    assert (found.value, found.currency) == (Decimal(value), currency)


@given(st.decimals(-(10**8), 10**8, places=2), st.sampled_from(LOCALES))
def test_any_locale_s_amount_is_allowed_and_read_back(amount, locale):
    text = format_decimal(amount, locale=locale, decimal_quantization=False, format="#,##0.00").replace("\u2019", "'")
    assert regex.fullmatch(PATTERNS["amount"], text) and parse("amount", text).value == amount


@given(st.dates(datetime.date(1990, 1, 1), datetime.date(2060, 1, 1)), st.sampled_from(LOCALES), st.booleans())
def test_any_locale_s_date_is_read_back(date, locale, is_spelt):
    text = format_date(date, "long" if is_spelt else "short", locale)
    assert parse("date", text, parse_locale(locale)).value == date


def test_what_the_print_does_not_settle():
    assert [parse("amount", "1.234", parse_locale(each)).value for each in ("de", "en")] == [1234, Decimal("1.234")]
    assert parse("date", "04/03/2018").swapped == datetime.date(2018, 4, 3)
    assert parse("date", "25/03/18 10:30", parse_locale("en-US")).value == datetime.date(2018, 3, 25)
    assert parse("date", "16th day of July, 2002").value == datetime.date(2002, 7, 16)
    assert [parse(*each) for each in (("date", "31/02/2018"), ("amount", "free"), ("integer", "2.5"))] == [None] * 3


def test_a_record_has_typed_values_and_their_text():
    values, record = extract(RECEIPT)
    assert values == {
        "company": "Acme Ltd",
        "date": datetime.date(2018, 3, 25),
        "total": Decimal("86.20"),
        "address": "1 High St",
    }
    total = record["fields"]["total"]
    assert (total["text"], total["currency"], total["page"], record["review"]) == ("$86.20", "$", 1, [])
    assert total["confidence"] > 0.9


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
        ("25/03/2818", None, "2818-03-25", "breaks the rule date <= today"),
    ],
)
def test_a_flagged_date_is_kept(printed, locale, value, doubt):
    field = extract(RECEIPT | {"date": printed}, locale=locale)[1]["fields"]["date"]
    assert (field["value"].isoformat(), field.get("doubts")) == (value, doubt and [doubt])


def test_what_is_absent_is_empty():
    schema = {"total": "amount", "tip": "optional amount", "date": "date"}
    values, record = extract({"printed here": "No", "total": "9.00", "tip": "9.00", "date": ("1/1/11", 0.001)}, schema)
    assert values == {"total": 9, "tip": None, "date": None} and record["review"] == ["date"]
    assert extract(RECEIPT | {"address": ("Acme Ltd", 0.3)})[0]["address"] is None
    assert extract({"printed here": "Yes", "tip": "1.50"}, schema)[0]["tip"] == Decimal("1.50")
    assert extract({"printed here": "No", "tip": "1.50"}, schema)[1]["fields"]["tip"]["doubts"]


def test_a_text_layer_gives_the_box_and_flags_what_it_lacks():
    _, record = extract(RECEIPT, page=typed_pdf([f"{FILLER}\nAcme Ltd, 1 High St\nTotal $86.20\nDate 26/04/2019"]))
    assert record["review"] == ["date"] and record["fields"]["total"]["box"][2] > record["fields"]["total"]["box"][0]


def test_a_doubtful_value_gets_a_closer_look():
    class Shortsighted(Scripted):
        def locate(self, sheet, question, answer, options):
            return np.eye(9)[3][:, None] * np.eye(9)[4]

        def read(self, sheet, questions, options):
            is_close = sheet.image.height < 160
            return [[inksift.Reading("23/03/2018", 1) if is_close else inksift.Reading("28/03/2018", 0.2)]]

    record = inksift.pipeline(Shortsighted()).extract(marked_page(0), {"date": "date"})
    assert record["fields"]["date"]["value"].day == 23


def test_rows_are_flagged_unless_they_add_up():
    script = {'"Tea"': "6.20", '"Cake"': "80.00", "List": "Tea; Cake; Tea"} | RECEIPT
    values, record = extract(script, "receipt-items")
    assert values["items"] == [
        {"description": "Tea", "amount": Decimal("6.20")},
        {"description": "Cake", "amount": 80},
    ]
    assert record["review"] == []
    assert extract(script | {'"Tea"': "7.00"}, "receipt-items")[1]["review"] == ["items"]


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
        ("extends: other.yaml", "extends must be one of"),
        ('{"properties": {"a": {"type": "object"}}}', "a: must be a string"),
        ('{"properties": {"a": {"$ref": "#/properties/a"}}}', "leads back to itself"),
    ],
)
def test_a_bad_schema_is_named_with_its_cause(text, message):
    with pytest.raises(ValueError, match=f"^own.yaml: .*{re.escape(message)}"):
        schema_from_text(text.encode(), "own.yaml")


def test_built_in_schemas_have_their_promised_fields():
    fields = {name: set(load_schema(name).fields) for name in BUILT_IN}
    assert fields["receipt"] == {"company", "date", "total", "address"} == fields["receipt-items"] - {"items"}
    assert fields["invoice"] == {"issuer", "invoice_number", "date", "total"} == fields["invoice-items"] - {"items"}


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
