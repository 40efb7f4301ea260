# Run it:   flow run workflow.yaml
# Check it: flow validate workflow.yaml
model: claude-sonnet-4-6
inputs:
  text: {type: string, default: The quick brown fox jumps over the lazy dog}
system: You answer questions about texts. Use your tools, and do not guess.
prompt: 'How many words are in this text? "{{ inputs.text }}"'
tools:
  count_words: {python: tools.py:count_words, idempotent: true}
stop:
  max_turns: 5
  token_budget: 20000
