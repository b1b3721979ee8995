"""Loads a model with transformers."""

import logging
from pathlib import Path

import torch
import transformers
from transformers import PreTrainedModel

from ...errors import LoadError, first_line, import_extra
from ...models.options import LoadOptions
from ...runtime.lora import read_adapter
from ...tokenizers.folder import load_tokenizer
from ..base import Backend, CacheShape
from .limits import trained_context
from .lora import apply_adapter
from .needs import CHUNK_ON_A_CARD
from .own_cache import own_cache_backend
from .packed import load_packed
from .placement import choose_placement
from .pretrained import read_pretrained
from .rope import scale_rope

logger = logging.getLogger("exl_antislop")


def load(folder: Path, name: str, options: LoadOptions, packed: bool) -> Backend:
    """Load a folder. If `packed`, its linear layers run on the runtime's kernels."""
    if options.threads:
        torch.set_num_threads(options.threads)
    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention plans anew for each length, and so for each token
    transformers.logging.set_verbosity_error()
    if not options.progress:
        transformers.logging.disable_progress_bar()
    adapter = read_adapter(Path(options.lora), options.lora_scale) if options.lora else {}
    placement = choose_placement(folder, options) if packed else None
    if placement:
        logger.info("Its weights stay packed: %s", placement.describe())
        model = load_packed(folder, options.progress, placement.devices())
        placement.reserve()
    elif packed:
        model = load_packed(folder, options.progress)
    else:
        model = _load_with_transformers(folder, options)
    apply_adapter(model, adapter)
    if options.rope_scaling:
        scale_rope(model, options.rope_scaling)
    backend = _backend_for(model, folder, name, options, on_gpu=placement is not None or model.device.type != "cpu")
    backend.reset()  # a trial pass, so that a model that cannot run is refused now
    return backend


def _backend_for(model: PreTrainedModel, folder: Path, name: str, options: LoadOptions, on_gpu: bool) -> Backend:
    config = model.config.get_text_config()
    tokenizer = load_tokenizer(folder, config.vocab_size)
    context = options.context(trained_context(config))
    if (options.slots or 1) > 1:
        logger.warning("The slots take turns: the transformers backend does not batch them")
    if getattr(config, "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # the default one leaves the cap out
    trial = own_cache_backend(model, name, tokenizer, CacheShape(context, chunk_size=1))
    spare_slots = options.spare_slots(trial.slot_bytes(), on_gpu)
    trial.unload()
    chunk_size = options.chunk_size or (CHUNK_ON_A_CARD if on_gpu else 256)
    return own_cache_backend(model, name, tokenizer, CacheShape(context, chunk_size, options.active_slots, spare_slots))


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
