# By language: the locales that values are made for, and the titles of an invoice.
languages:
  en: {locales: [en_US, en_US, en_US, en_GB, en_AU, en_IN], titles: [INVOICE, Invoice, TAX INVOICE, Statement]}
  de: {locales: [de_DE], titles: [Rechnung, RECHNUNG, Handelsrechnung, Gutschrift]}
  fr: {locales: [fr_FR], titles: [FACTURE, Facture, Avoir]}
  nl: {locales: [nl_NL], titles: [Factuur, FACTUUR]}
  es: {locales: [es_ES], titles: [FACTURA, Factura]}
  it: {locales: [it_IT], titles: [FATTURA, Fattura]}

# By the English name under which it is asked for: its captions, in the order of the languages above.
captions:
  invoice number: [Invoice No|Invoice#|Invoice Number|Inv. No.|Bill No, Rechnungsnummer|Rechnung Nr.|Belegnummer,
    Facture N°|Numéro de facture, Factuurnummer|Factuurnr., Factura N°|Número de factura, Fattura n.|Numero fattura]
  invoice date: [Date|Invoice Date|Date of issue|Issued, Datum|Rechnungsdatum|Belegdatum, Date|Date de facture,
    Datum|Factuurdatum, Fecha|Fecha de emisión, Data|Data fattura]
  due date: [Due Date|Payment due|Pay by, Fällig am|Zahlbar bis, Échéance|Date d'échéance, Vervaldatum, Vencimiento, Scadenza]
  delivery date: [Delivery Date|Ship Date, Lieferdatum|Leistungsdatum, Date de livraison, Leverdatum, Fecha de entrega,
    Data di consegna]
  order date: [Order Date|Ordered on, Bestelldatum, Date de commande, Orderdatum, Fecha del pedido, Data ordine]
  order number: [Order No|Order Number|P.O. Number, Bestellnummer|Auftragsnr., N° de commande, Ordernummer, Pedido, Ordine n.]
  customer number: [Customer No|Customer ID|Client No., Kundennummer|Kunden-Nr., N° client, Klantnummer, N° de cliente,
    Codice cliente]
  contract number: [Contract No|Agreement No., Vertragsnummer, N° de contrat, Contractnummer, Contrato, Contratto]
  VAT number: [VAT No|VAT ID|Tax ID|GST Reg No, USt-IdNr., N° TVA, BTW-nummer, NIF, Partita IVA]
  IBAN: [IBAN, IBAN, IBAN, IBAN, IBAN, IBAN]
  contact person: [Contact|Attn, Ansprechpartner, Contact, Contactpersoon, Contacto, Referente]
  phone number: [Tel|Phone|Telephone, Tel.|Telefon, Tél., Tel., Tel., Tel.]
  fax number: [Fax, Fax|Telefax, Fax, Fax, Fax, Fax]
  net amount before tax: [Subtotal|Sub Total|Net Amount|Total excl. tax, Netto|Zwischensumme|Nettobetrag, Total HT|Sous-total,
    Subtotaal|Totaal excl. btw, Base imponible, Imponibile]
  tax amount: [Tax|VAT|Sales Tax|GST, MwSt.|USt.|Steuerbetrag, TVA, BTW, IVA, IVA]
  discount: [Discount|Rebate, Rabatt, Remise, Korting, Descuento, Sconto]
  shipping cost: [Shipping|Freight, Versand, Frais de port, Verzendkosten, Envío, Spedizione]
  total: [Total|Grand Total|Total Due|Amount Due|Total Amount|Total incl. tax, Gesamtbetrag|Rechnungsbetrag|Bruttosumme|Zahlbetrag,
    Total TTC|Net à payer, Totaal|Te betalen, Total|Importe total, Totale|Totale documento]
  description: [Description|Item|Product, Bezeichnung|Beschreibung|Artikel, Désignation, Omschrijving, Concepto, Descrizione]
  quantity: [Qty|Quantity|Units, Menge|Anzahl, Qté|Quantité, Aantal, Cantidad, Quantità]
  unit_price: [Unit Price|Price|Rate, Einzelpreis|Preis, Prix unitaire|P.U. HT, Prijs, Precio, Prezzo]
  amount: [Amount|Total|Line Total, Betrag|Gesamt|Gesamtpreis, Montant|Total HT, Bedrag, Importe, Importo]
  buyer: [Bill To|Sold To|Customer, Rechnungsempfänger|Käufer, Client|Facturé à, Klant, Cliente, Destinatario]
  seller: [From|Seller|Supplier, Verkäufer|Lieferant, Vendeur|Fournisseur, Leverancier, Proveedor, Fornitore]

# The fields that an invoice may have above its table, and the kind of value of each.
invoice_fields: {invoice number: id, invoice date: date, due date: date, delivery date: date, order date: date,
  order number: id, customer number: id, contract number: id, VAT number: vat, IBAN: iban, contact person: name,
  phone number: phone, fax number: phone}

# The captions on forms, by their kind of value.
form_fields:
  name: [Name, To, From, Attention, cc, Approved by, Prepared by, Submitted by, Requested by, Author, Manager, Supervisor,
    Investigator, Applicant, Reviewer, Originator, Director, Analyst, Inspector, Sender, Received by]
  company: [Company, Supplier, Agency, Client, Organization, Employer, Manufacturer, Sponsor, Contractor, Carrier, Payee]
  date: [Date, Date Received, Effective Date, Expiration Date, Date Submitted, Completion Date, Revised, Date Approved,
    Deadline, Report Date, Date Sent, Start Date, End Date]
  id: [Project No., File No., Case No., Sample No., Code, Lot No., Serial Number, Job No., Policy No., Batch, Check No.,
    Study Number, Tracking No., Account No.]
  money: [Amount, Cost, Budget, Fee, Salary, Balance, Total Cost, Deposit, Price, Estimated Cost, Amount Paid]
  phone: [Phone, Fax, Fax Number, Mobile, Office Phone]
  email: [Email]
  street: [Address, Mailing Address, Site]
  city: [City, Location, Destination, Market, Region, Division]
  count: [Number of Pages, Quantity, Age, Copies, No. of Stores, Sample Size, Room]
  measure: [Weight, Length, Temperature, Volume, Dose, Moisture, Density]
  phrase: [Subject, Re, Project, Product, Brand, Purpose, Description, Type, Department, Comments, Status, Method, Program]

# Sentences, and for each of their values the question that it answers.
statements:
  "The {topic} meeting will be held on {date} in {city}.":
    {date: "When is the {topic} meeting?", city: "Where will the {topic} meeting be held?"}
  "{name} of {company} has agreed to lead the {topic} study.":
    {name: "Who will lead the {topic} study?", company: "Which organization leads the {topic} study?"}
  "We enclose a check for {money} to cover the {topic}.": {money: "How much is paid for the {topic}?"}
  "In {year}, {topic} rose by {percent} in {city}.":
    {percent: "By what percentage did {topic} rise?", year: "In which year did {topic} rise?"}
  "A total of {count} {topic} samples were sent to {company} on {date}.":
    {count: "How many {topic} samples were sent?", date: "On what date were the {topic} samples sent?"}
  "The {topic} agreement takes effect on {date} and is governed by the laws of {city}.":
    {date: "What is the effective date of the {topic} agreement?", city: "Which laws govern the {topic} agreement?"}
  "About {percent} of respondents named {topic} as their main concern.":
    {percent: "What percent of respondents named {topic}?"}
  "The {topic} fund was started by {name} in {year} with {money}.":
    {name: "Who started the {topic} fund?", year: "When was the {topic} fund started?"}
  "Please send your comments on the {topic} to {name} no later than {date}.":
    {name: "Who should receive comments on the {topic}?", date: "What is the deadline for comments on the {topic}?"}
