"""Models built by transformers, on a CPU or a GPU."""

from ...models.inspection import ModelInfo
from ...models.options import LoadOptions
from ..base import Backend
from ..entry import BackendEntry


class Entry(BackendEntry):
    """The registry's view of this backend."""

    name = "transformers"
    needs = "a model folder"
    options = frozenset({"device", "dtype", "load_in_4bit", "load_in_8bit", "threads"})

    def reads(self, model: ModelInfo) -> bool:
        return model.format != "gguf" and model.method != "exl3"

    def load(self, model: ModelInfo, options: LoadOptions) -> Backend:
        from .loading import load

        return load(model.path, model.name, options)
