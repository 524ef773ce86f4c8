"""Made-up receipts, invoices, forms, letters and reports, with answerable and unanswerable questions."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import Image

from . import blocks
from .blocks import Column, FormField
from .canvas import Canvas, Label, LabelledPage, Typeface
from .values import VOCABULARY, Values
from .wear import add_wear

QUESTIONS_PER_PAGE = 7
_COLUMNS = ("description", "quantity", "unit_price", "amount")
_ISSUER = ["What is the name of the company?", "Who issued this document?", "What is the name of the seller?"]
_TOTAL = ["What is the total amount?", "What is the total?", "What is the total due?", "How much has to be paid?"]
_NEEDED_CHARACTERS = "Aaß1é€£"


def draw_documents(count: int, seed: int, font_folders: Sequence[Path] = ()) -> Iterator[LabelledPage]:
    """
    Draw business documents in six languages, most of them worn as by a scanner or a camera.

    Args:
        count: The number of pages.
        seed: Each page depends only on this, its number and the fonts.
        font_folders: Folders with fonts to use beside those of Matplotlib.

    Yields:
        Each page with its words, questions and line items. About one question in five has no answer.
    """
    typefaces = _find_typefaces([Path(matplotlib.get_data_path(), "fonts", "ttf"), *font_folders])
    kinds = [_receipt, _invoice, _form, _report, _receipt, _invoice, _form, _letter, _invoice, _report]
    for number in range(count):
        rng = random.Random(f"{seed}/{number}")
        column = kinds[number % len(kinds)](rng, rng.choice(typefaces))
        canvas = column.canvas
        ranked = sorted(
            canvas.page.questions, key=lambda each: rng.random() - (each in canvas.essential_questions) / 2
        )
        questions = {question: canvas.page.questions[question] for question in ranked[:QUESTIONS_PER_PAGE]}
        for _ in range(rng.randint(1, 2)):
            questions.setdefault(_unanswerable_question(column), Label(""))
        yield add_wear(replace(canvas.page, questions=questions), rng)


def _find_typefaces(folders: Sequence[Path]) -> list[Typeface]:
    """The families that have a regular and a bold font with Western European letters."""
    files = {}
    for folder in folders:
        if not (found := sorted(folder.rglob("*.[ot]tf"))):
            raise FileNotFoundError(f"{folder}: has no .ttf or .otf files")
        for file in found:
            font = FT2Font(str(file))
            if all(font.get_char_index(ord(character)) for character in _NEEDED_CHARACTERS):
                files[font.family_name, font.style_name.replace("Book", "Regular")] = file
    families = (family for family, style in files if style == "Regular" and (family, "Bold") in files)
    return [Typeface(files[family, "Regular"], files[family, "Bold"]) for family in families]


def _unanswerable_question(column: Column) -> str:
    """Most ask for a near miss: a field of a kind that the page has, such as a delivery date beside a due date."""
    canvas, rng = column.canvas, column.canvas.rng
    printed, fields = " ".join(word for word, _ in canvas.page.words).lower(), VOCABULARY["form_fields"]
    if "total" in canvas.topics:
        names = [*VOCABULARY["invoice_fields"], "discount", "shipping cost", "tax amount"]
        questions = [f"What is the {name}?" for name in names if name.lower() not in canvas.topics]
    else:
        # A caption of several words asks for something so particular that only its own field answers it.
        captions = [each for kind in fields for each in fields[kind] if kind not in canvas.topics or " " in each]
        absent = (each for each in captions if each.lower() not in canvas.topics and each.lower() not in printed)
        questions = [rng.choice(blocks.field_questions(caption)) for caption in absent]
    if not questions or rng.random() < 0.25:
        questions = list(blocks.make_statement(Values(rng))[1])
    return rng.choice(questions)


def _blank_page(values: Values, typeface: Typeface, size: tuple[int, int], font_size: int, margin: int) -> Column:
    rng = values.rng
    gray, spacing = rng.randint(0, 60), rng.uniform(1.2, 1.6)
    canvas = Canvas(Image.new("RGB", size, "white"), font_size, rng, typeface, (gray, gray, gray), spacing)
    return Column(canvas, values, margin, size[0] - 2 * margin, margin, size[1] - margin)


def _letter_page(values: Values, typeface: Typeface, smallest: int, largest: int) -> Column:
    """US Letter at 150 dpi, with a font size between `smallest` and `largest`."""
    rng = values.rng
    return _blank_page(values, typeface, (1275, 1650), rng.randint(smallest, largest), rng.randint(60, 150))


def _make_items(values: Values, most_digits: float, has_currency: bool) -> list[tuple[dict[str, str], float]]:
    """The printed cells and the amount of each line item."""
    rng, items = values.rng, []
    for _ in range(rng.choice([1, 2, 2, 3, 3, 4, 5, 8])):
        quantity, price = rng.choice([1, 1, 2, rng.randint(1, 20)]), values.price(most_digits)
        amounts = (values.amount(each, has_currency) for each in (price, quantity * price))
        items.append((dict(zip(_COLUMNS, [values.phrase(), str(quantity), *amounts], strict=True)), quantity * price))
    return items


def _draw_sums(
    column: Column, net: float, has_currency: bool, is_rounded: bool = False, includes_tax: bool = False
) -> float:
    """Draw the lines from the sum of the items to the total, and return it. With `includes_tax`, add no tax."""
    canvas, values, rng, total = column.canvas, column.values, column.canvas.rng, net
    rate = rng.choice([5, 6, 7, 10, 19, 20, 21])
    parts = [("net amount before tax", 0.0), ("discount", -0.05), ("shipping cost", 0.02), ("tax amount", rate / 100)]
    taxed = 0 if includes_tax else 0.85
    for (name, share), chance in zip(parts, (taxed, 0.15, 0.1, taxed), strict=True):
        if rng.random() < chance:
            change = round(total * share, 2)
            total += change
            caption = values.caption(name) + f" {rate}%" * (name == "tax amount" and rng.random() < 0.6)
            _, label = column.pair(caption, values.amount(abs(change) if share else net, has_currency))
            canvas.ask([f"What is the {name}?"], label)
            canvas.topics.add(name)
    if is_rounded:
        column.pair(rng.choice(["Total Sales", "Total"]), values.amount(total, has_currency))
        column.pair(rng.choice(["Rounding", "Rounding Adj"]), values.amount(round(total, 1) - total))
        total = round(total, 1)
    _, label = column.pair(values.caption("total"), values.amount(total, has_currency), bold=rng.random() < 0.6)
    canvas.ask(_TOTAL, label, is_essential=True)
    canvas.topics.add("total")
    return total


def _draw_tax_summary(column: Column, total: float) -> None:
    """Draw the tax that `total` includes. It comes last, so that a model cannot take the last sum for the total."""
    canvas, values, rng = column.canvas, column.values, column.canvas.rng
    rate, tax = rng.choice([5, 6, 7, 10, 19, 20]), rng.choice(["GST", "VAT", "Tax"])
    net = round(total / (1 + rate / 100), 2)
    rows = [[caption, values.amount(net), values.amount(total - net)] for caption in (f"{tax} {rate}%", "Total")]
    (_, net_cell, tax_cell), *_ = blocks.draw_grid(column, [["Summary", "Amount", tax], *rows[: rng.randint(1, 2)]])
    canvas.ask(["What is the net amount before tax?"], net_cell)
    canvas.ask(["What is the tax amount?"], tax_cell)
    canvas.topics |= {"net amount before tax", "tax amount"}


def _draw_date_and_time(column: Column, case: Callable[[str], str]) -> None:
    """Draw a till's date, mostly with the time right after it, so that a model learns where the answer ends."""
    canvas, values, rng = column.canvas, column.values, column.canvas.rng
    caption, date = case(rng.choice(["", "Date: ", "Date "])), case(values.make("date"))
    time = values.make("time") + rng.choice(["", f":{rng.randrange(60):02}"]) + rng.choice(["", "", " PM"])
    caption *= canvas.measure(f"{caption}{date} {time}") <= column.width
    canvas.write(column.left, column.top, caption)
    left = column.left + canvas.measure(caption)
    label = canvas.write(left, column.top, date)
    canvas.ask(["What is the date?", "What is the date of the receipt?"], label, is_essential=True)
    left += canvas.measure(f"{date} ")
    rest = replace(column, left=left, width=column.left + column.width - left)
    canvas.ask(["What is the time?"], rest.line(time, align=rng.random() < 0.2))
    canvas.topics |= {"invoice date", "order date"}
    column.skip(1)


def _receipt(rng: random.Random, typeface: Typeface) -> Column:
    values, size = Values(rng, foreign_share=0.1), rng.randint(18, 28)
    column = _blank_page(values, typeface, (size * rng.randint(24, 32), 110 * size), size, margin=size)
    canvas, case, has_currency = column.canvas, rng.choice(blocks.LETTER_CASES[1:]), rng.random() < 0.25

    def separate() -> None:
        column.line(rng.choice(["-", "=", "*", ""]) * 90, scale=0.8)

    if rng.random() < 0.25:
        column.line(values.make(rng.choice(["name", "id"])).lower(), scale=1.3)
    name = column.line(case(values.make("company")), rng.choice([1, 1, 1.3]), rng.random() < 0.6, align=0.5)
    canvas.ask([*_ISSUER, "What is the name of the company that issued the receipt?"], name, is_essential=True)
    if rng.random() < 0.4:
        column.line(rng.choice(["({})", "Co. No. {}"]).format(values.make("id")), align=0.5)
    *lines, last = values.address()
    address = blocks.join_labels([column.line(case(each), align=0.5) for each in (*(f"{x}," for x in lines), last)])
    canvas.ask(["What is the address?", "What is the full address of the company?"], address, is_essential=True)
    for field in ("phone number", "fax number", "VAT number", "invoice number"):
        if rng.random() < 0.5:
            _, label = column.pair(f"{values.caption(field)}:", values.make(VOCABULARY["invoice_fields"][field]))
            canvas.ask([f"What is the {field}?"], label)
            canvas.topics.add(field.lower())
    is_dated_last = rng.random() < 0.3
    if not is_dated_last:
        _draw_date_and_time(column, case)
    separate()
    items, is_detailed = _make_items(values, 1.8, has_currency), rng.random() < 0.6
    for cells, _ in items:
        if is_detailed:
            title = column.line(case(cells["description"]))
            column.pair(f"  {cells['quantity']} x {cells['unit_price']}", cells["amount"])
        else:
            title, _ = column.pair(case(cells["description"]), cells["amount"])
        printed = cells if is_detailed else {"amount": cells["amount"]}
        canvas.page.line_items.append(printed | {"description": title.answer})
    separate()
    has_tax_summary, is_rounded = rng.random() < 0.5, rng.random() < 0.3
    total = _draw_sums(column, sum(amount for _, amount in items), has_currency, is_rounded, has_tax_summary)
    if rng.random() < 0.7:
        cash = 10 * math.ceil(total / 10)
        canvas.ask(["What is the cash amount?"], column.pair(case("Cash"), values.amount(cash, has_currency))[1])
        canvas.ask(["What is the change?"], column.pair(case("Change"), values.amount(cash - total, has_currency))[1])
    separate()
    if has_tax_summary:
        _draw_tax_summary(column, total)
    if is_dated_last:
        _draw_date_and_time(column, case)
    for _ in range(rng.randint(0, 3)):
        column.line(case(rng.choice(["Thank you", "Please come again", values.sentence()])), align=0.5)
    canvas.page.image = canvas.page.image.crop((0, 0, canvas.page.image.width, int(column.top) + 2 * size))
    return column


def _invoice(rng: random.Random, typeface: Typeface) -> Column:
    values = Values(rng, foreign_share=0.55)
    page = _letter_page(values, typeface, 16, 23)
    canvas, is_captioned, has_currency = page.canvas, rng.random() < 0.3, rng.random() < 0.5
    halves = [replace(page, left=page.left + side * 0.52 * page.width, width=0.48 * page.width) for side in (0, 1)]
    parties, header = halves if rng.random() < 0.7 else halves[::-1]

    if is_captioned:
        parties.line(values.caption("seller"), bold=True)
    seller, address = blocks.draw_party(parties, 1 if is_captioned else rng.choice([1, 1.3, 1.6]))
    canvas.ask([*_ISSUER, "What is the name of the company that issued the invoice?"], seller, is_essential=True)
    canvas.ask(["What is the seller's address?"], address)
    if is_captioned or rng.random() < 0.5:
        parties.line(values.caption("buyer"), bold=True)
    canvas.ask(["Who is the customer?", "Who is the invoice addressed to?"], blocks.draw_party(parties)[0])

    title = rng.choice(VOCABULARY["languages"][values.language]["titles"])
    kinds = VOCABULARY["invoice_fields"]
    names = [name for name in kinds if rng.random() < (0.9 if name.startswith("invoice") else 0.25)]
    fields = [FormField(values.caption(name), values.make(kinds[name]), name) for name in names]
    if "invoice number" in names and rng.random() < 0.3:
        label = header.line(f"{title} {rng.choice(['', '#', 'Nr. '])}{(number := fields.pop(0).value)}", bold=True)
        if label.answer.endswith(number):
            canvas.ask(["What is the invoice number?"], Label(number, canvas.page.words[-1][1]), is_essential=True)
        canvas.topics.add("invoice number")
    else:
        header.line(title, rng.uniform(1.2, 2), bold=True)
    rng.shuffle(fields)
    beside = [each for each in fields if each.name != "IBAN"][: rng.randint(0, 6)]
    blocks.draw_fields(header, beside)
    page.top = max(parties.top, header.top)
    in_footer = [each for each in fields if each not in beside and kinds[each.name] in ("iban", "vat", "phone")]
    blocks.draw_fields(page, [each for each in fields if each not in beside + in_footer])
    for _ in range(rng.randint(0, 3)):
        page.line(values.sentence(), scale=0.9)

    names = rng.choice(
        [list(_COLUMNS), ["quantity", "description", "unit_price", "amount"], ["description", "amount"]]
    )
    items, has_codes = _make_items(values, 3, has_currency), rng.random() < 0.4
    rows = [[values.make("id")] * has_codes + [cells[name] for name in names] for cells, _ in items]
    # The sums need the last lines of the page.
    table = replace(page, bottom=page.bottom - 7 * canvas.line_height)
    headers = ["Ref."] * has_codes + [values.caption(name) for name in names]
    drawn = blocks.draw_grid(table, [headers, *rows], has_codes + names.index("description"))
    canvas.page.line_items += [
        dict(zip(names, (cell.answer for cell in row[has_codes:]), strict=True)) for row in drawn
    ]
    sums = replace(halves[1], top=table.top)
    _draw_sums(sums, sum(amount for _, amount in items[: len(drawn)]), has_currency)
    page.top = sums.top + canvas.line_height
    blocks.draw_fields(page, in_footer)
    return page


def _draw_heading(page: Column) -> None:
    rng, align = page.canvas.rng, page.canvas.rng.choice([0, 0.5])
    if rng.random() < 0.5:
        name, _ = blocks.draw_party(page, rng.uniform(1.1, 1.7), align)
        page.canvas.ask(["What is the name of the company?", "Which organization is in the letterhead?"], name)
    title = page.line(rng.choice(blocks.LETTER_CASES[1:])(page.values.phrase(4)), rng.uniform(1.1, 1.7), True, align)
    page.canvas.ask(["What is the title of the document?", "What is the heading of this page?"], title)
    page.canvas.topics.add("subject")
    page.skip(1)


def _form(rng: random.Random, typeface: Typeface) -> Column:
    page = _letter_page(Values(rng), typeface, 17, 25)
    _draw_heading(page)
    parts = [blocks.draw_form_fields] * 5 + [blocks.draw_table, blocks.draw_paragraph]
    for draw in [blocks.draw_form_fields, *rng.choices(parts, k=rng.randint(1, 3))]:
        draw(page)
    return page


def _letter(rng: random.Random, typeface: Typeface) -> Column:
    page = _letter_page(values := Values(rng), typeface, 19, 26)
    canvas, align = page.canvas, rng.choice([0, 1])
    canvas.ask(["Which company is in the letterhead?"], blocks.draw_party(page, 1.4, rng.choice([0, 0.5]))[0])
    date = page.line(values.make("date"), align=align)
    canvas.ask(["What is the date of the letter?", "What is the date mentioned?"], date, is_essential=True)
    recipient = page.line(values.make("name"))
    canvas.ask(["To whom is the letter addressed?", "Who is the recipient?"], recipient, is_essential=True)
    blocks.draw_party(page)
    page.line(f"Dear {recipient.answer}:")
    body = replace(page, bottom=page.bottom - 5 * canvas.line_height)
    for _ in range(rng.randint(1, 3)):
        blocks.draw_paragraph(body)
    page.top = body.top + canvas.line_height
    page.line(rng.choice(["Sincerely,", "Yours truly,"]), align=align)
    canvas.ask(["Who wrote this letter?", "Who is the sender?"], page.line(values.make("name"), align=align), True)
    canvas.topics |= {"date", "date sent", "to", "from", "author", "sender"}
    return page


def _report(rng: random.Random, typeface: Typeface) -> Column:
    is_dense = rng.random() < 0.35
    page = _letter_page(Values(rng), typeface, *((16, 20) if is_dense else (20, 30)))
    _draw_heading(page)
    count, parts = 1 + is_dense, [blocks.draw_paragraph, blocks.draw_table, blocks.draw_chart]
    for index in range(count):
        width = (page.width - 40 * (count - 1)) / count
        column = replace(page, left=page.left + index * (width + 40), width=width)
        for draw in rng.choices(parts, k=rng.randint(3, 4) if is_dense else rng.randint(1, 2)):
            draw(column)
    return page
