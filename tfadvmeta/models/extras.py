"""Imports the libraries that come with an extra, which a user may not have installed."""

import importlib
from typing import Any

from tfadvmeta.errors import UserError


def from_extra(module: str, extra: str, purpose: str) -> Any:
    """Returns the module. `purpose` begins the error's sentence."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(f"{purpose} needs {error.name}: pip install 'tfadvmeta[{extra}]'") from None
