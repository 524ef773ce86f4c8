extends: receipt
fields:
  # These take their captions and terms from the fields of `invoice-items` that have the same names.
  items:
    fields: {description: text, quantity: amount, unit_price: amount, amount: amount}
rules:
  - sum(items.amount) == total or sum(items.amount) == subtotal
