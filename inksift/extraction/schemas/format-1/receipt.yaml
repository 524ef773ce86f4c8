fields:
  company:
    type: text
    question: What is the name of the company that issued the receipt?
  date:
    type: date
    question: What is the date?
  total:
    type: amount
    question:
      - What is the grand total?
      - What is the total after rounding?
  address:
    type: text
    question: What is the full address of the company?
helpers:
  subtotal: amount
  tax: {type: amount, question: "What is the tax amount?"}
  cash: {type: amount, question: "What is the cash amount?"}
  change: amount
rules:
  - total == cash - change
  - total == subtotal + tax or total == subtotal
  - date <= today
