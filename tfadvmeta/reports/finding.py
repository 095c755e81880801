"""Finds the result files among the files and folders that `compare` is given."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from tfadvmeta.common.files import public_name
from tfadvmeta.common.text import first_few, printable
from tfadvmeta.errors import UserError
from tfadvmeta.reports.compare.titles import METHOD_ORDER

_RUN_FOLDERS = (".", "*", "*/*", "*/*/*")  # a run, one method's runs, a sweep, or a folder of sweeps


def find_results(places: Sequence[str]) -> list[tuple[Path, str]]:
    """Returns each result file with the name of the place that gave it. A folder gives no file a second time."""
    found: list[tuple[Path, str]] = []
    for place in places:
        path = Path(place).expanduser()
        known = {file.resolve() for file, _ in found}
        files = [file for file in _in_folder(path) if file.resolve() not in known] if path.is_dir() else [path]
        found += [(file, public_name(place)) for file in files]
    return found


def _in_folder(folder: Path) -> list[Path]:
    loose = [file for file in folder.glob("*.json") if file.is_file() and b'"per_episode"' in file.read_bytes()]
    stored = [file for runs in _RUN_FOLDERS for file in folder.glob(f"{runs}/results/[!.]*.json")]
    files = sorted(loose + stored, key=lambda file: [*map(_rank, file.relative_to(folder).with_suffix("").parts)])
    if not files:
        raise UserError(f"{folder}: holds no results; `evaluate --model=SWEEP` writes those of a sweep's runs")
    evaluated = {file.parents[1] for file in files if file.parent.name == "results"}
    runs = {file.parent for runs in _RUN_FOLDERS for file in folder.glob(f"{runs}/run.json")}
    if missing := [printable(str(run)) for run in sorted(runs - evaluated) if run.name.startswith("seed_")]:
        warnings.warn(f"these runs have no results, and are left out: {first_few(missing)}", stacklevel=1)
    return files


def _rank(name: str) -> tuple[int, str]:
    """Puts the papers' methods in their usual order, so that the baseline is first, and then the rest by name."""
    method = name if name in METHOD_ORDER else name.partition("_")[0]
    return (*METHOD_ORDER, method).index(method), name
