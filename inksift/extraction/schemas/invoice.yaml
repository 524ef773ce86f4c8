# Captions are in English, German, French, Dutch, Spanish and Italian, and then in Portuguese, Polish, Czech, Slovak,
# Hungarian, Romanian, the Nordic languages, Turkish, Greek, Russian, Japanese and Chinese.
# `a/b c` stands for "a c" and "b c".
fields:
  issuer:
    type: text
    term: BT-27
    question: What is the name of the company that issued the invoice?
    captions: [seller, supplier, vendor, sold/issued by, bill/invoice from, service provider,
      verkäufer, lieferant, rechnungssteller, rechnungsersteller,
      rechnungsaussteller, vendeur, fournisseur, émetteur, verkoper, leverancier,
      vendedor, proveedor, emisor, fornitore, venditore, cedente, cedente prestatore,
      fornecedor, emitente, sprzedawca, wystawca, dodavatel, dodávateľ, eladó, szállító, számlakibocsátó,
      furnizor, säljare, leverantör, sælger, leverandør, selger, myyjä, satıcı, πωλητής, εκδότης,
      поставщик, продавец, исполнитель, 請求元, 発行者, 销售方, 销售方信息, 銷售方]
    loose_captions: [from]
  invoice_number:
    type: identifier
    term: BT-1
    captions: [invoice/inv/bill number/no/nr/num/#/id, credit note/memo number/no/nr/#,
      rechnung/rechnungs/handelsrechnung/gutschrift/gutschrifts/rechnungskorrektur/korrekturrechnung/re/rg nummer/nr,
      facture/avoir n/no/numéro/#, numéro/n/no de facture, numéro/n/no de la facture, n/no facture, numéro/n d avoir,
      factuur/creditnota nummer/nr, factura n/no/núm/número/#, número/n/no/núm de factura, n/no/núm factura,
      fattura n/nr/no/numero, numero/n/nr fattura, nota di credito n/nr/numero,
      fatura n/no/nr/número/numarası, número/n/no da fatura, faktura nr/nummer/č/číslo, faktura vat nr,
      numer/nr faktury, číslo faktury/faktúry/dokladu, daňový doklad č/číslo, számlaszám,
      számla sorszáma/száma, sorszám, factura nr, număr/nr factură, laskun numero, laskunumero, lasku nro,
      αριθμός τιμολογίου, счет no, счет фактура no, счет на оплату no, номер счета, 請求書番号, 請求番号, 請求書no,
      发票号码, 發票號碼]
    loose_captions: [invoice, tax/commercial invoice, receipt, credit note/memo, document/receipt number/no/#, number,
      rechnung, handelsrechnung, teilrechnung, schlussrechnung, rechnungskorrektur, korrekturrechnung, gutschrift,
      beleg nummer/nr, facture, avoir, numéro, factuur, creditnota, factura, fattura, numero/n documento,
      fatura, faktura, faktura vat, számla, lasku, τιμολόγιο, счет, statement number/no, 伝票番号, 請求書]
  date:
    type: date
    term: BT-2
    question: What is the invoice date?
    captions: [invoice/inv/issue/billing/bill/document/statement date, date of issue/invoice, date issued, issued on/at,
      credit note date, rechnungs/beleg/ausstellungs/gutschrifts datum,
      date de facture/facturation, date de la facture, date d émission, date facture, émise/émis le, factuur datum,
      fecha de factura/emisión/expedición, fecha factura/emisión, data fattura/emissione/documento, data di emissione,
      data de/da emissão/fatura, data wystawienia/faktury, datum vystavení/vystavenia, számla kelte, kelt,
      keltezés, kiállítás dátuma, data emiterii/facturii, faktura datum/dato, laskun päivä/päivämäärä/pvm,
      fatura/düzenleme tarihi, ημερομηνία έκδοσης, дата счета/выставления, 請求日, 発行日, 开票日期, 發票日期]
    loose_captions: [date, dated, datum, vom, den, le, du, fecha, data, del,
      dato, päivämäärä, tarih, ημερομηνία, дата, от, 日付, 日期]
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
      gesamt/summe/betrag/gesamtbetrag/gesamtsumme/total inkl mwst/ust, total/montant ttc, montant total ttc,
      totaal/totaalbedrag incl/inclusief btw, factuur bedrag/totaal, totaalbedrag,
      total factura, importe total, total con iva, total iva incluido, totale fattura/documento, importo totale,
      valor total, total com iva, total da fatura, razem/wartość/suma/kwota brutto,
      celkem/celkom/spolu s dph, bruttó összesen/érték/összeg/végösszeg, végösszeg, total cu tva,
      totalt/summa/total/beløb inkl moms/mva, verollinen yhteensä, genel toplam, γενικό σύνολο,
      итого/всего с ндс, 合計金額, 税込合計, 税込金額, 价税合计]
    loose_captions: [total, total amount/due/payable, amount/balance due, amount/due payable, total amount due, total to pay,
      gesamt, summe, brutto, zahlbetrag, zu zahlen, zu zahlender betrag, net/total à payer, montant total,
      totaal, te betalen, totaal te betalen, total a pagar, totale, totale da/a pagare,
      razem, suma, celkem, celkom, spolu, összesen, totalt, summa, i alt, yhteensä, toplam, σύνολο, итого,
      всего, 合計, 总计, 總計,
      do zapłaty, razem do zapłaty, k úhradě/úhrade/platbě, celkem/celkom/spolu k úhradě/úhrade, fizetendő,
      fizetendő összeg/végösszeg, total de plată, att betala, summa/totalt att betala, at/å betale,
      til betaling, maksettava, maksettava yhteensä, ödenecek tutar, πληρωτέο, к оплате,
      всего/итого к оплате, ご請求金額, 請求金額, ご請求額, 请求金额, 应付金额]
  amount_due:
    type: amount
    term: BT-115
    optional: true
    captions: [amount/balance/total due, amount/total/due/net payable, total amount due/payable, total to pay,
      zahlbetrag, zu zahlen, zu zahlender betrag, restbetrag, offener betrag, net/total/reste/montant à payer,
      te betalen, totaal/nog te betalen, total/importe a pagar, totale/netto da/a pagare,
      do zapłaty, razem do zapłaty, k úhradě/úhrade/platbě, celkem/celkom/spolu k úhradě/úhrade, fizetendő,
      fizetendő összeg/végösszeg, total de plată, att betala, summa/totalt att betala, at/å betale,
      til betaling, maksettava, maksettava yhteensä, ödenecek tutar, πληρωτέο, к оплате,
      всего/итого к оплате, ご請求金額, 請求金額, ご請求額, 请求金额, 应付金额]
  buyer:
    type: text
    term: BT-44
    optional: true
    question: Who is the invoice addressed to?
    captions: [buyer, customer, client, bill/billed/invoice/invoiced/issued/sold to, billing/invoice address, customer name,
      käufer, käufer leistungsempfänger, kunde, rechnungs empfänger/adresse/anschrift, rechnung an,
      acheteur, destinataire, facturé/facturer à, adresse de facturation, klant, koper, factuuradres,
      cliente, comprador, facturar a, destinatario, cessionario, cessionario committente, spett le, spettabile,
      adquirente, nabywca, odběratel, odberateľ, vevő, cumpărător, köpare, kund, kunde, kjøper, ostaja,
      asiakas, alıcı, πελάτης, покупатель, плательщик, заказчик, 請求先, 购买方, 购买方信息,
      購買方]
    loose_captions: [to, firma, sayin, exmo/exmos sr/srs, exmo s sr s]
  due_date:
    type: date
    term: BT-9
    optional: true
    captions: [due date/on/by, payment due, payment due date/by, pay/payable by/before, due/payable on or before, date due,
      fälligkeit, fälligkeitsdatum, fällig am/bis, zahlbar/zahlungsziel bis, zahlbar bis zum, zahlungsziel, netto bis,
      échéance, date d échéance, date limite de paiement/règlement, à payer avant le, vervaldatum, betalen voor,
      vencimiento, fecha de vencimiento, scadenza, scadenze, data scadenza, data di scadenza,
      vencimento, data de vencimento, termin płatności/zapłaty, datum splatnosti, splatnost,
      fizetési határidő, esedékesség, scadență, data scadenței, förfallodatum, förfallodag, forfaldsdato, forfallsdato,
      betalingsdato, eräpäivä, vade/ödeme tarihi, son ödeme tarihi, срок оплаты, оплатить до, 支払期限, お支払期限,
      お支払い期限, 支払期日, 付款期限, 到期日]
    loose_captions: [due, fällig]
  net:
    type: amount
    term: BT-109
    optional: true
    question: What is the net amount before tax?
    captions: [net amount/total, total net, total/subtotal/amount excl/excluding/ex/before/without vat/tax/gst,
      taxable amount, netto betrag/summe, summe/gesamt/gesamtbetrag/rechnungsbetrag/rechnungssumme/zwischensumme netto,
      rechnungssumme/summe/betrag ohne ust/mwst, total/montant ht, montant total ht, total net ht, total/montant hors taxe/taxes,
      totaal/subtotaal/bedrag excl/exclusief btw, exclusief btw, base imponible, total sin iva, imponibile, totale imponibile,
      taxable value, total sem iva, base tributável, razem/wartość/suma netto,
      celkem/celkom/spolu/základ bez dph, základ daně/dane, nettó összesen/érték/összeg, total fără tva,
      summa/totalt/belopp/beløb exkl/ekskl/eks moms/mva, exkl/ekskl moms/mva, veroton yhteensä, καθαρή αξία,
      итого/сумма без ндс, 税抜金額, 税抜合計]
    loose_captions: [net, subtotal, netto, zwischensumme, sous total, subtotaal,
      mezisoučet, delsumma, välisumma, ara toplam, 小計, 小计]
  tax:
    type: amount
    term: BT-110
    optional: true
    question: What is the tax amount?
    captions: [total tax/taxes/vat/gst, tax/vat/gst total/amount, steuer/mwst/ust/umsatzsteuer betrag,
      summe ust/mwst/steuern/umsatzsteuer,
      total/montant tva, montant de la tva, totaal btw, btw bedrag, total/cuota/importe iva, totale iva/imposta,
      kwota vat/podatku, dph celkem/spolu, áfa összesen/érték/összege, moms totalt, summa moms,
      alv yhteensä, hesaplanan kdv, сумма ндс, в том числе ндс, 消費税額, 税额]
    loose_captions: [tax, taxes, vat, gst, sales tax, mwst, ust, umsatzsteuer, mehrwertsteuer,
      includes vat/gst/tax, zzgl/enthaltene/inkl mwst/ust/umsatzsteuer,
      tva, btw, iva, imposta,
      cgst, sgst, igst, utgst, hst, pst, qst, ppn, dph, áfa, moms, mva, alv, kdv, φπα, ндс, 消費税]
  currency:
    type: currency
    term: BT-5
    optional: true
    captions: [currency, amounts/prices in, währung, beträge/preise in, devise, montants en, valuta, bedragen in,
      moneda, importes en, divisa, importi in,
      moeda, waluta, měna, pénznem, monedă, valuutta, para birimi, валюта, 通貨, 币种]
  vat_number:
    type: vat_number
    term: BT-31
    optional: true
    label: VAT number
    captions: [vat number/no/nr/id/#, vat reg/registration number/no, ust id, ust id/ident nr/nummer, ust identifikationsnummer, uid, uid nr/nummer,
      umsatzsteuer id/identifikationsnummer, n/no/numéro tva, n/no/numéro de tva, tva intracommunautaire,
      btw nummer/nr/id, nif, cif, partita/p iva,
      nip, dič, ič dph, adószám, momsreg nr, momsregistreringsnummer, αφμ]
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
      note de crédit, creditnota, creditfactuur, nota de crédito, factura rectificativa, nota di credito,
      faktura korygująca, dobropis, opravný daňový doklad, jóváíró számla, kreditfaktura, kreditnota,
      hyvityslasku, πιστωτικό τιμολόγιο]
helpers:
  # The sum of the lines, before any discount or charge on the whole invoice.
  subtotal:
    type: amount
    term: BT-106
    captions: [subtotal, line/items total, positionssumme, zwischensumme, warenwert, sous total, subtotaal, subtotale]
  # What sets the amount due apart from the total.
  paid:
    type: amount
    term: BT-113
    captions: [paid, payment, payments, payments credits,
      amount/total/already paid, payment/payments received/made, less payment/payments/deposit, deposit,
      advance, prepaid, previous/prior/outstanding balance, previous unpaid balance, balance forward,
      anzahlung, anzahlungen, bereits bezahlt/gezahlt, acompte, acomptes, déjà payé/réglé, aanbetaling, reeds betaald,
      anticipo, acconto, zapłacono, zaliczka, záloha, előleg, förskott, 前回請求額, 入金額]
  rounding:
    type: amount
    term: BT-114
    captions: [rounding, round/rounded/rounding off, rounding adj/adjustment, rundung, rundungsdifferenz,
      arrondi, afronding, redondeo,
      arrotondamento, zaokrouhlení, kerekítés, öresavrundning, öresutjämning, avrundning]
rules:
  - total == net + tax or total == net + tax + rounding
  - amount_due == total or amount_due == total - paid or amount_due == total + paid or amount_due == total + rounding
    or amount_due == total - paid + rounding
  - abs(tax) <= 0.3 * abs(net)
  - date <= today
  - due_date >= date
