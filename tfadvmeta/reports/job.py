"""Runs `compare`, and writes the report of a result."""

from pathlib import Path

from tfadvmeta.common.files import public_name, write_text
from tfadvmeta.common.outputs import check_outputs
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.result import Result
from tfadvmeta.reports.compare.layout import format_comparison
from tfadvmeta.reports.compare.rows import compare_results
from tfadvmeta.reports.config import CompareConfig
from tfadvmeta.reports.loading import load_result


def run_comparison(config: CompareConfig) -> str:
    """Returns the tables. Writes the files that `output`, `report` and `figure` name."""
    paths = [Path(name).expanduser() for name in config.results]
    results = [load_result(path) for path in paths]
    outputs = {"output": config.output, "report": config.report, "figure": config.figure}
    check_outputs(outputs, paths)
    for flag, name in outputs.items():
        # `--output *.json` would take the first result for the output.
        if name and name.lower().endswith(".json"):
            raise UserError(f"--{flag}={name}: compare writes no JSON, and could overwrite a result; name another file")
    names = [public_name(name) for name in config.results]
    text = format_comparison(compare_results(results, names, config.papers), config.table_format())
    if config.figure:
        from tfadvmeta.reports.html.pictures import f_beta_figure  # late, since nothing else need wait for matplotlib

        _write("figure", config.figure, f_beta_figure(results, names))
    if config.output:
        _write("output", config.output, text)
    if config.report:
        write_report(results[0], config.report)
    return text


def write_report(result: Result, file: str) -> None:
    from tfadvmeta.reports.html.page import render_page  # late, since nothing else need wait for matplotlib

    _write("report", file, render_page(result))


def _write(flag: str, name: str, text: str) -> None:
    try:
        write_text(Path(name).expanduser().resolve(), text)
    except OSError as error:
        raise UserError(f"--{flag}={name}: cannot be written ({error.strerror})") from None
