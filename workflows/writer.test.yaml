# The recording is a real run on the embedded model. The scripts are written, and no model's words.
cases:
  states the facts of the brief:
    recording: recordings/writer.jsonl
    expect:
      output:
        text: {matches: ["(?i)9(:00)? ?p\\.?m", March]}
      max_tokens: 3000

  revises a draft with the critic's feedback:
    script:
      refine/round1/writer: [The library is open later.]
      refine/round1/critic:
        - output: {feedback: Say until when., approved: false}
      refine/round2/writer:
        - sees: [The library is open later., Say until when.]
          text: From 1 March, the library is open until 9 pm on weekdays.
      refine/round2/critic:
        - output: {feedback: It is clear., approved: true}
    expect:
      reason: null
      output: {text: {contains: 9 pm}, approved: true, rounds: 2}

  gives the last draft when the critic never approves:
    script:
      refine/writer: [The library is open later.]
      refine/critic:
        - output: {feedback: Say until when., approved: false}
    expect:
      reason: max_rounds
      output: {approved: false, rounds: 3}
