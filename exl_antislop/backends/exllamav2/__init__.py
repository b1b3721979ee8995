"""EXL2, 4-bit GPTQ and plain weights on a CUDA GPU, through ExLlamaV2 0.3.2."""

from ...errors import LoadError, first_line
from ...models.inspection import ModelInfo, Quantisation
from ...models.options import LoadOptions
from ...runtime.checkpoint import Checkpoint
from ...runtime.gpus import gpu_count
from ..base import Backend
from ..loader import LORA_AND_ROPE, BackendLoader

# Plain weights of other kinds go to transformers, unless the options ask for this backend.
_PLAIN_ARCHITECTURES = {"LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM", "Qwen3ForCausalLM"}
_PACKED = (".q_weight", ".q_scale", ".qweight", ".scales")


class ExLlamaV2Loader(BackendLoader):
    """Says which models this backend runs, and loads them."""

    name = "exllamav2"
    formats = "a model folder of EXL2, 4-bit GPTQ or plain weights, in .safetensors files"
    options = frozenset({"cache_mode", "gpu_split", "reserve_vram"}) | LORA_AND_ROPE

    def reads(self, model: ModelInfo) -> bool:
        if model.format != "safetensors":
            return False
        return model.method in (None, "exl2") or model.quantisation == Quantisation("gptq", 4)

    def reason_to_skip(self, model: ModelInfo) -> str | None:
        if not gpu_count():
            return None
        from . import cuda

        if model.quantisation:
            packed = sum(tensor.nbytes for name, tensor in Checkpoint(model.path).items() if name.endswith(_PACKED))
            return "the weights do not fit the free VRAM" if packed > cuda.free_bytes() else None
        if model.architecture not in _PLAIN_ARCHITECTURES:
            return f"it takes plain {model.architecture} weights only when asked"
        if not cuda.has_prebuilt_kernels():
            return "it has no prebuilt kernels here"
        return None

    def problem(self, model: ModelInfo, options: LoadOptions) -> str | None:
        """Find out by doing all that comes before the weights are loaded."""
        if not gpu_count():
            return "it needs a CUDA GPU, and torch sees none"
        from . import cuda
        from .config import build_model

        try:
            cuda.check_gpus(options.gpu_split)
            build_model(model, options)
        except LoadError as error:
            return str(error)
        except Exception as error:  # ExLlamaV2 and transformers reject a config.json with errors of many types
            return f"its config.json is not understood ({first_line(error)})"
        return None

    def load(self, model: ModelInfo, options: LoadOptions) -> Backend:
        from .loading import load

        return load(model, options)
