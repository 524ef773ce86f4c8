extends: invoice
fields:
  items:
    type: rows
    fields:
      description: text
      amount: {type: amount, question: "What is the price?"}
rules:
  - sum(items.amount) == total or sum(items.amount) == subtotal
