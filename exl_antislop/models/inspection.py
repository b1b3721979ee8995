"""What a model's folder or file holds. No weights are read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ..errors import LoadError
from ..files import naming_the_file, parse_json, read_text
from ..runtime.checkpoint import Checkpoint

# Early quantisations say nothing in config.json, but their tensors' names give them away.
_METHOD_OF_TENSOR = {"q_weight": "exl2", "qweight": "gptq", "trellis": "exl3"}


@dataclass(frozen=True)
class Quantisation:
    """How weights were quantised. `method` is in lower case, and `bits` is None where the folder does not say."""

    method: str
    bits: float | None = None

    def __str__(self) -> str:
        if self.bits is None:
            return self.method.upper()
        return f"{self.bits:g}-bit {self.method.upper()}"


@dataclass(frozen=True)
class ModelInfo:
    """A model on this disk. `name` is the one to report. Only a folder has the fields after `format`."""

    path: Path
    name: str
    format: Literal["gguf", "safetensors", "pytorch"]
    quantisation: Quantisation | None = None
    architecture: str | None = None
    config: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def method(self) -> str | None:
        """The quantisation method, such as "exl2", or None for plain weights."""
        return self.quantisation.method if self.quantisation else None

    def describe(self) -> str:
        """The kind of model in a few words, for messages."""
        if self.format == "gguf":
            return "a GGUF file"
        if self.format == "pytorch":
            return "a folder with no .safetensors files"
        return f"a folder of {self.quantisation or 'plain'} weights"


def inspect_model(path: Path, name: str) -> ModelInfo:
    """Look at a GGUF file, or a folder with a config.json. A cut-off .safetensors file is a LoadError."""
    if path.is_file():
        with naming_the_file(path), path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise LoadError("this is not a GGUF file; for other formats, give the model's folder")
        return ModelInfo(path, name, "gguf")
    config, checkpoint = read_config(path), Checkpoint(path)
    with naming_the_file(path / "config.json"):
        architecture = _architecture(config)
        quantisation = _quantisation(config, checkpoint)
    return ModelInfo(path, name, "safetensors" if checkpoint else "pytorch", quantisation, architecture, config)


def read_config(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """One of a model's JSON files, or nothing if it is absent."""
    if not (folder / name).is_file():
        return {}
    with naming_the_file(folder / name):
        config = parse_json(read_text(folder / name))
        if not isinstance(config, dict):
            raise LoadError("expected a JSON object")
    return config


def _architecture(config: dict[str, Any]) -> str | None:
    names = config.get("architectures") or []
    if not isinstance(names, list):
        raise LoadError("architectures must be a list")
    return str(names[0]) if names else None


def _quantisation(config: dict[str, Any], checkpoint: Checkpoint) -> Quantisation | None:
    declared = config.get("quantization_config") or {}
    if not isinstance(declared, dict):
        raise LoadError("quantization_config must be a JSON object")
    method = declared.get("quant_method") or _method_from_tensors(checkpoint)
    if method is None:
        return None
    bits = declared.get("bits")
    if not isinstance(bits, int | float):
        bits = _bits_from_zero_points(checkpoint)
    return Quantisation(str(method).lower(), bits)


def _method_from_tensors(checkpoint: Checkpoint) -> str | None:
    for name in checkpoint:
        method = _METHOD_OF_TENSOR.get(name.rpartition(".")[2])
        if method:
            return method
    return None


def _bits_from_zero_points(checkpoint: Checkpoint) -> float | None:
    """GPTQ has one scale for each output, and packs as many zero points into 32-bit words."""
    for name, zeros in checkpoint.items():
        if name.endswith(".qzeros"):
            scales = checkpoint.require(name.removesuffix("qzeros") + "scales")
            return 32 * zeros.shape[-1] / scales.shape[-1]
    return None
