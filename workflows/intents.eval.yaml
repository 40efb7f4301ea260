description: >-
  Is a smaller model, or a shorter prompt, as good? The messages are invented and model-labelled:
  a model wrote them and their labels.
data: data/intents.model-labelled.csv
scores:
  right: "{{ output.intent == row.label }}"
variants:
  today: {}
  small: {model: standard=claude-haiku-4-5}
  terse: {set: {system: Sort the customer's message by intent.}}
expect: {right: 0.8}
