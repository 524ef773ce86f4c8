# For American television stations' invoices, orders and contracts.
fields:
  advertiser: {type: text, question: "Who is the advertiser?", captions: [advertiser]}
  invoice_number: optional identifier
  contract_number:
    {type: identifier, optional: true, captions: [contract number/no/#/revision], loose_captions: [contract]}
  order_number: {type: identifier, optional: true, captions: [order number/no/#/rev/revision], loose_captions: [order]}
  gross_total:
    type: amount
    question: ["What is the gross total?", "What is the total gross amount?"]
    captions: [gross total/amount/billing, total gross, grand/contract/order total]
    loose_captions: [total, totals]
  start_date:
    type: date
    captions: [flight, order flight, flight/schedule/contract dates, flight start, flight start date]
    loose_captions: [start date, period, invoice/billing period]
  end_date:
    type: date
    range_end: true
    captions: [flight, order flight, flight/schedule/contract dates, flight end, flight end date]
    loose_captions: [end date, period, invoice/billing period]
