"""Errors whose message is written for the user, and is shown without a traceback."""


class Invalid(ValueError):
    """A bad file, input or usage, found before anything ran."""


class TraceError(Exception):
    """The trace cannot be written, so the run must not go on."""


class OutcomeUnknown(Exception):
    """Raised by a Python tool that cannot tell whether its effect happened.

    The call is then in doubt: `retry` and a resume repeat it only if the tool is `idempotent`.
    """
