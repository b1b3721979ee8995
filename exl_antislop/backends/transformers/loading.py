"""Loads a model with transformers, and picks the quickest way to run it."""

import logging
from pathlib import Path

import torch
import transformers
from transformers import PreTrainedModel

from ...errors import LoadError, first_line, import_extra
from ...models.options import LoadOptions
from ...tokenizers.folder import load_tokenizer
from ...weights.adapter import read_adapter
from ...weights.cpu.processors import usable_processors
from ...weights.model import load_model
from ..base import Backend, CacheShape
from .batched import BatchedBackend, can_batch
from .cpu_linear import prepack_linear_layers
from .fused import FusedBackend
from .fused_model import can_fuse, describe
from .graphs import replay_layers
from .limits import kv_numbers_per_token, trained_context
from .lora import apply_adapter
from .needs import CHUNK_ON_A_CARD
from .own_cache import own_cache_backend
from .placement import Placement, choose_placement
from .pretrained import read_pretrained
from .rope import scale_rope

logger = logging.getLogger("exl_antislop")


def load(folder: Path, name: str, options: LoadOptions, packed: bool) -> Backend:
    """Load a folder. If `packed`, its EXL2 or GPTQ weights run on our own kernels.

    Common architectures run all slots in one pass. Others use their own cache, and take turns.
    """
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
        model, dtype = load_model(folder, options.progress, layer_devices=placement.devices()), torch.float32
        placement.reserve()
    elif packed:
        logger.info("Its weights stay packed, on the CPU's %s kernels", usable_processors()[0].name)
        model, dtype = load_model(folder, options.progress), torch.float32
    else:
        model = _load_with_transformers(folder, options)
        dtype = model.dtype
    apply_adapter(model, adapter)
    if options.rope_scaling:
        scale_rope(model, options.rope_scaling)
    backend = _backend_for(model, dtype, folder, name, options, placement)
    backend.reset()  # a trial pass, so that a model that cannot run is refused now
    return backend


def _backend_for(
    model: PreTrainedModel,
    dtype: torch.dtype,
    folder: Path,
    name: str,
    options: LoadOptions,
    placement: Placement | None,
) -> Backend:
    config = model.config.get_text_config()
    tokenizer = load_tokenizer(folder, config.vocab_size)
    context = options.context(trained_context(config))
    on_gpu = placement is not None or model.device.type != "cpu"

    def shape(cache_type: torch.dtype) -> CacheShape:
        return shape_for(context * kv_numbers_per_token(config) * cache_type.itemsize)

    def shape_for(slot_bytes: int) -> CacheShape:
        spare = options.spare_slots(slot_bytes, on_gpu)
        return CacheShape(context, options.chunk_size or (CHUNK_ON_A_CARD if on_gpu else 256), options.slots, spare)

    if can_fuse(model, context):
        return FusedBackend(describe(model, context), name, tokenizer, shape(torch.float16))
    if placement and can_batch(model.config, context):
        replay_layers(model, placement)
        return BatchedBackend(model, name, tokenizer, shape(torch.float16), card_cache_type=torch.float16)
    if can_batch(model.config, context):
        if not on_gpu:
            prepack_linear_layers(model)
        return BatchedBackend(model, name, tokenizer, shape(dtype))
    if options.slots > 1:
        logger.warning("The slots take turns: %s models are not batched", config.model_type)
    if getattr(config, "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # the default one leaves the cap out
    trial = own_cache_backend(model, name, tokenizer, CacheShape(context, chunk_size=1))
    return own_cache_backend(model, name, tokenizer, shape_for(trial.slot_bytes()))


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
