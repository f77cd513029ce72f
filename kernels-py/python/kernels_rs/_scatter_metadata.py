"""Package metadata for a distribution that is not installed."""

import re
from collections.abc import Iterator
from importlib.metadata import Distribution, DistributionFinder
from pathlib import Path
from typing import Any


class _VirtualDistribution(Distribution):
    def __init__(self, name: str, version: str) -> None:
        self._contents = {
            "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            "top_level.txt": f"{name}\n",
            "RECORD": "",
        }

    def read_text(self, filename: str) -> str | None:
        return self._contents.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(__file__).parent / path


class VersionFinder(DistributionFinder):
    """An entry of `sys.meta_path` that reports one distribution, and finds no module."""

    def __init__(self, name: str, version: str) -> None:
        self._name, self._distribution = name, _VirtualDistribution(name, version)

    def find_spec(self, *arguments: Any, **options: Any) -> None:
        return None

    def find_distributions(
        self, context: DistributionFinder.Context | None = None
    ) -> Iterator[Distribution]:
        name = None if context is None else context.name
        if name is None or re.sub(r"[-_.]+", "_", name).lower() == self._name:
            yield self._distribution
