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
          désignation, libellé, article, produit, omschrijving, beschrijving, descripción, concepto, descrizione,
          particulars, description of goods/services, descrição, nazwa, opis, popis, položka, název,
          megnevezés, denumire, beskrivning, benämning, beskrivelse, kuvaus, tuote, açıklama, περιγραφή,
          наименование, 品名, 品目, 摘要, 内容, 名称]
      quantity:
        type: amount
        term: BT-129
        captions: [quantity, qty, units, hours, menge, anzahl, stück, quantité, qté, aantal, cantidad, cant, unidades,
          quantità, q tà,
          quantidade, qtd, ilość, množství, počet, mennyiség, cantitate, antal, antall, määrä, miktar,
          ποσότητα, количество, кол во, 数量]
      unit_price:
        type: amount
        term: BT-146
        captions: [unit price/cost, price, rate, einzelpreis, e preis, stückpreis, nettopreis, preis, prix unitaire, pu, p u ht,
          prix, prijs, stukprijs, prijs per stuk, precio, precio unitario, prezzo, prezzo unitario,
          preço, preço unitário, cena, egységár, preț unitar, pris, à pris, hinta, fiyat, τιμή, цена, 単価, 单价]
      amount:
        type: amount
        term: BT-131
        captions: [amount, total, line/net total/amount, total price, subtotal, betrag, gesamt, summe, gesamt preis/betrag,
          netto betrag/wert, wert, entgelt, montant, montant/total ht, bedrag, totaal, importe, importo, totale,
          taxable value/amount, net value, net, netto, valor, wartość, celkem, částka, érték, összeg, valoare, belopp, summa, beløb,
          beløp, yhteensä, tutar, αξία, сумма, стоимость, 金額, 金额]
    rules:
      # The price may be rounded, and the amount is.
      - abs(quantity * unit_price - amount) <= 0.005 * abs(amount) + 0.005
rules:
  - sum(items.amount) == net or sum(items.amount) == subtotal or sum(items.amount) == total
