"""Candidates from a document's words: values beside or under their captions, and amounts that make a sum."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

import regex

from ...documents.lines import Line, TextSpan, block_under
from ..choosing import Candidate, Candidates, Evidence, choose, merged, value_key
from ..locales import common_currencies, currency_signs
from ..rules import Rule
from ..schema import FieldSpec, Term
from ..values import Parsed, currency_of, is_account_number, is_checked, parse
from .printed_text import Caption, PrintedText

# The probability of a value at a caption that only its field has, and at one that other values share.
AT_CAPTION, AT_LOOSE_CAPTION = 0.9, 0.55
# Each hint that a caption belongs to another value, such as an extra word, multiplies the probability by this.
WEAKER = 0.5
# The probability of amounts that add up. It is low, since other amounts add up too.
IN_A_SUM = 0.35
# The amount due is usually the total, but a caption that says so comes first.
_AS_DUE = 0.9
_PAYING = Term.TOTAL, Term.AMOUNT_DUE, Term.PAID
_MOST_AMOUNTS, _NEAR_LINES, _TAX_TABLE_LINES, _NAME_WORDS = 1000, 2, 5, 15
# What may stand between a caption and its value without changing the meaning.
_FILLER = regex.compile(r"\([^()]*\)|[\d.,]+ ?%|\b(?:(?i:n[or]?|in|en|am|on)|[A-Z]{3})\b|\W")

# A value, its place, and the share of its caption's probability that it gets.
Found = tuple[Parsed, TextSpan, float]


def text_candidates(text: PrintedText, specs: Mapping[str, FieldSpec], rules: Sequence[Rule]) -> Candidates:
    """
    Find candidates in a document's words, at their fields' captions and among the amounts that add up.

    Args:
        text: The document's words.
        specs: The fields to find. Rows are left to `column_candidates`, and the names of the seller and the buyer to
            `party_candidates`.
        rules: The schema's rules. For one such as `total == net + tax`, amounts that satisfy it are proposed too.

    Returns:
        The candidates for each field that is not rows.
    """
    specs = {name: spec for name, spec in specs.items() if not spec.fields}
    numbers = [
        each.place.line for each in text.captions if each.name in specs and specs[each.name].term == Term.NUMBER
    ]
    found = {name: _by_value(_candidates(text, name, spec, numbers[:1])) for name, spec in specs.items()}
    by_term = {spec.term: name for name, spec in specs.items()}
    if Term.TOTAL in by_term and Term.AMOUNT_DUE in by_term:
        found[by_term[Term.TOTAL]] = _totals(*(found.get(by_term.get(term, ""), []) for term in _PAYING))
    if Term.TOTAL in by_term:
        total = by_term[Term.TOTAL]
        found[total] = _doubting_subtotals(text, found[total], total, by_term.get(Term.PAID))
    if Term.TAX in by_term:
        found[by_term[Term.TAX]] += _tax_in_parts(text, by_term[Term.TAX], specs[by_term[Term.TAX]])
    if Term.DATE in by_term and not found[by_term[Term.DATE]]:
        found[by_term[Term.DATE]] = _only_date(text, found)
    unprinted = [each for each in found.get(by_term.get(Term.TAX, ""), ()) if not each.text]
    roundings = [each.value for each in found.get(by_term.get(Term.ROUNDING, ""), ())]
    sums = merged(*(_in_sum(text, rule, rules, unprinted, roundings) for rule in rules if _is_of_amounts(rule, specs)))
    weighed = merged({name: _weighed(own) for name, own in found.items()}, sums)
    # A lesser caption is evidence only for an amount that adds up. Otherwise it is likely another value's.
    adding_up = {name for name, each in choose(weighed, rules).items() if Evidence.SUM in each.evidence}
    return {name: own if name in adding_up else _best_layout_only(own) for name, own in weighed.items()}


def _totals(totals: list[Candidate], due: list[Candidate], paid: list[Candidate]) -> list[Candidate]:
    """Return the `totals` with those at a caption of the amount `due` weakened, or dropped if anything was `paid`."""
    places = {(each.page, each.box) for each in due}
    own = [each for each in totals if (each.page, each.box) not in places]
    if any(each.value for each in paid):
        return own
    return own + [replace(each, probability=each.probability * _AS_DUE) for each in totals if each not in own]


def _doubting_subtotals(text: PrintedText, totals: list[Candidate], name: str, paid: str | None) -> list[Candidate]:
    """
    Doubt each of the `totals` at a loose caption that a lesser amount under it turns into a later total.

    That amount may be a tax or a discount, or else a deposit or a previous balance, and neither the items' sum nor the
    model can tell which. `name` is the total's field, and `paid` the field whose captions do tell.
    """
    total_lines = {each.place.line for each in text.captions if each.name == name}
    paid_lines = {each.place.line for each in text.captions if each.name == paid}
    total_tops: dict[tuple[int | None, Decimal], int] = {}
    changes = defaultdict[int | None, list[tuple[int, Decimal]]](list)
    for parsed, place in text.amounts:
        page, top = place.line.page, place.box[1]
        if place.line in total_lines:
            total_tops[page, parsed.value] = top
        if place.line not in paid_lines:
            changes[page].append((top, parsed.value))

    def is_subtotal(total: Candidate) -> bool:
        if total.probability > AT_LOOSE_CAPTION or total.box is None:
            return False
        lesser = ((top, value) for top, value in changes[total.page] if 0 < abs(value) < total.value)
        return any(total.box[1] < top < total_tops.get((total.page, total.value + value), 0) for top, value in lesser)

    return [replace(each, doubts=("a later total differs",)) if is_subtotal(each) else each for each in totals]


def _tax_in_parts(text: PrintedText, name: str, spec: FieldSpec) -> Iterator[Candidate]:
    """Yield the sum of each run of lines that have a tax, as CGST and SGST do, or two rates of VAT."""
    beside = {each.place.line: _value_in(text, each.place.after, spec) for each in text.captions if each.name == name}
    for is_tax, run in itertools.groupby(text.lines, lambda line: bool(beside.get(line))):
        parts = [found for line in run if (found := beside.get(line))]
        if is_tax and len(parts) > 1:
            parsed, place, _ = parts[-1]
            total = replace(parsed, value=sum(each[0].value for each in parts))
            # It is not printed, so it has no text.
            yield replace(text.candidate(total, place, AT_LOOSE_CAPTION), text="")


def _only_date(text: PrintedText, found: Candidates) -> list[Candidate]:
    """Return the document's date if, apart from those `found` for other fields, it prints only one."""
    taken = {(each.page, each.box) for own in found.values() for each in own}
    dates = (each for line in text.lines for cell in line.cells() for each in text.values("date", cell))
    free = [
        each
        for each in (text.candidate(*pair, AT_LOOSE_CAPTION) for pair in dates)
        if (each.page, each.box) not in taken
    ]
    return free[:1] if len({each.value for each in free}) == 1 else []


def _candidates(text: PrintedText, name: str, spec: FieldSpec, numbers: Sequence[Line]) -> Iterator[Candidate]:
    captions = [each for each in text.captions if each.name == name]
    if spec.term == Term.DATE:
        # A bare "Date" is the invoice's own where it stands with the invoice's number.
        near = [line for own in numbers for line in text.lines_around(own, _NEAR_LINES)]
        captions = [
            replace(each, is_loose=False) if each.stands_alone and each.place.line in near else each
            for each in captions
        ]
    if spec.type == "yes_no":
        yield from _in_title(text, captions) if spec.captions else ()
    elif spec.term not in (Term.SELLER, Term.BUYER):
        yield from (each for caption in captions for each in _at_caption(text, caption, spec))
    if spec.type == "currency":
        yield from _currencies(text)
    if spec.type in ("iban", "vat_number"):
        # Valid check digits identify such a number without any caption.
        found = (each for line in text.lines for cell in line.cells() for each in text.values(spec.type, cell))
        evidence = Evidence.LAYOUT | Evidence.CHECK_DIGITS
        valid = [
            text.candidate(parsed, place, AT_CAPTION, evidence)
            for parsed, place in found
            if is_checked(spec.type, parsed)
        ]
        yield from valid


def _by_value(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Keep each value's best candidate."""
    by_value: dict[object, Candidate] = {}
    for each in sorted(candidates, key=lambda each: (-each.probability, -len(each.evidence))):
        by_value.setdefault(value_key(each.value), each)
    return list(by_value.values())


def _weighed(candidates: list[Candidate]) -> list[Candidate]:
    """Weaken all but the best of a field's `candidates`, whose captions likely belong to other values."""
    best = max((each.probability for each in candidates), default=1)
    return [replace(each, probability=each.probability**2 / best) for each in candidates]


def _best_layout_only(candidates: list[Candidate]) -> list[Candidate]:
    """Take the evidence of the layout from all but the best placed of a field's `candidates`."""
    best = max((each.probability for each in candidates if Evidence.LAYOUT in each.evidence), default=0)
    return [
        each if each.probability >= best else replace(each, evidence=each.evidence & ~Evidence.LAYOUT)
        for each in candidates
    ]


def _at_caption(text: PrintedText, caption: Caption, spec: FieldSpec) -> Iterator[Candidate]:
    place = caption.place
    has_rate = regex.match(r"[ (@]*[\d.,]+ ?%", place.after.text)
    # As in the heading "VAT %", a percent sign makes it the caption of a rate.
    if (caption.is_loose and not caption.stands_alone and not has_rate) or regex.match(
        r"[-. (\[]*%", place.after.text
    ):
        return
    probability = AT_LOOSE_CAPTION if caption.is_loose else AT_CAPTION
    probability *= 1 if caption.stands_alone else WEAKER
    # Figures that are aligned on the right may stand under a heading's unit alone, as in "Tax (EUR)".
    heading = place.cell if caption.stands_alone else place
    under = [] if _has_words(place.rest_of_cell) else list(block_under(heading, text.lines))
    if caption.is_loose and _heads_items(text, caption, under, spec):
        under = []
    find = _names_at if spec.type in ("text", "choice") or spec.pattern else _values_at
    for parsed, value, share in find(text, caption, under, spec):
        if not (spec.type == "identifier" and spec.term and is_account_number(value.text + value.rest_of_cell)):
            yield replace(text.candidate(parsed, value, probability * share), caption=place.text)


def _heads_items(text: PrintedText, caption: Caption, under: Sequence[TextSpan], spec: FieldSpec) -> bool:
    """Return whether a `caption` such as "Date" or "Total" heads a column of line items, with the cells `under` it."""
    if spec.term == Term.DATE:
        return any(cell.line in text.priced_lines for cell in under[:1])
    # Where the column runs on into lines of totals, those have captions of their own.
    lines = {cell.line for cell in under[1:]}
    return spec.term == Term.TOTAL and any(each.place.line in lines and each.stands_alone for each in text.captions)


def _names_at(text: PrintedText, caption: Caption, under: Sequence[TextSpan], spec: FieldSpec) -> Iterator[Found]:
    """
    Yield the texts or choices beside and under a caption.

    Any words can be a text, so a cell gets its full share only if a colon points to it or it is the only one.
    """
    place = caption.place
    match = regex.match(r"[ .]*([:#=\t])[\s:]*([^\t]*\w[^\t]*)", place.after.text)
    beside = [place.after.part(match.span(2))] if match else []
    cells = [cell for cell in (*beside, *under[:1]) if not text.is_caption(cell) and caption.stands_alone]
    # Justified prose has gaps as wide as those between cells.
    cells = [cell for cell in cells if len(cell.words) <= _NAME_WORDS]
    cells = cells[:1] if match and (match[1] == ":" or (under and ":" in under[0].text)) else cells
    for cell in cells:
        if parsed := parse(spec.type, cell.text, text.locale, spec.choices, spec.pattern):
            is_open = spec.type == "text" and not spec.pattern and (caption.is_loose or _goes_on(text, cell))
            yield parsed, cell, WEAKER if is_open or len(cells) > 1 else 1


def _values_at(text: PrintedText, caption: Caption, under: Sequence[TextSpan], spec: FieldSpec) -> Iterator[Found]:
    """Yield the value beside a caption, or else one from the cells `under` it."""
    if beside := _value_in(text, caption.place.after, spec):
        yield beside
        return
    found = (_value_in(text, cell, spec) for cell in under)
    column = [each for each in itertools.takewhile(lambda each: each and each[2] == 1, found) if each]
    if len(column) == 1 or spec.type not in ("amount", "date", "integer"):
        yield from column[:1]
    elif column:
        # The caption heads a column, whose last amount may be the sum of the others.
        parsed, value, _ = column[-1 if spec.type == "amount" else 0]
        is_sum = spec.type == "amount" and parsed.value == sum(each[0].value for each in column[:-1])
        yield parsed, value, 1 if is_sum else WEAKER**2


def _value_in(text: PrintedText, stretch: TextSpan, spec: FieldSpec) -> Found | None:
    """Return the value at the start of `stretch`, or the last of a run of amounts or of a range, if there is one."""
    found = [each for each in text.values(spec.type, stretch) if not _is_in_brackets(each[1], stretch, spec)]
    if spec.type == "amount" and spec.has_captions:
        # Rates, counts and registration numbers also stand beside the captions of amounts.
        found = [(parsed, place) for parsed, place in found if text.may_be_money(parsed, place)]
    if not found:
        return None
    own_cell, *further = stretch.line.text[stretch.start : found[0][1].start].split("\t")
    # Words in a further cell are another value's caption, unless they are a quantity's unit.
    is_anothers = any(_has_words(cell) and not regex.fullmatch(r"[\d.,]+ ?\p{L}+\.?", cell) for cell in further)
    # Only amounts and dates stand out from other words.
    if is_anothers or (spec.type not in ("amount", "date") and _has_words(own_cell)):
        return None
    chosen = found[0]
    for each in found[1:] if spec.type == "amount" or spec.range_end else ():
        # A line of totals ends with its own amount, after any base amount that this is computed from.
        between = stretch.line.text[chosen[1].end : each[1].start]
        if not regex.fullmatch(r"\W*(?:\p{L}{1,7}\W*)?", between) if spec.range_end else _has_words(between):
            break
        chosen = each
    return *chosen, WEAKER if _has_words(own_cell) else 1


def _is_in_brackets(value: TextSpan, stretch: TextSpan, spec: FieldSpec) -> bool:
    """Return whether `value` is an aside in brackets, as in "Invoice (380) No. 17" or "VAT (19% of 200.00) 38.00"."""
    before = stretch.line.text[stretch.start : value.start]
    return spec.type != "currency" and before.count("(") > before.count(")")


def _has_words(text: str) -> bool:
    """Return whether `text` has letters other than filler, or a currency that stands apart from its amount."""
    words = [word for word in text.split() if word.strip(".:") not in currency_signs()]
    return bool(regex.search(r"\p{L}", _FILLER.sub("", " ".join(words))))


def _goes_on(text: PrintedText, value: TextSpan) -> bool:
    """Return whether the next line may continue `value`, as the next line of an address does."""
    under = next(block_under(value, text.lines), None)
    is_close = under is not None and abs(under.box[0] - value.box[0]) < value.box[3] - value.box[1]
    return under is not None and is_close and ":" not in under.line.text


def _in_title(text: PrintedText, captions: Sequence[Caption]) -> Iterator[Candidate]:
    """Yield yes if a caption such as `Credit note` heads the document, or else no. Prose and items do not count."""
    for place in (each.place for each in captions if not each.place.before):
        is_priced = any(at.line is place.line and at.start >= place.end for _, at in text.amounts)
        if place.line.page == text.lines[0].page and not is_priced and len(place.cell.words) <= 8:
            yield text.candidate(Parsed(True), place, AT_CAPTION)
            return
    yield from [Candidate(Parsed(False), "", text.source, AT_CAPTION, Evidence.LAYOUT)] * bool(text.lines)


def _currencies(text: PrintedText) -> Iterator[Candidate]:
    """Yield each amount's currency, weighted by its share of the amounts. A code in a heading overrides a bare `$`."""
    captioned = {each.place.line for each in text.captions}
    signs = ((currency_of(parsed.currency or "", text.locale), parsed, place) for parsed, place in text.amounts)
    # A rare code after a figure without cents is more likely a unit, as KGS is.
    signed = [
        (found, place)
        for found, parsed, place in signs
        if found and (found.value in common_currencies() or parsed.value.as_tuple().exponent == -2)
    ]
    words = [each for line in text.lines for cell in line.cells() for each in text.values("currency", cell)]
    named = [each for each in signed if each[1].line in captioned]
    if all(parsed.doubt for parsed, _ in named):
        headings = [(parsed, place) for parsed, place in words if not parsed.doubt and _is_a_heading(place)]
        named = [
            each for each in headings if each[1].line in captioned or each[1].line not in text.priced_lines
        ] or named
    evidence = Evidence.LAYOUT if named else Evidence.NONE
    # Elsewhere a currency is no evidence, but it is a better guess than none.
    named = named or signed or [each for each in words if each[0].value in common_currencies()]
    counts = Counter(parsed.value for parsed, _ in named)
    for parsed, place in named:
        yield text.candidate(parsed, place, AT_CAPTION * counts[parsed.value] / len(named), evidence)


def _is_a_heading(code: TextSpan) -> bool:
    """
    Return whether a currency `code` ends its cell, either alone or after lower case or a bracket.

    Anywhere else, a code such as ALL or TOP may be an ordinary word.
    """
    return bool(regex.search(r"(?:^|\(|\p{Ll}\W*)$", code.before)) and not regex.search(r"\w", code.rest_of_cell)


def _is_of_amounts(rule: Rule, specs: Mapping[str, FieldSpec]) -> bool:
    # Any net, tax and total would pass for a total, a previous balance and the amount due.
    kinds = [(specs[name].type, specs[name].term == Term.AMOUNT_DUE) for name in rule.names if name in specs]
    return kinds == [("amount", False)] * len(rule.names)


def _in_sum(
    text: PrintedText, rule: Rule, rules: Sequence[Rule], unprinted: Sequence[Candidate], roundings: Sequence[Decimal]
) -> Candidates:
    """
    Propose the largest three amounts that satisfy a `rule` like `total == net + tax` and break no other.

    They are printed, or among the `unprinted` ones. The total may differ from their sum by one of the `roundings`.
    """
    if (names := rule.addition()) is None:
        return {}
    # A total is printed after its parts, so the last place of each value is kept.
    amounts = {each.value: each for each in unprinted}
    amounts |= {parsed.value: text.candidate(parsed, place, 0) for parsed, place in text.amounts if parsed.value}
    values: list[Decimal] = sorted(amounts, key=abs, reverse=True)[:_MOST_AMOUNTS]
    others = [each for each in rules if each != rule]
    for total in values:
        pairs = ((part, total - part - rounding) for rounding in {Decimal(0), *roundings} for part in values)
        parts = (each for each in pairs if each[1] in amounts and max(map(abs, each)) < abs(total))
        sums = [dict(zip(names, (total, *each), strict=True)) for each in parts]
        if sums := [each for each in sums if not any(other.holds(each) is False for other in others)]:
            share = IN_A_SUM / len(sums)
            found = {
                name: [replace(amounts[each[name]], probability=share, evidence=Evidence.NONE) for each in sums]
                for name in names
            }
            # Two line items add up to a total too, so the parts count only if the last stands at or under its caption.
            taxes = {each.value for each in unprinted} | _amounts_from_captions(text, names[-1])
            return found if any(each[names[-1]] in taxes for each in sums) else {names[0]: found[names[0]]}
    return {}


def _amounts_from_captions(text: PrintedText, name: str) -> set[Decimal]:
    """Return the amounts in the lines with a caption of the field `name`, and in the few lines after those."""
    lines: set[Line] = set()
    for caption in text.captions:
        if caption.name == name:
            at = text.lines.index(caption.place.line)
            lines.update(text.lines[at : at + _TAX_TABLE_LINES])
    return {parsed.value for parsed, place in text.amounts if place.line in lines}
