"""Reads a folder's text model with `from_pretrained`, and refuses one that is not the model in the folder.

Left alone, transformers makes up the tensors that it misses, and passes over those that it does not expect.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import accelerate
import torch
import transformers
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, PretrainedConfig, PreTrainedModel

from ...errors import LoadError
from ...models.inspection import read_config
from ...runtime.checkpoint import Checkpoint, as_float32, is_never_read
from ...runtime.errors import Unsupported
from ...runtime.families import read_spec

_IN_A_LAYER = re.compile(r"(?P<layers>.+?)\.(?P<number>\d+)\.")


def read_transformers_config(folder: Path) -> PretrainedConfig:
    """transformers takes sizes that make no sense, so the runtime checks those of the families that it knows."""
    stored = read_config(folder)
    with suppress(Unsupported):
        read_spec(stored)
    if stored.get("use_cache", True) is None and stored.get("model_type") in transformers.CONFIG_MAPPING:
        return transformers.CONFIG_MAPPING[stored["model_type"]].from_dict(stored | {"use_cache": True})
    return transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)


def read_pretrained(folder: Path, arguments: Mapping[str, object]) -> PreTrainedModel:
    """`arguments` are those of `from_pretrained`."""
    config = read_transformers_config(folder)
    text_config = config.get_text_config()
    is_wrapped = type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING and type(text_config) in MODEL_FOR_CAUSAL_LM_MAPPING
    loader = transformers.AutoModelForImageTextToText if is_wrapped else transformers.AutoModelForCausalLM
    model, report = loader.from_pretrained(
        folder, config=config, trust_remote_code=False, output_loading_info=True, **arguments
    )
    if report["missing_keys"]:
        raise LoadError(
            f"{folder} lacks the tensor {min(report['missing_keys'])}. Is one of its .safetensors files missing?"
        )
    _check_all_are_read(model, report["unexpected_keys"], folder)
    return (_without_vision_tower(model) if is_wrapped else model).eval()


def _without_vision_tower(whole: PreTrainedModel) -> PreTrainedModel:
    """A model such as Mistral 3 has no class for text alone, so its decoder and head move into their own kind's."""
    with accelerate.init_empty_weights():
        model = transformers.AutoModelForCausalLM.from_config(whole.config.get_text_config())
    setattr(model, model.base_model_prefix, whole.get_decoder())
    model.set_output_embeddings(whole.get_output_embeddings())
    return model


def _check_all_are_read(model: PreTrainedModel, unread: Iterable[str], folder: Path) -> None:
    for name in sorted(unread):
        if _is_part_of(model, name) and not _changes_nothing(name, folder):
            raise LoadError(
                f"{folder} has the tensor {name}, for which the model that its config.json describes has no place"
            )


def _is_part_of(model: PreTrainedModel, tensor: str) -> bool:
    """Whether a tensor is named as part of a layer of the model. A vision tower's or an MTP head's is not."""
    modules = dict(model.named_modules()) | dict(model.base_model.named_modules())  # a folder may omit the prefix
    place = _IN_A_LAYER.match(tensor)
    if place is None:
        owner = modules.get(tensor.rpartition(".")[0])
        return owner is not None and hasattr(owner, "weight")
    layers = modules.get(place["layers"])
    if not isinstance(layers, torch.nn.ModuleList):
        return False
    mtp_layers = getattr(model.config.get_text_config(), "num_nextn_predict_layers", None) or 0  # they come last
    return int(place["number"]) not in range(len(layers), len(layers) + mtp_layers)


def _changes_nothing(tensor: str, folder: Path) -> bool:
    """Converters often write a bias of zeros where the model has none."""
    if is_never_read(tensor):
        return True
    checkpoint = Checkpoint(folder)
    return tensor.endswith(".bias") and tensor in checkpoint and not as_float32(checkpoint[tensor].view()).any()
