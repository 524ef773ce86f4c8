fields:
  issuer:
    type: text
    question: What is the name of the company that issued the invoice?
  invoice_number: identifier
  date:
    type: date
    question: What is the invoice date?
  total:
    type: amount
    question:
      - What is the grand total?
      - What is the total amount of the invoice?
helpers:
  subtotal: amount
  tax: {type: amount, question: "What is the tax amount?"}
rules:
  - total == subtotal + tax or total == subtotal
  - date <= today
