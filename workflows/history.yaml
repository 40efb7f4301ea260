# Needs flowengine's extra `mcp`, and the server on PATH: uv tool install mcp-server-git
description: Answers a question about a git repository, through the public server mcp-server-git.
import: lib/models.yaml
model: standard
inputs:
  question: {type: string, default: What do the last three commits change?}
  repository: {type: string, default: .}
system: You answer questions about a git repository. Look before you answer, and cite commits.
prompt: "{{ inputs.question }}"
tools:
  repo:
    mcp:
      command: [mcp-server-git, --repository, "{{ inputs.repository }}"]
    # The server can also commit and reset. The model gets only the tools that read.
    only: [git_log, git_show, git_status]
    with: {repo_path: "{{ inputs.repository }}"}
    idempotent: true
    max_result: 20000
stop:
  max_turns: 8
  cost_budget: 0.50
