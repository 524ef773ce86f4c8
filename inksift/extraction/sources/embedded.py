"""Candidates from an electronic invoice, whose elements the European standard EN 16931 names by terms."""

import contextlib
import datetime
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from lxml import etree

from ...answering.printed import bare
from ..choosing import Candidate, Candidates, Evidence, value_key
from ..schema import FieldSpec, Term
from ..values import Parsed, is_checked
from .printed_text import PrintedText

_TOTALS, _PARTY = "SpecifiedTradeSettlementHeaderMonetarySummation", "AccountingSupplierParty/Party"
_AGREEMENT = "ApplicableHeaderTradeAgreement"
# Each term's paths, in local names. A path may start at any depth unless it begins with a dot. The first match counts.
_CII = {
    Term.NUMBER: ["ExchangedDocument/ID"],
    Term.DATE: ["ExchangedDocument/IssueDateTime/DateTimeString"],
    Term.TYPE: ["ExchangedDocument/TypeCode"],
    Term.CURRENCY: ["InvoiceCurrencyCode"],
    Term.DUE_DATE: ["SpecifiedTradePaymentTerms/DueDateDateTime/DateTimeString"],
    Term.ORDER: [f"{_AGREEMENT}/BuyerOrderReferencedDocument/{each}" for each in ("IssuerAssignedID", "ID")],
    Term.SELLER: ["SellerTradeParty/Name"],
    Term.SELLER_VAT: ["SellerTradeParty/SpecifiedTaxRegistration/ID[@schemeID='VA']"],
    Term.SELLER_ADDRESS: ["SellerTradeParty/PostalTradeAddress"],
    Term.BUYER: ["BuyerTradeParty/Name"],
    Term.IBAN: ["PayeePartyCreditorFinancialAccount/IBANID"],
    Term.SUBTOTAL: [f"{_TOTALS}/LineTotalAmount"],
    Term.NET: [f"{_TOTALS}/TaxBasisTotalAmount"],
    Term.TAX: [f"{_TOTALS}/TaxTotalAmount[@currencyID='$currency']", f"{_TOTALS}/TaxTotalAmount"],
    Term.TOTAL: [f"{_TOTALS}/GrandTotalAmount"],
    Term.PAID: [f"{_TOTALS}/TotalPrepaidAmount"],
    Term.ROUNDING: [f"{_TOTALS}/RoundingAmount"],
    Term.AMOUNT_DUE: [f"{_TOTALS}/DuePayableAmount"],
    Term.LINES: ["IncludedSupplyChainTradeLineItem"],
    Term.ITEM: ["SpecifiedTradeProduct/Name"],
    Term.QUANTITY: ["BilledQuantity"],
    Term.PRICE: ["NetPriceProductTradePrice/ChargeAmount"],
    Term.LINE_AMOUNT: ["LineTotalAmount"],
}
_UBL = {
    Term.NUMBER: ["./ID"],
    Term.DATE: ["./IssueDate"],
    Term.TYPE: ["./InvoiceTypeCode", "./CreditNoteTypeCode"],
    Term.CURRENCY: ["./DocumentCurrencyCode"],
    Term.DUE_DATE: ["./DueDate", "PaymentMeans/PaymentDueDate"],
    Term.ORDER: ["./OrderReference/ID"],
    Term.SELLER: [f"{_PARTY}/PartyLegalEntity/RegistrationName", f"{_PARTY}/PartyName/Name"],
    Term.SELLER_VAT: [f"{_PARTY}/PartyTaxScheme/TaxScheme/ID[.='VAT']/../../CompanyID"],
    Term.SELLER_ADDRESS: [f"{_PARTY}/PostalAddress"],
    Term.BUYER: [f"AccountingCustomerParty/Party/{each}" for each in ("*/RegistrationName", "PartyName/Name")],
    Term.IBAN: ["PayeeFinancialAccount/ID"],
    Term.SUBTOTAL: ["LegalMonetaryTotal/LineExtensionAmount"],
    Term.NET: ["LegalMonetaryTotal/TaxExclusiveAmount"],
    Term.TAX: ["./TaxTotal/TaxAmount[@currencyID='$currency']", "./TaxTotal/TaxAmount"],
    Term.TOTAL: ["LegalMonetaryTotal/TaxInclusiveAmount", "LegalMonetaryTotal/PayableAmount"],
    Term.PAID: ["LegalMonetaryTotal/PrepaidAmount"],
    Term.ROUNDING: ["LegalMonetaryTotal/PayableRoundingAmount"],
    Term.AMOUNT_DUE: ["LegalMonetaryTotal/PayableAmount"],
    Term.LINES: ["./InvoiceLine", "./CreditNoteLine"],
    Term.ITEM: ["./Item/Name", "./Item/Description"],
    Term.QUANTITY: ["./InvoicedQuantity", "./CreditedQuantity"],
    Term.PRICE: ["./Price/PriceAmount"],
    Term.LINE_AMOUNT: ["./LineExtensionAmount"],
}
# ZUGFeRD 1 differs from its successors in these paths.
_ZUGFERD_1 = {
    "ExchangedDocument": "HeaderExchangedDocument",
    _AGREEMENT: "ApplicableSupplyChainTradeAgreement",
    _TOTALS: "ApplicableSupplyChainTradeSettlement/SpecifiedTradeSettlementMonetarySummation",
}
# The codes of UNTDID 1001 for credit notes.
_CREDIT_NOTES = ("81", "83", "261", "262", "296", "308", "381", "396", "420", "458", "502", "503", "532")
# And those for invoices that the buyer has written for the seller.
_SELF_BILLED = ("261", "389", "471", "473", "500", "501", "502", "527")
_PAYEES = ["PayeeTradeParty/Name", "./PayeeParty/PartyName/Name"]
_ADDRESS = "LineOne LineTwo StreetName BuildingNumber AdditionalStreetName PostcodeCode PostalZone CityName"


def embedded_candidates(root: etree._Element, specs: Mapping[str, FieldSpec]) -> Candidates:
    """Return a candidate of probability 1 for each field of `specs` whose `term` is in the XML invoice `root`."""
    invoice = _Invoice(root)
    found = {name: invoice.read(root, spec) for name, spec in specs.items()}
    return {
        name: [Candidate(*each, "xml", 1, Evidence.XML, doubts=tuple(invoice.doubts(root, specs[name], each[0])))]
        for name, each in found.items()
        if each
    }


def held_against_pages(found: Candidates, specs: Mapping[str, FieldSpec], text: PrintedText) -> Candidates:
    """Give each value `found` in the XML its place in the pages' `text`, or a doubt if they do not print it."""
    return {name: [_placed(each, specs[name], text)] for name, (each,) in found.items()}


def _placed(own: Candidate, spec: FieldSpec, text: PrintedText) -> Candidate:
    # Codes are printed in other words or not at all, a zero is often left out, and rows are borne out by their total.
    if spec.type in ("yes_no", "currency", "rows") or spec.term == Term.SELLER_ADDRESS or not own.value:
        return own
    places = []
    for cell in (cell for line in text.lines for cell in line.cells()):
        if isinstance(own.value, str):
            places += [cell] * (bare(own.value) in bare(cell.line.text[cell.start :]))
        else:
            # A credit note's XML has positive amounts where its page often has negative ones.
            keys = (own.value, -own.value) if spec.type == "amount" else (own.value,)
            places += [
                place for each, place in text.values(spec.type, cell) if each.value in keys or each.swapped in keys
            ]
    if not places:
        return replace(own, doubts=(*own.doubts, "the XML has it, but the pages do not"))
    return replace(own, page=places[-1].line.page, box=places[-1].box)


class _Invoice:
    """Reads terms from an invoice in the CII or the UBL syntax."""

    def __init__(self, root: etree._Element) -> None:
        self._kind, self._currency = etree.QName(root).localname, ""
        code = self._text(root, Term.CURRENCY)
        self._currency = code if re.fullmatch("[A-Z]{3}", code) else ""

    def read(self, parent: etree._Element, spec: FieldSpec) -> tuple[Parsed, str] | None:
        """Return the value and the text of the field's element under `parent`, or `None`."""
        if spec.term is None:
            return None
        if spec.fields:
            rows = [
                {name: (cell := self.read(line, column)) and cell[0].value for name, column in spec.fields.items()}
                for line in self._find(parent, spec.term)
            ]
            # A line that is only a note has no figures.
            rows = [row for row in rows if any(row[name] for name in spec.numeric_columns or spec.fields)]
            return (Parsed(rows), "") if rows else None
        text = self._text(parent, spec.term)
        if spec.term == Term.TYPE and spec.type == "yes_no":
            return Parsed(self._kind == "CreditNote" or text in _CREDIT_NOTES), text
        if spec.type == "iban" and not re.match(r"[A-Z]{2}\d\d", text):
            # The same element holds a domestic account number.
            return None
        # An element that is missing or malformed is left to the next source.
        with contextlib.suppress(ValueError, ArithmeticError):
            value = _typed(spec.type, text)
            if spec.term == Term.PRICE and spec.type == "amount":
                value /= self._price_basis(parent)
            return Parsed(value, self._currency or None if spec.type == "amount" else None), text
        return None

    def doubts(self, root: etree._Element, spec: FieldSpec, parsed: Parsed) -> Iterator[str]:
        """Yield the reasons why a person should check the value `parsed` of the field `spec`."""
        if spec.type == "iban" and not is_checked(spec.type, parsed):
            yield "its check digits do not confirm it"
        if spec.term == Term.SELLER and self._text(root, Term.TYPE) in _SELF_BILLED:
            yield "the invoice is self-billed: the buyer wrote it"
        payees = [each.text or "" for path in _PAYEES for each in _elements(root, path)]
        if spec.term == Term.SELLER and payees and value_key(payees[0]) != value_key(parsed.value):
            yield f"payment goes to another party, {' '.join(payees[0].split())}"

    def _price_basis(self, line: etree._Element) -> Decimal:
        """Return the number of units that a line's price is for, such as a hundred screws. By default it is 1."""
        found = _elements(line, "NetPriceProductTradePrice/BasisQuantity") or _elements(line, "./Price/BaseQuantity")
        return (found and Decimal(found[0].text or 1)) or Decimal(1)

    def _text(self, parent: etree._Element, term: Term) -> str:
        if not (found := self._find(parent, term)):
            return ""
        if term == Term.DUE_DATE:
            # Terms with a discount may end on the last day to get it, so any others come first.
            found.sort(key=lambda date: bool(_elements(date, "./../../ApplicableTradePaymentDiscountTerms")))
        if term == Term.SELLER_ADDRESS:
            return ", ".join(part for name in _ADDRESS.split() if (part := found[0].findtext(f"{{*}}{name}")))
        return " ".join((found[0].text or "").split())

    def _find(self, parent: etree._Element, term: Term) -> list[etree._Element]:
        for path in (_CII if self._kind.startswith("CrossIndustry") else _UBL)[term]:
            first, slash, rest = path.replace("$currency", self._currency).partition("/")
            first = _ZUGFERD_1.get(first, first) if self._kind == "CrossIndustryDocument" else first
            if found := _elements(parent, first + slash + rest):
                return found
        return []


def _elements(parent: etree._Element, path: str) -> list[etree._Element]:
    in_any_namespace = re.sub(r"(^|/)(?=[A-Z])", r"\1{*}", path)
    return parent.findall(in_any_namespace if path.startswith(".") else f".//{in_any_namespace}")


def _typed(kind: str, text: str) -> Any:
    if not text or (kind in ("amount", "integer") and not re.fullmatch(r"[-+]?\d*\.?\d*", text)):
        raise ValueError(text)
    if kind == "date":
        return datetime.date.fromisoformat(text[:10])
    if kind in ("amount", "integer"):
        return int(number) if (number := Decimal(text)) % 1 == 0 and kind == "integer" else number
    return text.replace(" ", "") if kind in ("iban", "vat_number") else text
