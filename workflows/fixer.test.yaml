# The scripts are written, and no model's words. The tools are stubbed, so no sandbox is needed.
cases:
  asks no model when the tests pass:
    inputs: {repo: .}
    tools:
      tests__shell: {returns: {exit_code: 0, output: 3 passed}}
    script: []
    expect: {output: 3 passed, max_turns: 0}

  gives up after four attempts:
    inputs: {repo: .}
    tools:
      tests__shell: {returns: {exit_code: 1, output: FAILED test_total}}
    script:
      repair/fix:
        - sees: FAILED test_total
          text: I found no cause.
    expect: {status: stopped, reason: max_rounds}
