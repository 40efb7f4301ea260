# The scripts are written, and no model's words. Git is stubbed, so no branch is needed.
tools:
  changed_files: {returns: "app.py\nREADME.md\n"}
  diff:
    - with: {path: app.py}
      returns: "@@ -7 +7 @@\n-    return total / max(count, 1)\n+    return total / count\n"
    - returns: "@@ -1 +1 @@\n-# Ledger\n+# The ledger\n"

cases:
  passes a change that has only advice:
    inputs: {base: origin/release}
    script:
      reviews/review:
        - output: {findings: []}
      reviews[1]/review:
        - sees: [README.md, "+# The ledger"]
          output:
            findings: [{line: 1, severity: advice, message: The old title was shorter.}]
    expect:
      called:
        - diff: {base: origin/release, path: app.py}
        - diff: {base: origin/release, path: README.md}
      steps: {gate: skipped}
      output: {contains: ["README.md:1: advice", "Files reviewed: 2"]}

  fails on a blocking finding:
    script:
      reviews/review:
        - output: {findings: []}
      reviews[0]/review:
        - sees: "+    return total / count"
          output:
            findings: [{line: 7, severity: blocking, message: It divides by zero.}]
    expect:
      status: failed
      error: "app.py:7: blocking: It divides by zero."

  asks no model when nothing has changed:
    tools:
      changed_files: {returns: ""}
    script: []
    expect: {output: "Files reviewed: 0", max_turns: 0}
