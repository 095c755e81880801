"""Declares the settings of `compare`."""

from pathlib import Path
from typing import Any

from tfadvmeta.common.settings import Settings, setting
from tfadvmeta.errors import UserError

_FORMAT_OF_SUFFIX = {".txt": "terminal", ".md": "markdown", ".csv": "csv", ".tex": "latex"}


class CompareConfig(Settings, frozen=True):
    results: tuple[str, ...] = setting((), "The files that evaluate wrote. They need no flag's name.", path=True)
    format: str | None = setting(
        None,
        "The tables' format. By default, --output's ending picks it.",
        choices=[*_FORMAT_OF_SUFFIX.values()],
        main=True,
    )
    output: str | None = setting(None, "Write the tables to this file.", main=True, path=True)
    papers: bool = setting(False, "Add the figures that the MDAT and MAVRL papers give for the data sets.", main=True)
    report: str | None = setting(None, "Write the HTML report of a single result to this file.", main=True, path=True)
    figure: str | None = setting(None, "Draw F-beta against beta into this .svg file.", main=True, path=True)

    def model_post_init(self, _: Any) -> None:
        if not self.results:
            raise UserError("name at least one result file, as written by `evaluate --output=result.json`")
        if self.report and len(self.results) > 1:
            raise UserError(f"--report makes the page of one result, and {len(self.results)} were given")
        if self.figure and Path(self.figure).suffix.lower() != ".svg":
            raise UserError(f"--figure={self.figure}: the name must end in .svg")

    def table_format(self) -> str:
        return self.format or _FORMAT_OF_SUFFIX.get(Path(self.output or "").suffix.lower(), "terminal")
