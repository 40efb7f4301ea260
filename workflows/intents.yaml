description: Sorts a message to a shop by what the customer wants.
import: lib/models.yaml
model: standard
inputs:
  message: {type: string, default: Where is my parcel?}
system: |
  Sort the customer's message to an online shop by what they want to happen next.
  tracking: to know where an order is, or when it comes.
  refund: money back, for an order or for a wrong charge.
  exchange: another item in place of one that they have.
  account: help with signing in, or with their details.
  other: anything else.
prompt: "{{ inputs.message }}"
max_tokens: 50
output:
  type: object
  properties:
    intent: {enum: [tracking, refund, exchange, account, other]}
  required: [intent]
