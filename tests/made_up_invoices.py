"""One made-up invoice, as the text of a page in six languages and as XML in three syntaxes."""

import datetime
from decimal import Decimal

from babel.dates import format_date
from babel.numbers import format_decimal

IBAN, SELLER_VAT, BUYER_VAT = "DE02 1203 0000 0000 2020 51", "DE136695976", "ATU13585627"
ITEMS = [("Tea", 2, "3.10"), ("Bun", 10, "120.50"), ("Tea", 2, "3.10")]
VALUES = {
    "issuer": "Beispiel Handel GmbH",
    "invoice_number": "471102",
    "date": datetime.date(2024, 3, 4),
    "total": Decimal("1448.71"),
    "amount_due": None,
    "buyer": "Muster Kunden AG",
    "due_date": datetime.date(2024, 4, 18),
    "net": Decimal("1217.40"),
    "tax": Decimal("231.31"),
    "currency": "EUR",
    "vat_number": SELLER_VAT,
    "iban": IBAN.replace(" ", ""),
    "order_number": "PO-0077",
    "credit_note": False,
}
# What a model that reads well answers to the questions that name no caption.
PARTIES = {"company": VALUES["issuer"], "addressed": VALUES["buyer"]}
ROWS = [
    {"description": name, "quantity": count, "unit_price": Decimal(price), "amount": count * Decimal(price)}
    for name, count, price in ITEMS
]
CAPTIONS = {
    "en_US": "Invoice No.:;Invoice date;Due date;Order no.;Delivery date;Amounts in;Description|Qty|Unit price|Amount;"
    "Subtotal;VAT;Total",
    "de_DE": "Rechnungsnummer;Rechnungsdatum;Fällig am;Bestell-Nr.;Lieferdatum;Beträge in;"
    "Bezeichnung|Menge|Einzelpreis|Gesamt;Nettobetrag;zzgl. MwSt.;Gesamtbetrag",
    "fr_FR": "Facture N°;Date;Date d'échéance;N° de commande;Date de livraison;Montants en;"
    "Désignation|Qté|Prix unitaire|Montant HT;Total HT;TVA;Total TTC",
    "nl_NL": "Factuurnummer;Factuurdatum;Vervaldatum;Ordernummer;Leverdatum;Bedragen in;"
    "Omschrijving|Aantal|Prijs|Bedrag;Subtotaal;BTW;Totaal",
    "es_ES": "Factura nº;Fecha;Vencimiento;Nº de pedido;Fecha de entrega;Importes en;Concepto|Cantidad|Precio|Importe;"
    "Base imponible;IVA;Total",
    "it_IT": "Fattura n.;Data;Scadenza;Ordine n.;Data di consegna;Importi in;Descrizione|Quantità|Prezzo|Importo;"
    "Imponibile;IVA;Totale",
}


def invoice_page(locale="de_DE", number="471102", items=ITEMS, issuer="Beispiel Handel GmbH"):
    """The text for `laid_out_pdf`."""
    *heads, amounts_in, columns, net_caption, tax_caption, total_caption = CAPTIONS[locale].split(";")
    days = (format_date(datetime.date(2024, *each), "short", locale) for each in ((3, 4), (4, 18), (2, 27)))
    date, due, delivered = days
    net = sum(count * Decimal(price) for _, count, price in items)
    tax = round(net * Decimal("0.19"), 2)

    def money(value):
        return format_decimal(Decimal(value), "#,##0.00", locale).replace("\u202f", " ")

    return "\n".join(
        [
            f"{issuer}\nLindenweg 1, 12345 Musterstadt\n\n\n\nMuster Kunden AG\nAm Markt 2\n54321 Beispieldorf",
            f"{BUYER_VAT}\n\n\n",
            *(
                f"||{head}|{value}"
                for head, value in zip(heads, (number, date, due, "PO-0077", delivered), strict=True)
            ),
            f"\n{amounts_in} EUR\n{columns}",
            *(f"{name}|{count}|{money(price)}|{money(count * Decimal(price))}" for name, count, price in items),
            f"\n||{net_caption}|{money(net)}\n||{tax_caption} 19%|{money(tax)}\n||{total_caption}|{money(net + tax)}",
            f"\n\n\n{issuer}|IBAN {IBAN}||{SELLER_VAT}",
        ]
    )


def cii_xml(is_first=False, total="1448.71", kind=380):
    """Factur-X, or ZUGFeRD 1."""
    root = "CrossIndustryDocument" if is_first else "CrossIndustryInvoice"
    space = (
        "urn:ferd:CrossIndustryDocument:invoice:1p0" if is_first else f"urn:un:unece:uncefact:data:standard:{root}:100"
    )
    head = "HeaderExchangedDocument" if is_first else "ExchangedDocument"
    settlement = "ApplicableSupplyChainTradeSettlement" if is_first else "ApplicableHeaderTradeSettlement"
    agreement = settlement.replace("Settlement", "Agreement")
    sums = f"SpecifiedTradeSettlement{'' if is_first else 'Header'}MonetarySummation"
    order = "ID" if is_first else "IssuerAssignedID"
    lines = "".join(
        f"""<IncludedSupplyChainTradeLineItem><SpecifiedTradeProduct><Name>{name}</Name></SpecifiedTradeProduct>
        <NetPriceProductTradePrice><ChargeAmount>{100 * Decimal(price)}</ChargeAmount>
        <BasisQuantity>100</BasisQuantity></NetPriceProductTradePrice><BilledQuantity>{count}</BilledQuantity>
        <LineTotalAmount>{count * Decimal(price)}</LineTotalAmount></IncludedSupplyChainTradeLineItem>"""
        for name, count, price in ITEMS
    )
    return f"""<?xml version="1.0" encoding="UTF-8"?><r:{root} xmlns:r="{space}" xmlns="urn:un:unece:ram">
        <r:{head}><ID>471102</ID><TypeCode>{kind}</TypeCode>
        <IssueDateTime><DateTimeString format="102">20240304</DateTimeString></IssueDateTime></r:{head}>{lines}
        <SellerTradeParty><Name>Beispiel Handel GmbH</Name>
        <SpecifiedTaxRegistration><ID schemeID="FC">201/113/40209</ID></SpecifiedTaxRegistration>
        <SpecifiedTaxRegistration><ID schemeID="VA">{SELLER_VAT}</ID></SpecifiedTaxRegistration></SellerTradeParty>
        <BuyerTradeParty><Name>Muster Kunden AG</Name></BuyerTradeParty>
        <{agreement}><BuyerOrderReferencedDocument><{order}>PO-0077</{order}></BuyerOrderReferencedDocument>
        </{agreement}>
        <{settlement}><InvoiceCurrencyCode>EUR</InvoiceCurrencyCode>
        <PayeePartyCreditorFinancialAccount><IBANID>{IBAN}</IBANID></PayeePartyCreditorFinancialAccount>
        <SpecifiedTradePaymentTerms><DueDateDateTime><DateTimeString format="102">20240418</DateTimeString>
        </DueDateDateTime></SpecifiedTradePaymentTerms>
        <{sums}><LineTotalAmount>1217.40</LineTotalAmount><TaxBasisTotalAmount>1217.40</TaxBasisTotalAmount>
        <TaxTotalAmount currencyID="GBP">199.00</TaxTotalAmount>
        <TaxTotalAmount currencyID="EUR">231.31</TaxTotalAmount>
        <GrandTotalAmount>{total}</GrandTotalAmount></{sums}></{settlement}></r:{root}>""".encode()


def ubl_xml(root="Invoice"):
    """An `Invoice` or a `CreditNote`."""
    quantity = "InvoicedQuantity" if root == "Invoice" else "CreditedQuantity"
    lines = "".join(
        f"""<{root}Line><ID>1</ID><{quantity}>{count}</{quantity}>
        <LineExtensionAmount>{count * Decimal(price)}</LineExtensionAmount><Item><Name>{name}</Name></Item>
        <Price><PriceAmount>{price}</PriceAmount></Price></{root}Line>"""
        for name, count, price in ITEMS
    )
    return f"""<{root} xmlns="urn:oasis:names:specification:ubl:schema:xsd:{root}-2">
        <ID>471102</ID><IssueDate>2024-03-04</IssueDate><DueDate>2024-04-18</DueDate>
        <DocumentCurrencyCode>EUR</DocumentCurrencyCode><OrderReference><ID>PO-0077</ID></OrderReference>
        <AccountingSupplierParty><Party><PartyTaxScheme><CompanyID>{SELLER_VAT}</CompanyID>
        <TaxScheme><ID>VAT</ID></TaxScheme></PartyTaxScheme><PartyLegalEntity>
        <RegistrationName>Beispiel Handel GmbH</RegistrationName></PartyLegalEntity></Party></AccountingSupplierParty>
        <AccountingCustomerParty><Party><PartyName><Name>Muster Kunden AG</Name></PartyName></Party>
        </AccountingCustomerParty><PaymentMeans><PayeeFinancialAccount><ID>{IBAN}</ID></PayeeFinancialAccount>
        </PaymentMeans><TaxTotal><TaxAmount currencyID="EUR">231.31</TaxAmount></TaxTotal><LegalMonetaryTotal>
        <LineExtensionAmount>1217.40</LineExtensionAmount><TaxExclusiveAmount>1217.40</TaxExclusiveAmount>
        <TaxInclusiveAmount>1448.71</TaxInclusiveAmount></LegalMonetaryTotal>{lines}</{root}>""".encode()
