# Run it: flow test
# The model's replies are scripted here, so it needs no key.
tools:
  count_words: real
cases:
  counts the words with its tool:
    inputs: {text: one two three}
    script:
      - call: {count_words: {text: one two three}}
      - {sees: "3", text: There are 3 words.}
    expect:
      called: [count_words]
