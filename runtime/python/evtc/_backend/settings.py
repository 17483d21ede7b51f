"""The back end's own entries in `torch.compile(options=...)`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PREFIX = "evtc."


@dataclasses.dataclass(frozen=True)
class Settings:
    report: str = ""
    everything: bool = False
    reductions: bool = True

    @classmethod
    def take_from(cls, options: Mapping[str, Any]) -> tuple["Settings", dict[str, Any]]:
        """And the options that are Inductor's."""
        own, others = {}, {}
        defaults = {PREFIX + name: value for name, value in dataclasses.asdict(cls()).items()}
        for key, value in options.items():
            if not key.startswith(PREFIX):
                others[key] = value
                continue
            if key not in defaults:
                raise ValueError(f"there is no option {key}; evtc has {', '.join(defaults)}")
            value, wanted = str(value) if isinstance(value, Path) else value, type(defaults[key])
            if not isinstance(value, wanted):
                raise TypeError(f"the option {key} must be a {wanted.__name__}, not {value!r}")
            own[key.removeprefix(PREFIX)] = value
        return cls(**own), others
