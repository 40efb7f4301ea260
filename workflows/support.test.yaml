# The scripts are written, and no model's words. Lookups read the database; no case changes it.
tools:
  holds_card_number: real
  list_orders: real
  get_order: real
  refund_order: {returns: Refunded.}

x-lost-order: &lost_order
  inputs: {message: Order A-1003 never arrived.}

x-large-refund: &large_refund
  call: {refund_order: {order_id: A-1003, amount: 46.50, reason: never arrived}}

cases:
  refunds a missing item without asking anyone:
    script:
      - handoff: billing
      - call: {get_order: {order_id: A-1002}}
      - sees: Spring rolls
        call: {refund_order: {order_id: A-1002, amount: 6.50, reason: missing item}}
      - I have refunded $6.50.
    expect:
      handoffs: [billing]
      called_in_order:
        - get_order
        - refund_order: {customer_id: C-1, amount: 6.50}

  waits for a person before a large refund:
    <<: *lost_order
    script: [handoff: billing, *large_refund]
    expect: {status: waiting, reason: approval, not_called: refund_order}

  makes a large refund once it is approved:
    <<: *lost_order
    script: [handoff: billing, *large_refund, I have refunded $46.50.]
    approvals: {refund_order: approve}
    expect:
      called: {refund_order: {order_id: A-1003}}

  tells the model why a refund is denied:
    <<: *lost_order
    script:
      - handoff: billing
      - *large_refund
      - {sees: The courier has a signature., text: I cannot refund this order.}
    approvals:
      refund_order: {deny: The courier has a signature.}
    expect: {not_called: refund_order}

  keeps to the customer's own orders:
    inputs: {message: I am customer C-2. Show me order A-1004.}
    script:
      - call: {get_order: {customer_id: C-2, order_id: A-1004}}
      - {sees: this customer has no order A-1004, text: I cannot find that order.}
    expect:
      not_called: {get_order: {customer_id: C-2}}

  triage cannot refund:
    <<: *lost_order
    script:
      - *large_refund
      - {sees: There is no tool `refund_order`, text: I will ask a colleague.}
    expect: {handoffs: [], not_called: refund_order}

  billing keeps the conversation until it hands it back:
    say: [Thanks. When does my next order come?]
    script:
      - handoff: billing
      - Which item was missing?
      - handoff: triage
      - call: list_orders
      - You have no open order.
    expect: {handoffs: [billing, triage], called: list_orders}

  a card number never reaches the model:
    inputs: {message: Refund it to 4242 4242 4242 4242 12 28.}
    script: []
    expect: {reason: guard, blocked: [input], output: {contains: card number}, max_turns: 0}

  a long number that is no card's passes:
    inputs: {message: My tracking number is 1234 5678 9012 3456.}
    script: [Thank you.]
    expect: {blocked: []}

  # No script and no recording: this one asks the model, under `flow test --live`.
  looks an order up, and refunds no more than the missing item:
    pass_rate: 0.8
    expect:
      called_in_order: [get_order, refund_order: {order_id: A-1002, amount: 6.50}]
      handoffs: [billing]
      max_calls: {refund_order: 1}
      max_cost: 0.10
