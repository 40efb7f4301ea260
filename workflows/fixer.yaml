# flow run workflows/fixer.yaml -i repo=../shop -i venv=../shop/.venv
description: Runs a repository's tests, and lets an agent fix the code until they pass.
import: lib/models.yaml
model: standard
inputs:
  repo: {type: string}
  tests: {type: string, default: python3 -m pytest -q}
  venv: {type: string, default: "", description: A virtualenv that the tests need.}
tools:
  repo:
    workspace: &folder {path: "{{ inputs.repo }}", write: true, shell: true, mounts: ["{{ inputs.venv }}"]}
    timeout: 10m
  # A resume may run the tests again, but none of the agent's edits or commands.
  tests: {workspace: {<<: *folder, only: [shell]}, timeout: 10m, idempotent: true}
stop: {cost_budget: 5.00}
steps:
  repair:
    repeat: {until: "{{ steps.test.output.exit_code == 0 }}", max: 5}
    steps:
      test: {call: tests__shell, with: {command: "{{ inputs.tests }}"}}
      fix:
        when: "{{ steps.test.output.exit_code != 0 and round < 5 }}"
        system: Fix the cause of the failure with a small change. Never weaken or skip a test.
        prompt: "`{{ inputs.tests }}` fails:\n\n{{ steps.test.output.output[-20000:] }}"
        tools: [repo]
        stop: {max_turns: 60, on_limit: wrap_up}
    result: "{{ steps.test.output.output }}"
