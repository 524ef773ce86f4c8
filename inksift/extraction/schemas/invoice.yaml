# Captions are in English, German, French, Dutch, Spanish and Italian. `a/b c` stands for "a c" and "b c".
fields:
  issuer:
    type: text
    term: BT-27
    question: What is the name of the company that issued the invoice?
    captions: [seller, supplier, vendor, sold/issued by, bill/invoice from, service provider,
      verkäufer, lieferant, rechnungssteller, rechnungsersteller,
      rechnungsaussteller, vendeur, fournisseur, émetteur, verkoper, leverancier,
      vendedor, proveedor, emisor, fornitore, venditore, cedente, cedente prestatore]
  invoice_number:
    type: identifier
    term: BT-1
    question_in:
      de: What is the Rechnungsnummer?
      fr: What is the numéro de facture?
      nl: What is the factuurnummer?
      es: What is the número de factura?
      it: What is the numero della fattura?
    captions: [invoice/inv/bill number/no/nr/num/#/id, credit note/memo number/no/nr/#,
      rechnung/rechnungs/handelsrechnung/gutschrift/gutschrifts/rechnungskorrektur/korrekturrechnung/re/rg nummer/nr,
      facture/avoir n/no/numéro/#, numéro/n/no de facture, numéro/n/no de la facture, n/no facture, numéro/n d avoir,
      factuur/creditnota nummer/nr, factura n/no/núm/número/#, número/n/no/núm de factura, n/no/núm factura,
      fattura n/nr/no/numero, numero/n/nr fattura, nota di credito n/nr/numero]
    loose_captions: [invoice, tax/commercial invoice, credit note/memo, document/receipt number/no/#, number,
      rechnung, handelsrechnung, teilrechnung, schlussrechnung, rechnungskorrektur, korrekturrechnung, gutschrift,
      beleg nummer/nr, facture, avoir, numéro, factuur, creditnota, factura, fattura, numero/n documento]
  date:
    type: date
    term: BT-2
    question_in:
      de: What is the Rechnungsdatum?
      fr: What is the date de facture?
      nl: What is the factuurdatum?
      es: What is the fecha de factura?
      it: What is the data della fattura?
    question: What is the invoice date?
    captions: [invoice/inv/issue/billing/bill/document date, date of issue/invoice, date issued, issued on/at,
      credit note date, rechnungs/beleg/ausstellungs/gutschrifts datum,
      date de facture/facturation, date de la facture, date d émission, date facture, émise/émis le, factuur datum,
      fecha de factura/emisión/expedición, fecha factura/emisión, data fattura/emissione/documento, data di emissione]
    loose_captions: [date, dated, datum, vom, den, le, du, fecha, data, del]
  total:
    type: amount
    term: BT-112
    question:
      - What is the grand total?
      - What is the total amount of the invoice?
    captions: [grand/invoice/gross total, total gross, total incl/including/inc/with vat/tax/gst/taxes,
      total amount incl/including/with vat/tax, invoice amount,
      gesamt/rechnungs/brutto/end betrag/summe, gesamt/summe/gesamtbetrag/gesamtsumme/rechnungsbetrag/rechnungssumme brutto,
      summe gesamt, brutto gesamt,
      gesamt/summe/gesamtbetrag/gesamtsumme/total inkl mwst/ust, total/montant ttc, montant total ttc,
      totaal/totaalbedrag incl/inclusief btw, factuur bedrag/totaal, totaalbedrag,
      total factura, importe total, total con iva, total iva incluido, totale fattura/documento, importo totale]
    loose_captions: [total, total amount/due/payable, amount/balance due, amount/due payable, total amount due, total to pay,
      gesamt, summe, brutto, zahlbetrag, zu zahlen, zu zahlender betrag, net/total à payer, montant total,
      totaal, te betalen, totaal te betalen, total a pagar, totale, totale da/a pagare]
  buyer:
    type: text
    term: BT-44
    optional: true
    question: Who is the invoice addressed to?
    captions: [buyer, customer, client, bill/billed/invoice/invoiced/sold to, billing/invoice address, customer name,
      käufer, käufer leistungsempfänger, kunde, rechnungs empfänger/adresse/anschrift, rechnung an,
      acheteur, destinataire, facturé/facturer à, adresse de facturation, klant, koper, factuuradres,
      cliente, comprador, facturar a, destinatario, cessionario, cessionario committente, spett le, spettabile]
  due_date:
    type: date
    term: BT-9
    optional: true
    captions: [due date/on/by, payment due, payment due date/by, pay/payable by, date due,
      fälligkeit, fälligkeitsdatum, fällig am/bis, zahlbar/zahlungsziel bis, zahlbar bis zum, zahlungsziel, netto bis,
      échéance, date d échéance, date limite de paiement/règlement, à payer avant le, vervaldatum, betalen voor,
      vencimiento, fecha de vencimiento, scadenza, data scadenza, data di scadenza]
    loose_captions: [due, fällig]
  net:
    type: amount
    term: BT-109
    optional: true
    question: What is the net amount before tax?
    captions: [net amount/total, total net, total/subtotal/amount excl/excluding/ex/before/without vat/tax/gst,
      taxable amount, netto betrag/summe, summe/gesamt/gesamtbetrag/rechnungsbetrag/rechnungssumme/zwischensumme netto,
      rechnungssumme/summe/betrag ohne ust/mwst, total/montant ht, montant total ht, total net ht, total hors taxe/taxes,
      totaal/subtotaal/bedrag excl/exclusief btw, exclusief btw, base imponible, total sin iva, imponibile, totale imponibile]
    loose_captions: [net, subtotal, netto, zwischensumme, sous total, subtotaal]
  tax:
    type: amount
    term: BT-110
    optional: true
    question: What is the tax amount?
    captions: [total tax/taxes/vat/gst, tax/vat/gst total/amount, steuer/mwst/ust/umsatzsteuer betrag,
      summe ust/mwst/steuern/umsatzsteuer,
      total/montant tva, montant de la tva, totaal btw, btw bedrag, total/cuota/importe iva, totale iva/imposta]
    loose_captions: [tax, taxes, vat, gst, sales tax, mwst, ust, umsatzsteuer, mehrwertsteuer,
      zzgl/enthaltene/inkl mwst/ust/umsatzsteuer,
      tva, btw, iva, imposta]
  currency:
    type: currency
    term: BT-5
    optional: true
    captions: [currency, amounts/prices in, währung, beträge/preise in, devise, montants en, valuta, bedragen in,
      moneda, importes en, divisa, importi in]
  vat_number:
    type: vat_number
    term: BT-31
    optional: true
    label: VAT number
    captions: [vat number/no/nr/id/#, vat reg/registration number/no, ust id, ust id/ident nr/nummer, ust identifikationsnummer, uid, uid nr/nummer,
      umsatzsteuer id/identifikationsnummer, n/no/numéro tva, n/no/numéro de tva, tva intracommunautaire,
      btw nummer/nr/id, nif, cif, partita/p iva]
  iban:
    type: iban
    term: BT-84
    optional: true
    label: IBAN
    captions: [iban]
  order_number:
    type: identifier
    term: BT-13
    optional: true
    captions: [order/po number/no/nr/#/id/reference, purchase order, purchase order number/no/#, your order,
      bestell/auftrags nummer/nr, bestellung, ihre bestellung, n/no/numéro de commande, commande n/no, bon de commande,
      votre commande, order nummer, n/no/número de pedido, pedido, ordine n/nr, numero/n ordine]
  credit_note:
    type: yes_no
    term: BT-3
    optional: true
    captions: [credit note/memo, gutschrift, rechnungskorrektur, korrekturrechnung, stornorechnung, avoir, facture d avoir,
      note de crédit, creditnota, creditfactuur, nota de crédito, factura rectificativa, nota di credito]
helpers:
  # The sum of the lines, before any discount or charge on the whole invoice.
  subtotal:
    type: amount
    term: BT-106
    captions: [subtotal, line/items total, positionssumme, zwischensumme, warenwert, sous total, subtotaal, subtotale]
rules:
  - total == net + tax
  - abs(tax) <= 0.3 * abs(net)
  - date <= today
  - due_date >= date
