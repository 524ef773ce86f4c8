extends: invoice
fields:
  items:
    type: rows
    term: BG-25
    fields:
      description:
        type: text
        term: BT-153
        captions: [description, item, items, product, service, details, item description/name, product name,
          beschreibung, bezeichnung, artikel, artikel bezeichnung/beschreibung, leistung, produkt,
          désignation, libellé, article, produit, omschrijving, beschrijving, descripción, concepto, descrizione]
      quantity:
        type: amount
        term: BT-129
        captions: [quantity, qty, units, hours, menge, anzahl, stück, quantité, qté, aantal, cantidad, cant, unidades,
          quantità, q tà]
      unit_price:
        type: amount
        term: BT-146
        captions: [unit price/cost, price, rate, einzelpreis, e preis, stückpreis, nettopreis, preis, prix unitaire, pu, p u ht,
          prix, prijs, stukprijs, prijs per stuk, precio, precio unitario, prezzo, prezzo unitario]
      amount:
        type: amount
        term: BT-131
        captions: [amount, total, line/net total/amount, total price, subtotal, betrag, gesamt, summe, gesamt preis/betrag,
          netto betrag/wert, wert, entgelt, montant, montant/total ht, bedrag, totaal, importe, importo, totale]
    rules:
      # Both the price and the amount are rounded to cents.
      - abs(quantity * unit_price - amount) <= 0.005 * abs(quantity) + 0.005
rules:
  - sum(items.amount) == net or sum(items.amount) == subtotal or sum(items.amount) == total
