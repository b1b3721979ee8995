"""The models that a server may load. A client names one of these, and its text never becomes a path."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from exl_antislop.errors import AntislopError, shown
from exl_antislop.fields import Keywords, suggestion

_DEEPEST_FOLDER = 3  # LM Studio keeps publisher/model/file.gguf
# A vision projector is no model, and a split model is loaded through its first part.
_NOT_LOADABLE = re.compile(r"mmproj|-(?!00001)\d{5}-of-\d{5}\.gguf$")


@dataclass(frozen=True)
class ModelSpec:
    """A model as the operator set it up."""

    name: str | None  # None leaves it to the model
    load_options: Keywords = field(default_factory=dict)  # for `Engine.load`, with `model`
    defaults: Keywords = field(default_factory=dict)  # settings for requests that do not give their own
    forced: Keywords = field(default_factory=dict)  # settings that replace a request's


class Catalog:
    """The models in a folder, which is read anew each time, and those that the operator has set up by name."""

    def __init__(self, folder: Path | None, common: ModelSpec, named: Mapping[str, ModelSpec]) -> None:
        """`common` is the setup of any model in the folder that has none of its own."""
        self._folder = folder
        self._common = common
        self._named = dict(named)

    @property
    def has_choice(self) -> bool:
        """Whether there may be more than one model."""
        return self._folder is not None or len(self._named) > 1

    def add(self, name: str, spec: ModelSpec) -> None:
        """Make one more model loadable."""
        self._named[name] = spec

    def specs(self) -> dict[str, ModelSpec]:
        """Every model, by name. This reads the disk."""
        common = self._common
        found = {
            name: ModelSpec(name, common.load_options | {"model": path}, common.defaults, common.forced)
            for name, path in models_in(self._folder).items()
        }
        return dict(sorted((found | self._named).items()))

    def find(self, name: str) -> ModelSpec:
        """One model, or an error that suggests a name."""
        specs = self.specs()
        if name not in specs:
            raise AntislopError(f"there is no model {shown(name)} here{suggestion(name, specs)}", "not_found")
        return specs[name]


def models_in(folder: Path | None) -> dict[str, Path]:
    """The model folders and GGUF files under a folder, named by their paths within it."""
    if folder is None:
        return {}
    return {path.relative_to(folder).as_posix(): path for path in _walk(folder, _DEEPEST_FOLDER)}


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):  # such as lost+found, which must not hide its neighbours
        for path in folder.iterdir():
            if not path.name.startswith("."):
                yield from _models_at(path, depth)


def _models_at(path: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        if path.is_file():
            if path.suffix.lower() == ".gguf" and not _NOT_LOADABLE.search(path.name):
                yield path
        elif (path / "config.json").is_file():
            yield path
        elif depth > 1:
            yield from _walk(path, depth - 1)
