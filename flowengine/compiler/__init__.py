"""From a workflow file to a checked plan. `workflows.compile_plan` is the entry point."""
