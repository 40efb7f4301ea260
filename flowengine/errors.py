"""Errors whose message is written for the user, and is shown without a traceback."""


class Invalid(ValueError):
    """A bad file, input or usage, found before anything ran."""


class TraceError(Exception):
    """The trace cannot be written, so the run must not go on."""
