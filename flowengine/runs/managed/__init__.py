"""`--managed`: the ordinary agent loop, with a session of Claude Managed Agents as its model."""
