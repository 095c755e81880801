"""The `tfadvmeta` command, which lists the six jobs and runs one."""

import importlib
import sys
from collections.abc import Sequence

from tfadvmeta import __version__

JOBS = ("predict", "evaluate", "export", "finetune", "train", "compare")


def main(arguments: Sequence[str] | None = None) -> int:
    job, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if job in JOBS:
        return importlib.import_module(f"tfadvmeta.{job}").main(rest)
    if job == "--version":
        print(f"tfadvmeta {__version__}")
    elif job in ("-h", "--help", "--helpfull", "help"):
        print("Adversarially robust few-shot image classification.\n\ntfadvmeta JOB [flags]\n")
        for name in JOBS:
            print(f"  {name:10}{str(importlib.import_module(f'tfadvmeta.{name}').__doc__).splitlines()[0]}")
        print("\n`tfadvmeta JOB --help` lists a job's flags.")
    else:
        print(f"error: no job is called {job!r}; choose from {', '.join(JOBS)}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
