"""The one way from the deterministic core to models, tools, people and files."""
