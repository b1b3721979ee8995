"""Loads a model with transformers."""

import logging
from pathlib import Path

import torch
import transformers
from transformers import PreTrainedModel

from ...errors import LoadError, first_line, import_extra
from ...models.options import LoadOptions
from ...runtime.gpus import GpuUnusable, free_vram, release_vram
from ...runtime.lora import read_adapter
from ...runtime.memory_estimate import GPU_CHUNK_SIZE
from ...runtime.placement import place
from ...tokenizers.base import Tokenizer
from ...tokenizers.loading import load_tokenizer
from ..base import Backend, CacheShape
from .backend import TransformersBackend
from .device_map import CPU
from .lora import apply_adapter
from .memory_estimate import HYBRID_LAYERS, KV_CACHE_LAYERS, estimate_memory, trained_context
from .packed import load_packed
from .pretrained import read_pretrained
from .rope import scale_rope

_RECURRENT = {"linear_attention", "conv", "mamba"} | HYBRID_LAYERS
_WITHOUT_MEMORY = {"mlp", "moe"}

logger = logging.getLogger("exl_antislop")


def create_backend(model: PreTrainedModel, name: str, tokenizer: Tokenizer, shape: CacheShape) -> TransformersBackend:
    """A backend that leaves the model as it is. One whose past cannot be rewound is a LoadError."""
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    is_stateful = getattr(model, "_is_stateful", False)
    if kinds <= KV_CACHE_LAYERS and not is_stateful:
        return TransformersBackend(model, name, tokenizer, shape)
    refusal = f"{config.model_type} models keep a state that cannot be rewound in transformers"
    if not hasattr(transformers.cache_utils, "LinearAttentionLayer"):
        raise LoadError(f"{refusal} {transformers.__version__}. Upgrade it, or take a GGUF copy")
    if not kinds & _RECURRENT or kinds - KV_CACHE_LAYERS - _RECURRENT - _WITHOUT_MEMORY:
        raise LoadError(f"{refusal}, so bans cannot work. A GGUF copy may run")
    from .recurrent import RecurrentTransformersBackend

    return RecurrentTransformersBackend(model, name, tokenizer, shape)


def load(folder: Path, name: str, options: LoadOptions, packed: bool) -> Backend:
    """Load a folder. If `packed`, its linear layers run on the runtime's kernels."""
    if options.threads:
        torch.set_num_threads(options.threads)
    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention plans anew for each length, and so for each token
    transformers.logging.set_verbosity_error()
    if not options.progress:
        transformers.logging.disable_progress_bar()
    adapter = read_adapter(Path(options.lora), options.lora_scale) if options.lora else {}
    on_gpus = _load_packed_on_gpus(folder, options) if packed else None
    model = on_gpus or (load_packed(folder, options.progress) if packed else _load_with_transformers(folder, options))
    apply_adapter(model, adapter)
    if options.rope_scaling:
        scale_rope(model, options.rope_scaling)
    backend = _backend_for(model, folder, name, options, on_gpu=on_gpus is not None or model.device.type != "cpu")
    backend.reset()  # a trial forward pass, so that a model that cannot run is refused now
    return backend


def _load_packed_on_gpus(folder: Path, options: LoadOptions) -> PreTrainedModel | None:
    """None if all its layers must stay on the CPU."""
    free = free_vram(options.device, options.gpu_layers)
    if not free:
        return None
    placement = place(estimate_memory(folder, options), free, options.gpu_layers)
    if options.gpu_layers is None:
        placement.warn_if_partial()
    if not placement.gpus:
        return None
    logger.info("Its weights stay packed: %s", placement.describe())
    devices = [torch.device("cuda", index) for index, layers in placement.gpus.items() for _ in layers]
    try:
        model = load_packed(folder, options.progress, [CPU] * len(placement.on_cpu) + devices)
    except GpuUnusable as error:
        error.warn()
    else:
        # Torch takes now what the cache will grow into, so that whatever is loaded next cannot count on it.
        for index, layers in placement.gpus.items():
            torch.empty(placement.estimate.cache(layers), dtype=torch.uint8, device=torch.device("cuda", index))
        return model
    release_vram()
    return None


def _backend_for(model: PreTrainedModel, folder: Path, name: str, options: LoadOptions, on_gpu: bool) -> Backend:
    config = model.config.get_text_config()
    tokenizer = load_tokenizer(folder, config.vocab_size)
    context = options.context(trained_context(config))
    if (options.slots or 1) > 1:
        logger.warning("The slots take turns: the transformers backend does not batch them")
    if getattr(config, "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # the default one leaves the cap out
    trial = create_backend(model, name, tokenizer, CacheShape(context, chunk_size=1))
    spare_slots = options.spare_slots(trial.slot_bytes(), on_gpu)
    trial.unload()
    chunk_size = options.chunk_size or (GPU_CHUNK_SIZE if on_gpu else 256)
    return create_backend(model, name, tokenizer, CacheShape(context, chunk_size, options.active_slots, spare_slots))


def _load_with_transformers(folder: Path, options: LoadOptions) -> PreTrainedModel:
    device = options.device or ("auto" if torch.cuda.is_available() else "cpu")
    arguments: dict[str, object] = {"dtype": options.dtype or ("float32" if device == "cpu" else "auto")}
    if device != "cpu":
        _check_device(device)
        arguments["device_map"] = device
    if options.load_in_4bit or options.load_in_8bit:
        import_extra("bitsandbytes", "bitsandbytes")
        arguments["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=options.load_in_4bit, load_in_8bit=options.load_in_8bit
        )
    return read_pretrained(folder, arguments)


def _check_device(device: str) -> None:
    if device == "auto":
        return
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise LoadError(f"the device {device!r} cannot be used: {first_line(error)}") from None
