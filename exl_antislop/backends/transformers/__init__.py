"""Models built by transformers, on a CPU or a GPU: the fallback for what the native backend cannot run."""

from ...models.inspection import ModelInfo, Quantisation
from ...models.options import LoadOptions
from ..base import Backend
from ..loader import LORA_AND_ROPE, BackendLoader


class TransformersLoader(BackendLoader):
    """Says which models this backend runs, and loads them."""

    name = "transformers"
    formats = "a model folder"
    options = frozenset({"device", "dtype", "load_in_4bit", "load_in_8bit", "gpu_layers", "threads"}) | LORA_AND_ROPE

    def reads(self, model: ModelInfo) -> bool:
        return model.format != "gguf"

    def problem(self, model: ModelInfo, options: LoadOptions) -> str | None:
        if model.method in ("exl2", "exl3") and (flag := options.flag_for_plain_weights()):
            return f"{flag} does not apply to {model.method.upper()} weights, which stay packed"
        if options.gpu_layers is not None and not stays_packed(model, options):
            return "--gpu-layers does not apply to the transformers backend, unless quantised weights stay packed"
        return None

    def load(self, model: ModelInfo, options: LoadOptions) -> Backend:
        from .loading import load

        return load(model.path, model.name, options, packed=stays_packed(model, options))


def stays_packed(model: ModelInfo, options: LoadOptions) -> bool:
    """Whether the runtime's kernels run its linear layers. Other quantised models are left to transformers."""
    is_ours = model.method in ("exl2", "exl3") or model.quantisation == Quantisation("gptq", 4)
    return is_ours and not options.flag_for_plain_weights()
