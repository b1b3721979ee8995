"""GGUF files, through llama.cpp."""

from ...models.inspection import ModelInfo
from ...models.options import LoadOptions
from ..base import Backend
from ..loader import LORA_AND_ROPE, BackendLoader


class LlamaCppLoader(BackendLoader):
    """Says which models this backend runs, and loads them."""

    name = "llama_cpp"
    formats = "a GGUF file"
    options = frozenset({"gpu_layers", "threads"}) | LORA_AND_ROPE

    def reads(self, model: ModelInfo) -> bool:
        return model.format == "gguf"

    def load(self, model: ModelInfo, options: LoadOptions) -> Backend:
        from .loading import load

        return load(model.path, model.name, options)
