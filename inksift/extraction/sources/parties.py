"""Finding the seller's and the buyer's names in a page's words. They often have no caption, so position counts too."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import regex

from ...answering.printed import bare
from ...documents.lines import Line, TextSpan, block_under
from ...documents.words import box_around
from ..captions import Captions
from ..choosing import Candidate, Candidates, Evidence
from ..schema import FieldSpec, Term
from ..values import Parsed
from .printed_text import Caption, PrintedText
from .text import AT_CAPTION, WEAKER

_LEGAL_FORMS = r"""
    g?GmbH(?:\ &\ Co\.?\ KG)?|GMBH|mbH|AG|KG|OHG|GbR|UG|SE|e\.\ ?[KV]\.
    |(?i:Ltd\.?\ Şti|Ltd|Limited|Inc|Corp|Corporation|L\.?L\.?C|LLP|PLC|Sdn\.?\ Bhd)\.?
    |S\.?A\.?R\.?L\.?|S\.?A\.?S\.?U?|EURL|S\.?A\.?|S\.?L\.?U?|[BN]\.?V\.?|V\.?O\.?F\.?|(?i:S\.?r\.?l|S\.p\.A)\.?|SpA
    |AB|A/S|ApS|Oy|(?i:Lda|Ltda|Kft|Zrt|Sp\.\ z\ o\.\ ?o|s\.\ ?r\.\ ?o)\.?
"""
_COMPANY = regex.compile(
    rf"""[\p{{Lu}}\d][^,:|•·]{{1,60}}?,?\ (?:{_LEGAL_FORMS})(?!\w)
    |\w*(?:株式会社|有限会社|合同会社|有限公司)\w*""",
    regex.VERBOSE,
)
_POSTCODE = regex.compile(
    r"""(?<![\w.,/-])(?:
        (?:[A-Z]{1,2}-)?(?:\d{4,5}|\d{3}\ \d\d|\d\d-\d{3}|\d{4}-\d{3})\ ?\p{Lu}\p{L}  # Before the town
        |[A-Z]{2},?\ \d{5}|(?:NSW|VIC|QLD|SA|WA|TAS|NT|ACT),?\ \d{4}  # After the state
        |[A-Z]{1,2}\d\w?\ \d[A-Z]{2}|[A-Z]\d[A-Z]\ \d[A-Z]\d  # Britain and Canada
    )""",
    regex.VERBOSE,
)
# In Japanese, an honorific follows the name of the addressee.
_HONOURED = regex.compile(r"(.+?) ?(?:御中|様)")
# The weight of each hint that a name is the seller's: first that it heads the page, and then that it recurs in the
# footer, a return address or a web address.
_AT_THE_TOP, _FURTHER_SIGN = 0.55, 0.35
_YOURS = Captions(
    {0: ["your/customer/client/buyer/recipient/ihre/kunde/kunden/empfänger/votre/preneur/uw/klant/su/cliente/vostra"]}
)
# A letterhead's other lines have a company's name or number, a way to reach it, or the document's title.
_NO_ADDRESS = regex.compile(
    rf"""(?i:[:@]|www\.|\d{{6}}|\b(?:tel|fax|phone|gst|vat|invoice|receipt|bill|bhd)\b)
    |^\(.*\)$|\ (?:{_LEGAL_FORMS})$""",
    regex.VERBOSE,
)
_NO_NAME = regex.compile(r"(?i)[:@]|\d{3}|www\.|\badd?res|anschrift|dirección|indirizzo")
_BLOCK_LINES, _HEAD_LINES, _FOOT_LINES, _ADDRESS_LINES = 7, 12, 6, 4
_NAME_WORDS = 8


def party_candidates(text: PrintedText, specs: Mapping[str, FieldSpec]) -> Candidates:
    """
    Find the seller's and the buyer's names in `text`, for the fields of `specs` that have those terms.

    A name at a caption is preferred. Otherwise the seller is looked for in the letterhead and the footer, and the
    buyer in a postal address.
    """
    names = {spec.term: name for name, spec in specs.items() if spec.term in (Term.SELLER, Term.BUYER)}
    if not text.lines or not names:
        return {}
    sellers = _at_captions(text, names.get(Term.SELLER))
    buyers = _at_captions(text, names.get(Term.BUYER)) or _honoured(text)
    captions = (each.place for each in text.captions if each.name == names.get(Term.BUYER) and not each.place.before)
    # The first line under the buyer's caption may be a person, and the second their company.
    theirs = {cell.text for each in captions for cell in itertools.islice(block_under(each, text.lines), 2)}
    sellers = sellers or [each for each in _except(_by_place(text), buyers) if each.text not in theirs]
    likeliest = sorted(sellers, key=lambda each: -each.probability)[:1]
    by_term = {Term.SELLER: sellers, Term.BUYER: buyers or _except(_addressees(text), likeliest)}
    return {name: by_term[term] for term, name in names.items() if term}


def is_name(text: PrintedText, name: str) -> bool:
    """Return whether `name` can be a party's, since it is no caption of `text`, and no number or address."""
    is_caption = bare(name) in text.caption_texts
    has_letters = regex.search(r"\p{L}{2}", name)
    is_short = len(name.split()) <= _NAME_WORDS
    return bool(has_letters) and is_short and not (is_caption or _NO_NAME.search(name) or _POSTCODE.search(name))


def without_legal_form(name: str) -> str:
    """Return a company's `name` without an ending such as "Ltd"."""
    return regex.sub(rf",?\ (?:{_LEGAL_FORMS})$", "", name, flags=regex.VERBOSE)


def address_candidates(text: PrintedText) -> list[Candidate]:
    """Return the seller's address if the letterhead has one: the unbroken run of plain lines around a postcode."""
    head = [line for line in text.lines[:_HEAD_LINES] if line.page == text.lines[0].page]
    for is_address, run in itertools.groupby(head[1:], lambda line: not _NO_ADDRESS.search(line.text)):
        lines = list(run)
        at = next((at for at, line in enumerate(lines) if _POSTCODE.search(line.text)), None)
        if is_address and at is not None:
            # The street's line is the first with a number, and only the region may follow the postcode's.
            first = next(at for at, line in enumerate(lines) if regex.search(r"\d", line.text))
            region = [line for line in lines[at + 1 : at + 2] if not regex.search(r"\d", line.text)]
            lines = lines[first : at + 1] + region
            whole, boxes = (
                " ".join(" ".join(line.text.split()) for line in lines),
                box_around([word for line in lines for word in line.words]),
            )
            return [Candidate(Parsed(whole), whole, text.source, AT_CAPTION, Evidence.LAYOUT, lines[0].page, boxes)]
    return []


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
    numbers = [each for each in numbers if not _is_yours(text, each)]
    blocks = (itertools.islice(block_under(each, text.lines), 2 * _BLOCK_LINES) for each in places if not each.before)
    # A number is in its caption's cell, or in the next.
    theirs = [cell.line.text[cell.start :].split("\t")[:2] for cell in itertools.chain(places, *blocks)]
    return [each for each in numbers if not any(each.text in cell for cells in theirs for cell in cells)]


def _is_yours(text: PrintedText, number: Candidate) -> bool:
    """Return whether a word such as "your" or "customer" comes shortly before `number` in its line."""
    lines = (line.text.partition(number.text) for line in text.lines if line.page == number.page)
    return any(found and any(_YOURS.in_text(before.rstrip("\t").rpartition("\t")[2])) for before, found, _ in lines)


def _at_captions(text: PrintedText, field: str | None) -> list[Candidate]:
    """Return the name at the first caption of `field` that has one. Loose captions, such as "To", come last."""
    captions = sorted((each for each in text.captions if each.name == field), key=lambda each: each.is_loose)
    names = (_at_caption(text, each) for each in captions)
    return [each for each in names if each][:1]


def _honoured(text: PrintedText) -> list[Candidate]:
    for cell in (cell for line in text.lines[:_HEAD_LINES] for cell in line.cells()):
        match = _HONOURED.fullmatch(cell.text)
        if match:
            return [_candidate(text, cell.part(match.span(1)), AT_CAPTION)]
    return []


def _at_caption(text: PrintedText, caption: Caption) -> Candidate | None:
    """Return the name after the caption's colon, or in the block under it, which may begin with the party's IDs."""
    place = caption.place
    if place.before or not regex.match(r" ?(?::(?! ?\d)|$|\(|/)", place.rest_of_cell):
        return None
    # An address or a tax number may follow the name, after a comma.
    beside = regex.match(r" ?:[ \t](([^\t,]+)[^\t]*)", place.after.text)
    cells = [place.after.part(span) for span in beside.regs[1:]] if beside else []
    cells += itertools.islice(block_under(place, text.lines), _BLOCK_LINES)
    for cell in cells:
        if named := regex.match(
            r"(?i:name|nom|naam|nombre|nome|名称)\W+([^\t]+)", whole := cell.line.text[cell.start :]
        ):
            return _candidate(text, cell.part(named.span(1)), AT_CAPTION)
        if is_name(text, cell.text) and not regex.match(r"[^\t]*\t:", whole):
            return _candidate(text, _company_of(text, cell), AT_CAPTION)
    return None


def _company_of(text: PrintedText, name: TextSpan) -> TextSpan:
    """Return the company in the line under a person's `name`, or else that name."""
    under = next(block_under(name, text.lines), None)
    if under and _COMPANY.fullmatch(under.text) and not _COMPANY.search(name.text):
        return under
    return name


def _address_under(name: TextSpan, lines: Sequence[Line]) -> list[TextSpan]:
    """Return the cells under `name` down to the one with a postcode, or none if it heads no address."""
    block = list(itertools.islice(block_under(name, lines), _ADDRESS_LINES))
    for count, cell in enumerate(block[1:], start=2):
        if _POSTCODE.search(cell.text):
            return block[:count]
    return []


def _by_place(text: PrintedText) -> Iterator[Candidate]:
    """Yield the names on the first page that may be the seller's, scored by where they appear."""
    lines = [line for line in text.lines if line.page == text.lines[0].page]
    cells = [cell for line in lines for cell in line.cells()]
    places = [cell.part(match.span()) for cell in cells for match in _COMPANY.finditer(cell.text)]
    # A Dutch postcode's letters can spell a legal form.
    places = [each for each in places if not _POSTCODE.match(each.text)]
    # A title, a page's number and a remark in brackets may stand above the name.
    titled = {each.place.cell for each in text.captions if not each.place.before}
    plain = (cell for cell in cells if cell not in titled and not regex.search(r"^\(|\d", cell.text))
    heads = {cell for cell in plain if is_name(text, cell.text)}
    top = next((cell for cell in cells if cell in heads or _COMPANY.match(cell.text)), None)
    tops = [top] if top else []
    # Where two addresses stand side by side, being on the left tells nothing of which is the seller's.
    beside = [cell for cell in cells if top and cell.line is top.line and cell != top and cell in heads]
    beside = [cell for cell in beside if _address_under(cell, lines)]
    tops += beside
    places += [cell for cell in tops if not _COMPANY.search(cell.text)]
    domains = regex.findall(r"(?:@|www\.)([\w-]{3,})", " ".join(line.text for line in lines))
    for key in dict.fromkeys(bare(place.text) for place in places):
        place = next(each for each in places if bare(each.text) == key)
        signs = (
            len(lines) > 2 * _FOOT_LINES and any(key in bare(line.text) for line in lines[-_FOOT_LINES:]),
            any(_POSTCODE.search(cell.text) and bare(cell.text).startswith(key) for cell in cells),
            any(bare(domain) in key or key.startswith(bare(domain)[:6]) for domain in domains),
        )
        probability = _FURTHER_SIGN * sum(signs)
        if place.cell in tops:
            probability += _weight_at_top(place)
        if probability:
            candidate = _candidate(text, place, min(probability, AT_CAPTION))
            yield replace(candidate, evidence=Evidence.NONE) if beside and not any(signs) else candidate


def _addressees(text: PrintedText) -> Iterator[Candidate]:
    """Yield the first line of each postal address in the upper half of the first page's lines."""
    lines = [line for line in text.lines if line.page == text.lines[0].page]
    taken: set[TextSpan] = set()
    for cell in (cell for line in lines[: len(lines) // 2 + 1] for cell in line.cells()):
        if cell in taken or not is_name(text, cell.text):
            continue
        address = _address_under(cell, lines)
        if address:
            taken.update(address)
            yield _candidate(text, cell, _weight_at_top(cell))


def _weight_at_top(name: TextSpan) -> float:
    return _AT_THE_TOP if _COMPANY.match(name.text) else _AT_THE_TOP * WEAKER


def _candidate(text: PrintedText, place: TextSpan, probability: float) -> Candidate:
    return text.candidate(Parsed(place.text.strip(" ,")), place, probability)


def _except(candidates: Iterator[Candidate], others: Sequence[Candidate]) -> list[Candidate]:
    keys = [bare(each.value) for each in others]
    return [each for each in candidates if not any(key in bare(each.value) or bare(each.value) in key for key in keys)]
