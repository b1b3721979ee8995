"""The sizes of a model that the runtime has no spec for, from its config and its files' headers."""

import math
import re
from pathlib import Path

from ...models.options import LoadOptions
from ...runtime.checkpoint import Checkpoint
from ...runtime.lora import adapter_bytes
from ...runtime.memory_estimate import CHUNK_ON_A_GPU, LayerSize, ModelSize, Needs, activation_bytes
from .limits import kv_numbers_per_token, trained_context
from .pretrained import read_transformers_config

_LAYER_NUMBER = re.compile(r"\.(\d+)\.")


def measure_needs(folder: Path, options: LoadOptions, packed: bool = True, on_gpu: bool = True) -> Needs:
    """For a folder of safetensors files. Plain weights are float32 on a CPU, and take their embedding to a GPU."""
    config = read_transformers_config(folder).get_text_config()
    checkpoint, is_widened = Checkpoint(folder), not packed and not on_gpu
    layers, head, embedding = [0] * config.num_hidden_layers, 0, 0
    for name, tensor in checkpoint.items():
        if name.endswith(".q_perm") or not checkpoint.is_text_weight(name):
            continue
        size = 4 * math.prod(tensor.shape) if is_widened else tensor.nbytes
        number = _LAYER_NUMBER.search(name)
        if number and int(number[1]) < len(layers):
            layers[int(number[1])] += size
        elif name.startswith(checkpoint.stored_name("lm_head.")):
            head += size
        else:
            embedding += size

    context = options.context(trained_context(config))
    per_token = kv_numbers_per_token(config) * (4 if packed or is_widened else 2)
    slots = options.active_slots + options.spare_slots(context * per_token, on_gpu=True)
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    model = ModelSize(
        weights=sum(layers) + head + embedding,
        layers=tuple(LayerSize(weights, per_token // len(layers)) for weights in layers),
        head=(head or embedding) if packed else head + embedding,
        vocabulary=config.vocab_size,
        activations=activation_bytes(config.hidden_size, inner) + 8 * context,  # and attention's mask
    )
    adapter = adapter_bytes(Path(options.lora)) if options.lora else 0
    return Needs(model, context, slots * context, slots, options.chunk_size or CHUNK_ON_A_GPU, adapter)
