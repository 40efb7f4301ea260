# The scripts are written, and no model's words. The tools are stubbed, so no server is started.
tools:
  repo__git_log: {returns: "Commit: 1a2b3c4\nMessage: Round totals to whole cents"}
  repo__git_show:
    - with: {revision: 1a2b3c4}
      returns: "-    return total\n+    return round(total, 2)"
    - fails: There is no such revision.

cases:
  reads the log, and then a commit:
    inputs: {question: What does the last commit change?}
    script:
      - sees: What does the last commit change?
        call: {repo__git_log: {max_count: 1}}
      - sees: Round totals to whole cents
        call: {repo__git_show: {revision: 1a2b3c4}}
      - sees: round(total, 2)
        text: Commit 1a2b3c4 rounds totals to whole cents.
    expect:
      called_in_order: [repo__git_log, repo__git_show]

  stops a model that keeps making the same call:
    script:
      - &again {call: {repo__git_show: {revision: fffffff}}}
      - *again
      - *again
      - *again
      - *again
    expect: {status: stopped, reason: max_repeats}
