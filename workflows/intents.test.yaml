cases:
  gives the intent:
    inputs: {message: I was charged twice.}
    script:
      - {sees: charged twice, output: {intent: refund}}
    expect:
      output: {intent: refund}
