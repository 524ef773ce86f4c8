"""Finding the seller's and the buyer's names in a text layer. They often have no caption, so position counts too."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import regex

from ...answering.printed import bare
from ...documents.lines import TextSpan, block_under
from ..choosing import Candidate, Candidates
from ..schema import FieldSpec, Term
from ..values import Parsed
from .printed_text import Caption, PrintedText
from .text import AT_CAPTION, WEAKER

_LEGAL_FORMS = r"""
    g?GmbH(?:\ &\ Co\.?\ KG)?|GMBH|mbH|AG|KG|OHG|GbR|UG|SE|e\.\ ?[KV]\.
    |(?i:Ltd|Limited|Inc|Corp|Corporation|LLC|LLP|PLC|Sdn\.?\ Bhd)\.?
    |S\.?A\.?R\.?L\.?|S\.?A\.?S\.?U?|EURL|S\.?A\.?|S\.?L\.?U?|[BN]\.?V\.?|V\.?O\.?F\.?|(?i:S\.?r\.?l|S\.p\.A)\.?|SpA|AB|A/S|Oy
"""
_COMPANY = regex.compile(rf"[\p{{Lu}}\d][^,:|•·]{{1,60}}?,?\ (?:{_LEGAL_FORMS})(?!\w)", regex.VERBOSE)
_POSTCODE = regex.compile(
    r"(?<![\w.,/-])(?:(?:[A-Z]{1,2}-)?\d{4,5} ?\p{Lu}\p{L}|[A-Z]{2},? \d{5}|[A-Z]{1,2}\d\w? \d[A-Z]{2})"
)
# The weight of each hint that a name is the seller's: first that it heads the page, and then that it recurs in the
# footer, a return address or a web address.
_AT_THE_TOP, _FURTHER_SIGN = 0.55, 0.35
_BLOCK_LINES, _FOOT_LINES = 7, 6


def party_candidates(text: PrintedText, specs: Mapping[str, FieldSpec]) -> Candidates:
    """
    Find the seller's and the buyer's names in `text`, for the fields of `specs` that have those terms.

    A name at a caption is preferred. Otherwise the seller is looked for in the letterhead and the footer, and the
    buyer in a postal address.
    """
    names = {spec.term: name for name, spec in specs.items() if spec.term in (Term.SELLER, Term.BUYER)}
    if not text.lines or not names:
        return {}
    sellers, buyers = (
        [found for each in text.captions if each.name == names.get(term) and (found := _at_caption(text, each))][:1]
        for term in (Term.SELLER, Term.BUYER)
    )
    sellers = sellers or _except(_by_place(text), buyers)
    likeliest = sorted(sellers, key=lambda each: -each.probability)[:1]
    by_term = {Term.SELLER: sellers, Term.BUYER: buyers or _except(_addressees(text), likeliest)}
    return {name: by_term[term] for term, name in names.items() if term}


def without_buyers_numbers(
    text: PrintedText, numbers: Sequence[Candidate], buyer: str, names: Sequence[Candidate]
) -> list[Candidate]:
    """
    Drop the VAT numbers that belong to the buyer: those at or under the buyer's caption or name.

    Args:
        text: The document's text layer.
        numbers: The candidates for the seller's VAT number.
        buyer: The name of the buyer's field.
        names: The candidates for the buyer's name.

    Returns:
        The remaining `numbers`.
    """
    captions = [each.place for each in text.captions if each.name == buyer]
    places = [place for place in captions if not regex.search(r"\w{7}", place.rest_of_cell)]
    boxes = {(each.page, each.box) for each in names}
    places += [cell for line in text.lines for cell in line.cells() if (line.page, cell.box) in boxes]
    blocks = (itertools.islice(block_under(each, text.lines), 2 * _BLOCK_LINES) for each in places if not each.before)
    # A number is in its caption's cell, or in the next.
    theirs = [cell.line.text[cell.start :].split("\t")[:2] for cell in itertools.chain(places, *blocks)]
    return [each for each in numbers if not any(each.text in cell for cells in theirs for cell in cells)]


def _at_caption(text: PrintedText, caption: Caption) -> Candidate | None:
    """Return the name after the caption's colon, or in the block under it, which may begin with the party's IDs."""
    place = caption.place
    if place.before or not regex.match(r" ?(?::(?! ?\d)|$|\(|/)", place.rest_of_cell):
        return None
    beside = regex.match(r" ?:[ \t]([^\t]+)", place.after.text)
    cells = [place.after.part(beside.span(1))] if beside else []
    cells += itertools.islice(block_under(place, text.lines), _BLOCK_LINES)
    for cell in cells:
        if named := regex.match(r"(?i:name|nom|naam|nombre|nome)\W+([^\t]+)", whole := cell.line.text[cell.start :]):
            return _candidate(text, cell.part(named.span(1)), AT_CAPTION)
        if _is_a_name(text, cell) and not regex.match(r"[^\t]*\t:", whole):
            return _candidate(text, cell, AT_CAPTION)
    return None


def _by_place(text: PrintedText) -> Iterator[Candidate]:
    """Yield the names on the first page that may be the seller's, scored by where they appear."""
    lines = [line for line in text.lines if line.page == text.lines[0].page]
    cells = [cell for line in lines for cell in line.cells()]
    places = [cell.part(match.span()) for cell in cells for match in _COMPANY.finditer(cell.text)]
    top = next((cell for cell in cells if _is_a_name(text, cell) or _COMPANY.match(cell.text)), None)
    places += [top] if top and not _COMPANY.search(top.text) else []
    domains = regex.findall(r"(?:@|www\.)([\w-]{3,})", " ".join(line.text for line in lines))
    for key in dict.fromkeys(bare(place.text) for place in places):
        own = [place for place in places if bare(place.text) == key]
        at_top = top is not None and own[0].cell == top
        signs = (
            len(lines) > 2 * _FOOT_LINES and any(key in bare(line.text) for line in lines[-_FOOT_LINES:]),
            any(_POSTCODE.search(cell.text) and bare(cell.text).startswith(key) for cell in cells),
            any(bare(domain) in key or key.startswith(bare(domain)[:6]) for domain in domains),
        )
        probability = _AT_THE_TOP * at_top * (1 if _COMPANY.match(own[0].text) else WEAKER) + _FURTHER_SIGN * sum(
            signs
        )
        yield from [_candidate(text, own[0], min(probability, AT_CAPTION))] * bool(probability)


def _addressees(text: PrintedText) -> Iterator[Candidate]:
    """Yield the first line of each postal address in the upper half of the first page's lines."""
    lines = [line for line in text.lines if line.page == text.lines[0].page]
    taken: set[TextSpan] = set()
    for cell in (cell for line in lines[: len(lines) // 2 + 1] for cell in line.cells()):
        block = list(itertools.islice(block_under(cell, lines), 4))
        if cell not in taken and _is_a_name(text, cell) and any(_POSTCODE.search(each.text) for each in block[1:]):
            taken.update(block)
            yield _candidate(text, cell, _AT_THE_TOP * (1 if _COMPANY.match(cell.text) else WEAKER))


def _is_a_name(text: PrintedText, cell: TextSpan) -> bool:
    is_plain = not regex.search(
        r"(?i)[:@]|\d{3}|www\.|\badd?res|anschrift|dirección|indirizzo", cell.text
    ) and regex.search(r"\p{L}{2}", cell.text)
    return bool(is_plain) and len(cell.words) <= 8 and not text.is_caption(cell)


def _candidate(text: PrintedText, place: TextSpan, probability: float) -> Candidate:
    return text.candidate(Parsed(place.text.strip(" ,")), place, probability)


def _except(candidates: Iterator[Candidate], others: Sequence[Candidate]) -> list[Candidate]:
    keys = [bare(each.value) for each in others]
    return [each for each in candidates if not any(key in bare(each.value) or bare(each.value) in key for key in keys)]
