"""Reads a LoRA adapter as PEFT saves it, and refuses the kinds that are more than a low-rank sum."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from ..errors import LoadError, first_line
from ..fields import build
from ..files import naming_the_file, parse_json, read_text
from .checkpoint import Floats, as_float32, tensors_in

_FACTOR = re.compile(r"(base_model\.model\.)?(?P<layer>.+)\.lora_(?P<factor>[AB])(\.default)?\.weight")
_NOT_FOR_TEXT = {"vision_tower", "vision_model", "visual", "audio_tower", "multi_modal_projector"}
# These take a part out of the model's own weights before training, and the adapter fits only what is left.
_CHANGE_THE_MODEL = ("pissa", "olora", "corda", "lora_ga")
_ADVICE = "Merge it into the model with PEFT instead"


class LowRank(NamedTuple):
    """What an adapter adds to one layer's weights is `up @ down`. Every scale is already in `up`."""

    down: Floats  # (rank, inputs)
    up: Floats  # (outputs, rank)

    def check_fits(self, name: str, outputs: int, inputs: int) -> None:
        """Raise a LoadError unless the layer has this size."""
        if (len(self.up), self.down.shape[1]) != (outputs, inputs):
            raise LoadError(
                f"the adapter is for another model: its {name} is {len(self.up)} by {self.down.shape[1]}, "
                f"and the model's is {outputs} by {inputs}"
            )


def padded_halves(adapter: LowRank | None, rank: int, inputs: int, outputs: int) -> LowRank:
    """An adapter's factors, padded with zeros, as 16-bit numbers. Each pair is balanced, to stay in their range."""
    down, up = np.zeros((rank, inputs), np.float32), np.zeros((outputs, rank), np.float32)
    if adapter and adapter.down.any() and adapter.up.any():
        balance = np.sqrt(np.abs(adapter.up).max() / np.abs(adapter.down).max())
        down[: len(adapter.down)], up[:, : len(adapter.down)] = adapter.down * balance, adapter.up / balance
    return LowRank(down.astype(np.float16), up.astype(np.float16))


class _Config(BaseModel):
    peft_type: str = "LORA"
    lora_alpha: float = 8  # as in PEFT
    alpha_pattern: dict[str, float] | None = None
    use_rslora: bool | None = None
    init_lora_weights: bool | str | None = None
    use_dora: bool | None = None
    alora_invocation_tokens: list[int] | None = None
    layer_replication: list[list[int]] | None = None

    def check_is_plain_lora(self) -> None:
        if self.peft_type != "LORA":
            raise LoadError(f"this is an adapter of the type {self.peft_type}, not LoRA. {_ADVICE}")
        for setting in ("use_dora", "alora_invocation_tokens", "layer_replication"):
            if getattr(self, setting):
                raise LoadError(f"an adapter with {setting} cannot be applied. {_ADVICE}")
        if str(self.init_lora_weights).lower().startswith(_CHANGE_THE_MODEL):
            raise LoadError(f"an adapter that was started by {self.init_lora_weights} cannot be applied. {_ADVICE}")

    def scale_of(self, layer: str, rank: int) -> float:
        patterns = self.alpha_pattern or {}
        matching = (alpha for pattern, alpha in patterns.items() if re.fullmatch(rf"(.*\.)?({pattern})", layer))
        return next(matching, self.lora_alpha) / float(rank**0.5 if self.use_rslora else rank)


def read_adapter(folder: Path, scale: float) -> dict[str, LowRank]:
    """The adapter's changes to the text model, in float32, by `text_model_name`."""
    config = _read_config(folder)
    factors: dict[str, dict[str, Floats]] = {}
    tensors = _read_tensors(folder)
    for name, tensor in tensors.items():
        # PEFT saves the frozen weights of an adapted head beside its factors.
        is_frozen = name.endswith(".base_layer.weight") and name.replace(".base_layer.", ".lora_A.") in tensors
        if is_frozen or _NOT_FOR_TEXT.intersection(name.split(".")):
            continue
        match = _FACTOR.fullmatch(name)
        if match is None or tensor.ndim != 2:
            raise LoadError(f"the adapter in {folder} has {name}, which is no LoRA of a linear layer. {_ADVICE}")
        factors.setdefault(match["layer"], {})[match["factor"]] = tensor
    if not factors:
        raise LoadError(f"the adapter in {folder} changes no layer of a text model")

    changes = {}
    for layer, pair in factors.items():
        if len(pair) < 2 or len(pair["A"]) != pair["B"].shape[1]:
            raise LoadError(f"the adapter in {folder} lacks a matching lora_A and lora_B for {layer}")
        whole_scale = scale * config.scale_of(layer, rank=len(pair["A"]))
        changes[text_model_name(layer)] = LowRank(pair["A"], pair["B"] * whole_scale)
    return changes


def text_model_name(layer: str) -> str:
    """A layer's name as it is in a model that has no vision tower."""
    return re.sub(r"^(model\.)?language_model\.(model\.)?", "model.", layer)


def adapter_bytes(folder: Path) -> int:
    """At most how much memory the adapter takes: its 16-bit tensors may be widened."""
    return 2 * _weights_file(folder).stat().st_size


def _read_config(folder: Path) -> _Config:
    file = folder / "adapter_config.json"
    if not file.is_file():
        raise LoadError(f"{folder} is not a folder with an adapter_config.json. A GGUF adapter needs a GGUF model")
    with naming_the_file(file):
        stored = parse_json(read_text(file))
        if not isinstance(stored, dict):
            raise LoadError("expected a JSON object")
        config = build(_Config, {key: stored[key] for key in _Config.model_fields if key in stored})
        config.check_is_plain_lora()
    return config


def _weights_file(folder: Path) -> Path:
    for name in ("adapter_model.safetensors", "adapter_model.bin"):
        if (folder / name).is_file():
            return folder / name
    raise LoadError(f"{folder} is not a folder with an adapter_model.safetensors. A GGUF adapter needs a GGUF model")


def _read_tensors(folder: Path) -> Mapping[str, Floats]:
    file = _weights_file(folder)
    if file.suffix == ".safetensors":
        return {tensor.name: as_float32(tensor.view()) for tensor in tensors_in(file)}
    import torch

    try:
        pickled = torch.load(file, map_location="cpu", weights_only=True)
        return {name: tensor.float().numpy() for name, tensor in pickled.items()}
    except Exception as error:  # unpickling raises errors of many types
        raise LoadError(f"{file} is cut off or damaged; download or copy it again ({first_line(error)})") from None
