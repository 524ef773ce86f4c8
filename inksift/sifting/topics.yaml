# The vocabulary of questions, in English, German, French, Dutch, Spanish and Italian. Case and accents do not count.

# Words that ask, or speak of the document itself, and so are not looked for. The usual stop words are left out too.
fillers: [document, field, written, printed, mentioned, specified, shown, given, many, much, answer, name, called,
  dokument, feld, steht, lautet, heißt, hoch, viel, viele, genannt, angegeben, wer, wem, wen, champ, quel, quelle, combien, nom,
  veld, welke, hoeveel, naam, documento, campo, cuál, cuánto, nombre, qual, nome]

# Words that are looked for, but whose absence says nothing: a receipt need not call itself one.
descriptions: [receipt, form, letter, memo, memorandum, report, chart, plot, graph, table, picture, issued, beleg, quittung,
  formular, brief, bericht, diagramm, tabelle, ausgestellt, reçu, formulaire, lettre, bon, formulier, recibo, ricevuta]

# A question that has one of a topic's `words` also finds the others on a page, and any text that matches its
# `pattern`. A topic with a `place` is looked for at the `top` of the page, or at both `ends`.
topics:
  date:
    words: [date, dated, day, when, year, datum, tag, wann, jahr, jour, quand, année, dag, wanneer, jaar, fecha, día,
      cuándo, año, data, giorno, anno]
    pattern: '\d ?[/.-] ?\d\d? ?[/.-] ?\d\d|(?<!\p{L})(?:{months})\p{L}*\W{0,2}\d|\b(?:19|20)\d\d\b'
  time:
    words: [time, hour, uhrzeit, uhr, heure, tijd, hora, orario]
    pattern: '\d:\d\d|\d ?[ap]\.?m\b'
  total:
    words: [total, sum, pay, paid, payable, owed, due, gesamt, summe, brutto, zahlbetrag, endbetrag, rechnungsbetrag,
      zahlen, bezahlt, ttc, payer, totaal, betalen, pagar, totale, pagare]
    pattern: '\d[.,]\d\d(?![.,/-]?\d)'
  amount:
    words: [amount, cost, price, betrag, kosten, preis, montant, prix, bedrag, prijs, importe, precio, importo, prezzo]
  tax:
    words: [tax, vat, gst, steuer, mwst, ust, umsatzsteuer, mehrwertsteuer, tva, btw, iva]
  invoice:
    words: [invoice, inv, bill, rechnung, gutschrift, facture, avoir, factuur, factura, fattura]
  number:
    words: [number, "no", nr, num, nummer, numéro]
  phone:
    words: [phone, telephone, tel, telefon, telefoon, teléfono]
    pattern: '\d{3}\W{0,2}\d{4}'
  issuer:
    words: [company, seller, vendor, supplier, issuer, shop, store, business, firm, organization, organisation, firma,
      unternehmen, verkäufer, lieferant, geschäft, société, entreprise, vendeur, fournisseur, bedrijf, verkoper,
      leverancier, empresa, vendedor, proveedor, azienda, venditore, fornitore]
    pattern: '\b(?:inc|ltd|limited|corp|corporation|co|llc|plc|gmbh|ag|kg|sarl|sas|srl|b\.?v|s\.a|sdn|bhd)\b'
    place: top
  address:
    words: [address, adresse, anschrift, adres, dirección, indirizzo]
    pattern: '\b\d{4,5} \p{L}|\p{L},? \d{5}\b'
    place: top
  title:
    words: [title, heading, headline, logo, letterhead, titel, überschrift, titre, título, titolo]
    place: top
  page:
    words: [page, seite, pagina]
    pattern: '^\W*\d{1,3}\W*$'
    place: ends
