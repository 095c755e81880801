"""Runs `compare`, and writes the report of a result."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tfadvmeta.common.files import write_text
from tfadvmeta.common.outputs import check_outputs
from tfadvmeta.common.text import first_few, printable
from tfadvmeta.errors import UserError
from tfadvmeta.evaluation.result import DatasetResult, Result
from tfadvmeta.reports.compare.layout import format_comparison
from tfadvmeta.reports.compare.rows import Row, compare_results
from tfadvmeta.reports.config import CompareConfig
from tfadvmeta.reports.finding import find_results
from tfadvmeta.reports.loading import load_result

_FILTERS: dict[str, Callable[[DatasetResult], str | int]] = {
    "dataset": lambda dataset: dataset["name"],
    "shots": lambda dataset: dataset["protocol"]["sampling"]["shots"],
    "attack": lambda dataset: dataset["protocol"]["threat"]["attack"],
}


def run_comparison(config: CompareConfig) -> str:
    """Returns the tables. Writes the files that `output`, `report` and `figure` name."""
    paths, sources = zip(*find_results(config.results), strict=True)
    if config.report and len(paths) > 1:
        raise UserError(f"--report makes the page of one result, and {len(paths)} were given")
    results = [load_result(path) for path in paths]
    outputs = {"output": config.output, "report": config.report, "figure": config.figure}
    check_outputs(outputs, paths)
    for flag, name in outputs.items():
        # `--output *.json` would take the first result for the output.
        if name and name.lower().endswith(".json"):
            raise UserError(f"--{flag}={name}: compare writes no JSON, and could overwrite a result; name another file")
    rows = _renamed(compare_results(*_chosen(results, sources, config), config.papers), config.new_names())
    text = format_comparison(rows, config.table_format(), config.table_choice())
    if config.figure:
        from tfadvmeta.reports.html.pictures import f_beta_figure  # late, since nothing else need wait for matplotlib

        _write("figure", config.figure, f_beta_figure(rows))
    if config.output:
        _write("output", config.output, text)
    if config.report:
        write_report(results[0], config.report)
    return text


def _chosen(results: Sequence[Result], sources: Sequence[str], config: CompareConfig) -> tuple[list[Result], list[str]]:
    """Returns the results with only the data sets that --dataset, --shots and --attack keep, and their sources."""
    kept = [result["datasets"] for result in results]
    for flag, value_of in _FILTERS.items():
        if wanted := getattr(config, flag):
            present = [*dict.fromkeys(value_of(dataset) for datasets in kept for dataset in datasets)]
            if absent := [value for value in wanted if value not in present]:
                known = printable(first_few([*map(str, present)], 20))
                raise UserError(f"--{flag}={absent[0]}: no result has it; choose from {known}")
            kept = [[dataset for dataset in datasets if value_of(dataset) in wanted] for datasets in kept]
    places = [place for place, datasets in enumerate(kept) if datasets]
    return [results[place] | {"datasets": kept[place]} for place in places], [sources[place] for place in places]


def _renamed(rows: Sequence[Row], names: Mapping[str, str]) -> list[Row]:
    """Gives the measured methods and the data sets the names that --rename chooses."""
    methods = list(dict.fromkeys(row.model for row in rows if not row.published))
    datasets = list(dict.fromkeys(row.dataset for row in rows if row.dataset is not None))
    if unknown := sorted(names.keys() - {*methods, *datasets}):
        known = printable(first_few(methods + datasets, 20))
        raise UserError(f"--rename: no method or data set is called {unknown[0]!r}; choose from {known}")
    if any(len({names.get(name, name) for name in kind}) < len(kind) for kind in (methods, datasets)):
        raise UserError("--rename would give two methods, or two data sets, the same name")
    return [
        dataclasses.replace(
            row,
            model=row.model if row.published else names.get(row.model, row.model),
            dataset=row.dataset and names.get(row.dataset, row.dataset),
            baseline=row.baseline and names.get(row.baseline, row.baseline),
        )
        for row in rows
    ]


def write_report(result: Result, file: str) -> None:
    from tfadvmeta.reports.html.page import render_page  # late, since nothing else need wait for matplotlib

    _write("report", file, render_page(result))


def _write(flag: str, name: str, text: str) -> None:
    try:
        write_text(Path(name).expanduser().resolve(), text)
    except OSError as error:
        raise UserError(f"--{flag}={name}: cannot be written ({error.strerror})") from None
