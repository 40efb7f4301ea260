# flow run workflows/support.yaml -i message="Order A-1003 never arrived."
# flow chat workflows/support.yaml
# docs/support-desk.md puts it behind a web site.
description: Answers a food delivery customer, over a SQLite database of sample orders.
import: [lib/models.yaml, lib/orders.yaml]
model: standard
inputs:
  customer_id: {type: string, default: C-1, description: The customer who is signed in.}
  message: {type: string, default: The spring rolls were missing from order A-1002.}
prompt: "{{ inputs.message }}"
max_tokens: 1000

start: triage
agents:
  triage:
    description: Answers questions about orders and deliveries.
    system: {file: prompts/triage.md}
    tools: [list_orders, get_order]
    handoffs: [billing]
  billing:
    description: Refunds missing items and orders that never arrived.
    system: {file: prompts/billing.md}
    tools: [get_order, refund_order]
    handoffs: [triage]

guards:
  input:
    - call: holds_card_number
      block_when: "{{ verdict }}"
      reply: Please send that again without your card number. We never need it.

tools:
  holds_card_number: {python: ../tools/cards.py:holds_card_number, idempotent: true}

stop: {max_turns: 8, cost_budget: 0.50}
quotas:
  customer: {per: day, by: "{{ inputs.customer_id }}", cost_budget: 2}
