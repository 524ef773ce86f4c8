advertiser: {type: text, question: "Who is the advertiser?"}
gross_total: {type: amount, question: ["What is the gross total?", "What is the total gross amount?"]}
start_date: date
end_date: date
