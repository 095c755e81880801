"""The settings of `compare`."""

import dataclasses
from pathlib import Path

from tfadvmeta.errors import UserError
from tfadvmeta.settings import Settings, setting

_FORMAT_OF_SUFFIX = {".txt": "terminal", ".md": "markdown", ".csv": "csv", ".tex": "latex"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareConfig(Settings):
    results: tuple[str, ...] = setting((), "Files written by `evaluate --output`; usually given without this flag.")
    format: str | None = setting(
        None, "Default: by the ending of --output, or else terminal.", choices=[*_FORMAT_OF_SUFFIX.values()], main=True
    )
    output: str | None = setting(None, "Write the tables to this file.", main=True)
    papers: bool = setting(False, "Add the figures that the MDAT and MAVRL papers give for the data sets.", main=True)
    report: str | None = setting(None, "Write the HTML report of a single result to this file.", main=True)
    figure: str | None = setting(None, "Draw each result's F-beta against beta into this .svg file.", main=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.results:
            raise UserError("name at least one result file, as written by `evaluate --output=result.json`")
        if self.report and len(self.results) > 1:
            raise UserError(f"--report makes the page of one result, and {len(self.results)} were given")
        if self.figure and Path(self.figure).suffix.lower() != ".svg":
            raise UserError(f"--figure={self.figure}: the name must end in .svg")

    def table_format(self) -> str:
        return self.format or _FORMAT_OF_SUFFIX.get(Path(self.output or "").suffix.lower(), "terminal")
