"""Runs a plan. `launch` is the way in; all that is not deterministic passes `gate`."""
