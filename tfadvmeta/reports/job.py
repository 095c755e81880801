"""Results in, files out: the whole of `compare`, and the writing of a report."""

from pathlib import Path

from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.result import Result
from tfadvmeta.files import write_text
from tfadvmeta.reports.comparison import compare_results
from tfadvmeta.reports.config import CompareConfig
from tfadvmeta.reports.formats import FORMATS
from tfadvmeta.reports.loading import load_result


def run_comparison(config: CompareConfig) -> str:
    """Returns the tables. Writes `config.output` and `config.report`."""
    paths = [Path(name).expanduser() for name in config.results]
    results = [load_result(path) for path in paths]
    _require_safe_outputs(config, paths)
    rows = compare_results(results, config.results, config.papers)
    text = FORMATS[config.table_format()](rows)
    if config.figure:
        from tfadvmeta.reports.pictures import f_beta_figure  # late, since nothing else need wait for matplotlib

        _write("figure", config.figure, f_beta_figure(results, config.results))
    if config.output:
        _write("output", config.output, text)
    if config.report:
        write_report(results[0], config.report)
    return text


def write_report(result: Result, file: str) -> None:
    from tfadvmeta.reports.page import render_page  # late, since nothing else need wait for matplotlib

    _write("report", file, render_page(result))


def _require_safe_outputs(config: CompareConfig, inputs: list[Path]) -> None:
    given = {"output": config.output, "report": config.report, "figure": config.figure}
    paths = {flag: Path(value).expanduser() for flag, value in given.items() if value}
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise UserError(f"{' and '.join(f'--{flag}' for flag in paths)} name the same file; give each its own file")
    for flag, path in paths.items():
        if path.exists() and any(map(path.samefile, inputs)):
            raise UserError(f"--{flag}={path}: is one of the results being read; name another file")
        # `--output *.json` would take the first result for the output.
        if path.suffix.lower() == ".json":
            raise UserError(f"--{flag}={path}: compare writes no JSON, and could overwrite a result; name another file")
        if path.exists() and not path.is_file():
            raise UserError(f"--{flag}={path}: is a folder or a device; name a file")


def _write(flag: str, name: str, text: str) -> None:
    try:
        write_text(Path(name).expanduser().resolve(), text)
    except OSError as error:
        raise UserError(f"--{flag}={name}: cannot be written ({error.strerror})") from None
