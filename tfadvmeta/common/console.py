"""How a process of ours reports warnings and errors: as one line each."""

import contextlib
import io
import sys
import warnings
from collections.abc import Iterator

from tfadvmeta.errors import UserError


def set_up_output() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not end a run
    warnings.filterwarnings("ignore", module=r"PIL\.")  # what matters of an image is reported as an error
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"


@contextlib.contextmanager
def os_errors_as_user_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None
