# flow run workflows/compliance.yaml -i report=@workflows/data/structural_report.md
description: Checks each claim of a structural report against an invented sample building code.
import: lib/models.yaml
model: standard
inputs:
  report: {type: string, description: The text of the report.}
tools:
  lookup_building_code: {python: ../tools/building_code.py:lookup_building_code, idempotent: true}
  search_building_code: {python: ../tools/building_code.py:search_building_code, idempotent: true}
stop: {token_budget: 200000, cost_budget: 1.50, timeout: 20m}
steps:
  extract:
    prompt: |
      List the structural claims of this report, each as one whole sentence with its number.

      {{ inputs.report }}
    max_tokens: 2000
    output:
      type: object
      properties:
        claims: {type: array, items: {type: string}, maxItems: 20}
      required: [claims]

  # The claims are checked side by side, each in a conversation of its own.
  check:
    for_each: "{{ steps.extract.output.claims }}"
    as: claim
    steps:
      inspect:
        system: {file: prompts/inspector.md}
        prompt: "Check this claim: {{ claim }}"
        tools: [search_building_code, lookup_building_code]
        max_tokens: 500
        stop: {max_turns: 6}
        output:
          type: object
          properties:
            section: {type: string, description: "The section's number, such as 2.1."}
            reason: {type: string}
            verdict: {enum: [complies, violates, unclear]}
          required: [section, reason, verdict]
      # The rule's words come from the code, so a citation of no section fails the run.
      cite:
        call: lookup_building_code
        with: {section: "{{ steps.inspect.output.section }}"}
    result:
      claim: "{{ claim }}"
      verdict: "{{ steps.inspect.output.verdict }}"
      reason: "{{ steps.inspect.output.reason }}"
      section: "{{ steps.cite.output.section }}"
      rule: "{{ steps.cite.output.text }}"
result:
  findings: "{{ steps.check.output }}"
