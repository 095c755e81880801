"""Sets results of `evaluate` side by side, with the seeds of a method in one row, and paired differences.

tfadvmeta compare SWEEP [--output=table.tex]
tfadvmeta compare baseline.json other.json... [--papers] [--output=tables.md]
tfadvmeta compare result.json --report=report.html
"""

import sys
from collections.abc import Sequence

from tfadvmeta.cli import command
from tfadvmeta.reports.config import CompareConfig


def _compare(config: CompareConfig) -> None:
    from tfadvmeta.reports.job import run_comparison  # late, so that help and flag errors do not wait for SciPy

    tables = run_comparison(config)
    if not config.output:
        print(tables, end="")
    for written in filter(None, [config.output, config.report]):
        print(f"Wrote {written}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(CompareConfig, _compare, __doc__, arguments, positional="results")


if __name__ == "__main__":
    sys.exit(main())
