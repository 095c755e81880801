"""Declares the settings of `compare`."""

from pathlib import Path
from typing import Any

from tfadvmeta.common.settings import Settings, setting
from tfadvmeta.errors import UserError

_FORMAT_OF_SUFFIX = {".txt": "terminal", ".md": "markdown", ".csv": "csv", ".tex": "latex"}


class CompareConfig(Settings, frozen=True):
    results: tuple[str, ...] = setting(
        (), "Result files, or folders such as a sweep's. They need no flag's name.", path=True
    )
    format: str | None = setting(
        None,
        "The tables' format. By default, --output's ending picks it.",
        choices=[*_FORMAT_OF_SUFFIX.values()],
        main=True,
    )
    output: str | None = setting(None, "Write the tables to this file.", main=True, path=True)
    tables: str | None = setting(
        None,
        "The summary of all methods, the details with intervals and differences, or all. The default is all, or the "
        "summary for LaTeX from a folder.",
        choices=("summary", "details", "all"),
        main=True,
    )
    dataset: tuple[str, ...] = setting((), "Keep only the figures on these data sets.")
    shots: tuple[int, ...] = setting((), "Keep only the figures with these numbers of shots.")
    attack: tuple[str, ...] = setting((), "Keep only the figures under these attacks.")
    rename: tuple[str, ...] = setting((), "New names for methods and data sets, such as mine=Ours,photos=Birds.")
    papers: bool = setting(False, "Add the figures that the MDAT and MAVRL papers give for the data sets.", main=True)
    report: str | None = setting(None, "Write the HTML report of a single result to this file.", main=True, path=True)
    figure: str | None = setting(None, "Draw F-beta against beta into this .svg file.", main=True, path=True)

    def model_post_init(self, _: Any) -> None:
        if not self.results:
            raise UserError("name at least one result, as `evaluate --output=result.json` writes, or a sweep's folder")
        for item in self.rename:
            if not all(item.rpartition("=")):
                raise UserError(f"--rename={item}: write OLD=NEW")
        if self.figure and Path(self.figure).suffix.lower() != ".svg":
            raise UserError(f"--figure={self.figure}: the name must end in .svg")

    def table_format(self) -> str:
        return self.format or _FORMAT_OF_SUFFIX.get(Path(self.output or "").suffix.lower(), "terminal")

    def table_choice(self) -> str:
        from_folder = any(Path(place).expanduser().is_dir() for place in self.results)
        return self.tables or ("summary" if from_folder and self.table_format() == "latex" else "all")

    def new_names(self) -> dict[str, str]:
        return {old: new for old, _, new in (item.rpartition("=") for item in self.rename)}
