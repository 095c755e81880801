"""The error that users see as one line, without a traceback."""


class UserError(ValueError):
    """Bad input. The message names the file or flag, and the cause."""
