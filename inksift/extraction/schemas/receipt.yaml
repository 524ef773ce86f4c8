fields:
  company:
    type: text
    term: BT-27
    question: What is the name of the company that issued the receipt?
  date:
    type: date
    term: BT-2
    question: What is the date?
    loose_captions: [date, datum, fecha, data]
  total:
    type: amount
    term: BT-112
    question:
      - What is the grand total?
      - What is the total after rounding?
    captions: [grand total, total paid, gesamt betrag/summe, total ttc, totaalbedrag, importe total, totale complessivo]
    loose_captions: [total, amount paid, summe, gesamt, totaal, totale]
  address:
    type: text
    term: BG-5
    question: What is the full address of the company?
helpers:
  subtotal: {type: amount, term: BT-106}
  tax: {type: amount, term: BT-110, question: "What is the tax amount?"}
  cash: {type: amount, question: "What is the cash amount?"}
  change: amount
rules:
  - total == cash - change
  - total == subtotal + tax or total == subtotal
  - date <= today
