"""The error that users see as one line, without a traceback."""


class UserError(ValueError):
    """Bad input. The message names the file or flag, and the cause."""


class MissingBenchmark(UserError):
    """A benchmark is not where it was looked for. The message says where to get it."""
