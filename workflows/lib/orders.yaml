# The tools for a customer's orders. A workflow that uses them has the input `customer_id`.

# `with` pins the customer and hides the argument, so no message can reach another's orders.
x-own-orders: &own_orders
  with: {customer_id: "{{ inputs.customer_id }}"}

tools:
  list_orders: {<<: *own_orders, python: ../../tools/orders.py:list_orders, idempotent: true}
  get_order: {<<: *own_orders, python: ../../tools/orders.py:get_order, idempotent: true}
  refund_order:
    <<: *own_orders
    python: ../../tools/orders.py:refund_order
    approval: {when: "{{ args.amount > 20 }}"}
    # The function takes `idempotency_key`, so a second try after a crash pays nothing more.
    idempotent: true
