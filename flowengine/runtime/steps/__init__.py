"""The scheduler, and the kinds of step."""
