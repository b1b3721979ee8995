"""This project's own runtime: EXL2, EXL3, 4-bit GPTQ and plain weights, of the families that it knows."""

import importlib.util

from ...models.inspection import ModelInfo, Quantisation
from ...models.options import LoadOptions
from ...runtime.checkpoint import Checkpoint
from ...runtime.errors import Unsupported
from ...runtime.gpus import gpu_count
from ..base import Backend
from ..loader import LORA_AND_ROPE, BackendLoader


class NativeLoader(BackendLoader):
    """Says which models this backend runs, and loads them."""

    name = "native"
    formats = "a model folder of EXL2, EXL3, 4-bit GPTQ or plain weights, in .safetensors files"
    options = frozenset({"device", "gpu_layers", "threads", "cache_mode"}) | LORA_AND_ROPE

    def reads(self, model: ModelInfo) -> bool:
        if model.format != "safetensors":
            return False
        return model.method in (None, "exl2", "exl3") or model.quantisation == Quantisation("gptq", 4)

    def reason_to_skip(self, model: ModelInfo) -> str | None:
        if model.method is None and gpu_count() and not importlib.util.find_spec("triton"):
            return "it needs Triton to use a GPU"
        return None

    def problem(self, model: ModelInfo, options: LoadOptions) -> str | None:
        from ...runtime.families import read_spec

        if options.cache_mode not in (None, "fp16", "q8"):
            return f"its cache is fp16 or q8, and not {options.cache_mode}"
        if flag := options.flag_for_plain_weights():
            return f"{flag} does not apply to it"
        if model.method is None and any(tensor.dtype == "F64" for tensor in Checkpoint(model.path).values()):
            return "it does not read float64 weights"
        try:
            read_spec(model.config)
        except Unsupported as error:
            return str(error)
        return None

    def load(self, model: ModelInfo, options: LoadOptions) -> Backend:
        from .loading import load

        return load(model, options)
