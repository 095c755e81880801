"""The settings of an export."""

import dataclasses

from tfadvmeta.settings import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportConfig(Settings):
    model: str | None = setting(None, "A run folder.", main=True)
    output: str | None = setting(None, "The SavedModel's folder: new, empty, or an earlier export.", main=True)
