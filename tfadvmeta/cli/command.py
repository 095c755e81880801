"""Runs a job from the command line: one flag for each field of its settings, and errors as one line."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from tfadvmeta import runtime
from tfadvmeta.cli.help import help_text, takes_plugins
from tfadvmeta.common import flagfiles
from tfadvmeta.common.console import os_errors_as_user_errors, set_up_output
from tfadvmeta.common.outputs import check_outputs
from tfadvmeta.common.settings import Settings, unknown_setting
from tfadvmeta.errors import UserError
from tfadvmeta.plugin_files import loaded, read_plugins

S = TypeVar("S", bound=Settings)


def parse(kind: type[S], arguments: Sequence[str], positional: str | None = None) -> S:
    """Returns the settings that the arguments give. Those that are not flags go to the field `positional`."""
    return kind(**read_flags(kind, arguments, positional))


def read_flags(kind: type[Settings], arguments: Sequence[str], positional: str | None = None) -> dict[str, Any]:
    """Returns the flags that are given, with their values still unchecked."""
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for name, field in kind.model_fields.items():
        define = flags.DEFINE_boolean if isinstance(field.default, bool) else flags.DEFINE_string
        define(name, None, field.description, flag_values=values)
    read: list[Path] = []
    try:
        rest = values(["tfadvmeta", *flagfiles.expand(arguments, read=read)])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown_setting(error.flagname, {*values, "preset", "flagfile", "plugin"} - {error.flagname}) from None
    except flags.Error as error:
        raise UserError(str(error)) from None
    given = {name: values[name].value for name in values if values[name].present}
    if rest and positional is None:
        raise UserError(f"unexpected argument {rest[0]!r}; flags are written --name=value")
    if rest and positional:
        given[positional] = rest
    files = {name: given[name] for name in ("output", "report", "figure") if os.path.isfile(given.get(name) or "")}  # noqa: PTH113
    check_outputs(files if read else {}, read)  # the jobs check their other inputs
    return given


def run(
    kind: type[S],
    job: Callable[[Any], Any],
    usage: str,
    arguments: Sequence[str] | None,
    positional: str | None = None,
    appendix: Callable[[bool], str] = lambda full: "",
    read: Callable[[Sequence[str]], Any] | None = None,
) -> int:
    """Returns the exit status. `appendix` gives the end of the help. `read` stands in for `parse`."""
    arguments = sys.argv[1:] if arguments is None else arguments
    set_up_output()
    try:
        with os_errors_as_user_errors(), runtime.as_a_command():
            if {"-h", "--help", "--helpfull"} & set(arguments):
                full = "--helpfull" in arguments
                print(help_text(kind, usage, full) + appendix(full))
            else:
                plugins, rest = flagfiles.separated(arguments, ["--plugin"] * takes_plugins(kind))
                with loaded(read_plugins(place for _, place in plugins)):
                    job(read(rest) if read else parse(kind, rest, positional))
            sys.stdout.flush()
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail again
        return 141  # as shells report SIGPIPE
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0
