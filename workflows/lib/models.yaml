# The models of the examples. Replace one for a run with: --model standard=local
models:
  standard: [claude-sonnet-4-6, claude-haiku-4-5]
