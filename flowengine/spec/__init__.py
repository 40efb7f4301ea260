"""YAML to typed models that know their positions, and the faults found on the way."""
