"""The parts of a page. Each is drawn at the top of a `Column`, records its questions, and moves the column down."""

import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .canvas import Canvas, Label, join_labels
from .values import VOCABULARY, Values

# A third of the documents print their captions in capitals.
LETTER_CASES: list[Callable[[str], str]] = [str, str, str.upper]


@dataclass
class Column:
    """The free part of a page: `width` pixels from `left`, and from `top` down to `bottom`."""

    canvas: Canvas
    values: Values
    left: float
    width: float
    top: float
    bottom: float

    @property
    def lines_left(self) -> int:
        """The lines of body text that still fit."""
        return int((self.bottom - self.top) / self.canvas.line_height)

    def line(self, text: str, scale: float = 1, bold: bool = False, align: float = 0) -> Label:
        """Draw as much of `text` as fits on the next line, and return that with its box. See `Canvas.write`."""
        text = self.canvas.shorten(text, self.width, scale, bold)
        label = self.canvas.write(self.left + align * self.width, self.top, text, scale, bold, align)
        self.skip(scale)
        return label

    def pair(self, caption: str, value: str, bold: bool = False) -> tuple[Label, Label]:
        """Draw a line with `caption` at the left and `value` at the right, and return the labels of both."""
        right = self.canvas.write(self.left + self.width, self.top, value, bold=bold, align=1)
        room = self.width - self.canvas.measure(f"  {value}", bold=bold)
        return self.line(self.canvas.shorten(caption, room, bold=bold), bold=bold), right

    def skip(self, lines: float) -> None:
        """Move down by some `lines`."""
        self.top += lines * self.canvas.line_height


class FormField(NamedTuple):
    """A printed `caption` and `value`. A field with a `name` is asked for by that, in English."""

    caption: str
    value: str
    name: str | None = None


def field_questions(caption: str) -> list[str]:
    """Return the ways to ask for the value that stands beside `caption`."""
    name = caption.lower().replace("no.", "number")
    quoted = [f'What is written in the "{caption}" field?', f"What is the '{caption}' on this form?"]
    return [f"What is the {name}?", f"What is the {name} mentioned in the document?", *quoted]


def draw_party(column: Column, scale: float = 1, align: float = 0) -> tuple[Label, Label]:
    """Draw a company's name at `scale` above its address, and return the labels of both."""
    name = column.line(column.values.make("company"), scale, column.canvas.rng.random() < 0.6, align)
    address = join_labels([column.line(line, align=align) for line in column.values.address()])
    column.canvas.topics |= {"company", "address", "mailing address", "city", "location", "organization", "name"}
    column.skip(0.7)
    return name, address


def draw_fields(column: Column, fields: list[FormField]) -> None:
    """Draw as many of `fields` as fit, each with its value beside or under its caption."""
    canvas, rng = column.canvas, column.canvas.rng
    style = rng.choice(["inline", "aligned", "aligned", "underlined", "stacked", "boxed"])
    is_tall, is_bold, case = style in ("stacked", "boxed"), rng.random() < 0.5, rng.choice(LETTER_CASES)
    across = max(min(rng.randint(1, 3), int(column.width / canvas.font_size / (13 if is_tall else 24))), 1)
    width, lines = column.width / across, 2.3 if is_tall else rng.choice([1, 1.3, 1.7])
    indent = max((canvas.measure(f"{case(each.caption)}:  ", bold=is_bold) for each in fields), default=0)
    for start in range(0, len(fields), across):
        if column.lines_left < lines:
            break
        for index, (caption, value, name) in enumerate(fields[start : start + across]):
            x, y = column.left + index * width, column.top
            canvas.write(x + 4, y, f"{case(caption)}:", bold=is_bold)
            offset = canvas.measure(f"{case(caption)}:  ", bold=is_bold) if style != "aligned" else indent
            offset, y = (4, y + canvas.line_height) if is_tall else (offset, y)
            if style == "boxed":
                canvas.pen.rectangle((x, column.top, x + width, y + 1.3 * canvas.line_height), outline=canvas.ink)
            elif style == "underlined":
                rule = y + 1.25 * canvas.font_size
                canvas.pen.line((x + offset, rule, x + width - 10, rule), canvas.ink)
            label = canvas.write(x + offset, y, canvas.shorten(value, width - offset - 10)) if value else Label("")
            canvas.ask([f"What is the {name}?"] if name else field_questions(case(caption)), label, bool(name))
            canvas.topics.add((name or caption).lower())
        column.skip(lines)
    column.skip(0.6)


def draw_form_fields(column: Column) -> None:
    """Draw some captions of forms that the page does not have yet. A few are left blank."""
    rng, known = column.canvas.rng, VOCABULARY["form_fields"]
    chosen = rng.sample([(caption, kind) for kind in known for caption in known[kind]], rng.randint(3, 9))
    new = [(caption, kind) for caption, kind in chosen if caption.lower() not in column.canvas.topics]
    column.canvas.topics |= {kind for _, kind in new}
    draw_fields(column, [FormField(text, column.values.make(kind) * (rng.random() > 0.05)) for text, kind in new])


def draw_grid(column: Column, rows: list[list[str]], text_column: int = 0) -> list[list[Label]]:
    """
    Draw a table.

    Args:
        column: Where to draw it.
        rows: The headers, and then the cells of each row.
        text_column: The column that holds words, which is aligned left and shortened if the table is too wide.

    Returns:
        The cells of those rows below the headers that fit on the page.
    """
    canvas, rng = column.canvas, column.canvas.rng
    style, lines = rng.choice(["ruled", "grid", "plain", "shaded"]), rng.choice([1, 1.2, 1.5])
    widths = [max(canvas.measure(f"{cell}  ", bold=True) for cell in cells) for cells in zip(*rows, strict=True)]
    widths[text_column] = max(widths[text_column] - max(sum(widths) - column.width, 0), 7 * canvas.font_size)
    scale, drawn = min(column.width / sum(widths), 1), []
    widths = [each * column.width / sum(widths) for each in widths]
    for number, row in enumerate(rows[: max(int(column.lines_left / lines), 0)]):
        x, top, bottom = column.left, column.top, column.top + lines * canvas.line_height
        if style == "shaded" and number % 2 == 0:
            canvas.pen.rectangle((x, top, x + column.width, bottom), (225, 228, 235))
        if style == "ruled" or number == 0:
            canvas.pen.line((x, bottom, x + column.width, bottom), canvas.ink)
        cells = []
        for index, (text, width) in enumerate(zip(row, widths, strict=True)):
            text, align = canvas.shorten(text, width - 6, scale, number == 0), index != text_column
            y = (top + bottom - 1.2 * canvas.font_size) / 2
            cells.append(canvas.write(x + 4 + align * (width - 8), y, text, scale, number == 0, align))
            if style == "grid":
                canvas.pen.rectangle((x, top, x + width, bottom), outline=canvas.ink)
            x += width
        drawn.append(cells)
        column.skip(lines)
    column.skip(0.7)
    return drawn[1:]


def draw_table(column: Column) -> None:
    """Draw a table of figures, with questions about its cells and one about a row that it lacks."""
    canvas, values, rng = column.canvas, column.values, column.canvas.rng
    count, year = rng.randint(2, max(min(int(column.width / canvas.font_size / 10), 5), 2)), rng.randint(1960, 2024)
    is_yearly, subject = rng.random() < 0.4, rng.choice(["phrase", "name", "city"])
    headers = [str(year + index) if is_yearly else values.phrase(1) for index in range(count)]
    kinds = [subject, *rng.choices(["money", "count", "measure", "percent"], k=count)]
    body = [[values.make(kind) for kind in kinds] for _ in range(rng.randint(3, 9))]
    rows = draw_grid(column, [[values.phrase(1), *headers], *body])
    canvas.topics |= {header.lower() for header in headers} | set(kinds)
    missing = [[Label(values.make("topic").title()), *[Label("")] * count]] * (bool(rows) and rng.random() < 0.4)
    for title, *cells in rng.sample(rows, min(len(rows), 3)) + missing:
        header, cell = rng.choice(list(zip(headers, cells, strict=True)))
        wording = f"What was {title.answer} in {header}?" if is_yearly else f"What is the {header} of {title.answer}?"
        if headers.count(header) == 1 and sum(row[0].answer == title.answer for row in rows) < 2:
            canvas.ask([wording, f"What is the '{header}' for '{title.answer}'?"], cell)


def make_statement(values: Values) -> tuple[str, dict[str, str]]:
    """Return a sentence, and the answer to each question that it settles."""
    template, questions = values.rng.choice(list(VOCABULARY["statements"].items()))
    slots = {name: values.make(name) for _, name, _, _ in string.Formatter().parse(template) if name}
    return template.format(**slots), {question.format(**slots): slots[name] for name, question in questions.items()}


def draw_paragraph(column: Column) -> None:
    """Draw running text, in which some sentences state facts."""
    canvas, rng, x = column.canvas, column.canvas.rng, column.left
    for _ in range(rng.randint(2, 5)):
        text, facts = make_statement(column.values) if rng.random() < 0.5 else (column.values.sentence(), {})
        canvas.topics |= {"date", "money", "name", "company", "city", "count"} if facts else set()
        words = []
        for word in text.split():
            if x + canvas.measure(word) > column.left + column.width:
                x = column.left
                column.skip(1)
            if column.lines_left < 1:
                return
            words.append(canvas.write(x, column.top, word))
            x += canvas.measure(f"{word} ")
        for question, answer in facts.items():
            first = text[: text.index(answer)].count(" ")
            canvas.ask([question], Label(answer, join_labels(words[first : first + len(answer.split())]).box))
    column.skip(1.6)


def draw_chart(column: Column) -> None:
    """Draw a bar chart, with questions that read, compare and count its bars."""
    canvas, rng, count = column.canvas, column.canvas.rng, column.canvas.rng.randint(3, 8)
    if column.lines_left < 1.5 * count + 3:
        return
    title, year = column.line(column.values.phrase(), 1.1, bold=True).answer.lower(), rng.randint(1990, 2020)
    is_yearly, color = rng.random() < 0.5, (rng.randint(20, 220), rng.randint(20, 220), rng.randint(20, 220))
    figures, axis, bars = rng.sample(range(5, 100), count), column.left + 0.3 * column.width, []
    for index, figure in enumerate(figures):
        text = canvas.shorten(str(year + index) if is_yearly else column.values.make("city"), 0.28 * column.width)
        end = axis + 0.006 * figure * column.width
        canvas.pen.rectangle((axis, column.top, end, column.top + canvas.line_height), color)
        bars.append(
            (canvas.write(axis - 8, column.top, text, align=1), canvas.write(end + 5, column.top, str(figure)))
        )
        column.skip(1.5)
    (name, value), (other, other_value) = rng.sample(bars, 2)
    word, extreme = rng.choice([("highest", max(figures)), ("lowest", min(figures))])
    canvas.ask([f"What was the {title} in {name.answer}?"], value, is_essential=True)
    canvas.ask([f"Which {'year' if is_yearly else 'place'} has the {word} {title}?"], bars[figures.index(extreme)][0])
    is_higher = int(value.answer) > int(other_value.answer)
    canvas.ask([f"Is the value of {name.answer} more than {other.answer}?"], Label("Yes" if is_higher else "No"))
    canvas.ask([f"How many bars are in the chart of {title}?"], Label(str(count)))
    column.skip(0.7)
