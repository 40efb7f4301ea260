# The recording is a real run on the embedded model. The scripts are written, and no model's words.
tools:
  lookup_building_code: real
  search_building_code: real

cases:
  # The small model finds the right sections, but passes the footings, which are too shallow.
  cites the right section for each claim of the sample report:
    inputs: &sample_report
      report: {file: data/structural_report.md}
    recording: recordings/compliance.jsonl
    expect:
      called: search_building_code
      output:
        findings: [section: "2.1", section: "5.1", section: "6.1"]
      max_tokens: 20000

  # No script and no recording: this one asks the model, under `flow test --live`.
  finds the shallow footings:
    inputs: *sample_report
    expect:
      output:
        findings:
          contains: {section: "5.1", verdict: violates}

  gives a finding that cites a section for each claim:
    inputs: *sample_report
    script:
      extract:
        - sees: 600 mm below finished ground level
          output:
            claims: [The floors carry a live load of 3.0 kPa., The footings are 600 mm deep.]
      check[0]/inspect:
        - call: {search_building_code: {query: floor live load}}
        - sees: at least 2.5 kPa
          output: {section: "2.1", reason: 3.0 kPa is over 2.5 kPa., verdict: complies}
      check[1]/inspect:
        - call: {search_building_code: {query: footing depth}}
        - call: {lookup_building_code: {section: "5.1"}}
        - sees: at least 900 mm
          output: {section: "5.1", reason: 600 mm is under 900 mm., verdict: violates}
    expect:
      output:
        findings:
          - {verdict: complies, section: "2.1", rule: {contains: 2.5 kPa}}
          - {verdict: violates, section: "5.1", rule: {contains: 900 mm}}
      max_turns: 6

  fails on a citation of no section:
    inputs: {report: The lift is rated for 600 kg.}
    script:
      extract:
        - output: {claims: [The lift is rated for 600 kg.]}
      check/inspect:
        - output: {section: "9.9", reason: Lifts are covered there., verdict: complies}
    expect:
      status: failed
      error: the code has no section 9.9
      steps: {check/inspect: completed, check/cite: failed}

  checks nothing in a report without claims:
    inputs: {report: The site visit is on Tuesday.}
    script:
      extract:
        - output: {claims: []}
    expect:
      output: {findings: []}
      steps: {check/inspect: not_reached}
