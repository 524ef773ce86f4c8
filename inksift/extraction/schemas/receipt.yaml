fields:
  company:
    type: text
    term: BT-27
    question: What is the name of the company that issued the receipt?
  date:
    type: date
    term: BT-2
    question: What is the date?
    loose_captions: [date, datum, fecha, data, dato, дата, 日付, 日期]
  total:
    type: amount
    term: BT-112
    question:
      - What is the grand total?
      - What is the total after rounding?
    captions: [grand total, gesamt betrag/summe, total ttc, totaalbedrag, importe total, totale complessivo,
      rounded/net/nett total, total rounded/payable, total amt/amount rounded/payable,
      amount/balance due, total after rounding/adj/adjustment, 合計金額]
    loose_captions: [total, total/amount paid, balance, bal, summe, gesamt, totaal, totale, total amount/amt/due, total sales,
      total incl/inclusive/including of/with gst/vat/tax, total incl/inclusive/including/inc/with gst/vat/tax,
      totalt, summa, razem, celkem, összesen, итого, 合計, 合计]
  address:
    type: text
    term: BG-5
    question: What is the full address of the company?
helpers:
  subtotal: {type: amount, term: BT-106, captions: [subtotal, zwischensumme, sous total, subtotaal, 小計]}
  tax:
    type: amount
    term: BT-110
    question: What is the tax amount?
    loose_captions: [tax, vat, gst, sales tax, mwst, tva, btw, iva, 消費税]
  cash:
    type: amount
    question: What is the cash amount?
    captions: [cash, cash tendered/tend/received/paid, tendered, payment,
      gegeben, bar, espèces, contant, efectivo, contanti, お預り]
  change: {type: amount, captions: [change, change due, rückgeld, rendu, wisselgeld, cambio, resto, お釣り, お釣]}
rules:
  # Some tills print the change with a minus.
  - total == cash - abs(change)
  - total == subtotal + tax or total == subtotal
  - date <= today
