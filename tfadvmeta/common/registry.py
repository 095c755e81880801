"""Tables of terms, methods, heads and encoders that users may extend, and which plugin added each entry."""

import collections
import hashlib
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tfadvmeta.errors import UserError

T = TypeVar("T")


class Plugin(NamedTuple):
    path: str  # absolute
    source: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source.encode()).hexdigest()[:16]


LOADED: list[Plugin] = []
LOADING: list[Plugin] = []  # the one whose file is being executed, if any
REGISTRIES: list["Registry[Any]"] = []


class Registry(collections.UserDict[str, T]):
    """A plugin may only add to it. `reserved` names are taken, although they are not its own."""

    def __init__(self, kind: str, built_in: Mapping[str, T], reserved: Collection[str] = ()) -> None:
        self.kind, self.data, self._built_in, self._reserved = kind, dict(built_in), dict(built_in), reserved
        self._plugins: dict[str, tuple[Plugin, T]] = {}
        REGISTRIES.append(self)

    def __setitem__(self, name: str, value: T) -> None:
        if LOADING:
            if not re.fullmatch(r"[A-Za-z]\w{0,59}", str(name), re.ASCII):
                raise UserError(f"{name!r} cannot name a {self.kind}; use letters, digits and underscores")
            if name in self or name in self._reserved:
                owner = f"registered by {Path(other.path).name}" if (other := self.plugin_of(name)) else "taken"
                raise UserError(f"the {self.kind} name {name!r} is already {owner}; choose another")
            self._plugins[name] = LOADING[-1], value
        self.data[name] = value

    def __or__(self, other: Any) -> Any:
        return self.data | other

    def __ior__(self, other: Any) -> Any:  # type: ignore[override]
        self.update(other)
        return self

    def is_users(self, name: str) -> bool:
        return name in self and (name not in self._built_in or self[name] is not self._built_in[name])

    def plugin_of(self, name: str) -> Plugin | None:
        plugin, value = self._plugins.get(name, (None, None))
        return plugin if name in self and self[name] is value else None

    def forget(self, plugin: Plugin) -> None:
        for name in [name for name in self if self.plugin_of(name) is plugin]:
            del self.data[name], self._plugins[name]

    def origins(self, *names: str | None) -> dict[str, dict[str, str | None]]:
        """Returns the file and digest of each name that a user added. Both are None unless a plugin did."""
        added = {name: self.plugin_of(name) for name in names if name and self.is_users(name)}
        return {
            f"{self.kind} {name}": {"file": Path(plugin.path).name, "digest": plugin.digest}
            if plugin
            else {"file": None, "digest": None}
            for name, plugin in added.items()
        }


def digests(origins: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """Returns what identifies the code in `Registry.origins`. A plugin's file may be moved or renamed."""
    return {name: origin["digest"] for name, origin in sorted(origins.items()) if origin["digest"]}
