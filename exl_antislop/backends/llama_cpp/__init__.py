"""GGUF files, through llama.cpp."""

from ...models.inspection import ModelInfo
from ...models.options import LoadOptions
from ..base import Backend
from ..entry import LORA_AND_ROPE, BackendEntry


class Entry(BackendEntry):
    """The registry's view of this backend."""

    name = "llama_cpp"
    needs = "a GGUF file"
    options = frozenset({"gpu_layers", "threads"}) | LORA_AND_ROPE

    def reads(self, model: ModelInfo) -> bool:
        return model.format == "gguf"

    def load(self, model: ModelInfo, options: LoadOptions) -> Backend:
        from .loading import load

        return load(model.path, model.name, options)
