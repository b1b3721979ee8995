"""The formats in which a projection's weights are stored."""

from collections.abc import Mapping

from ...errors import LoadError
from ..checkpoint import Checkpoint
from .base import LayerTensors, Matrix, PackedFormat
from .exl3 import Exl3
from .grouped import Exl2, Gptq
from .plain import Plain

PLAIN = Plain()
FORMATS: tuple[PackedFormat, ...] = (Exl2(), Gptq(), Exl3(), PLAIN)
QUANTISED_PARTS = tuple(part for format in FORMATS if format is not PLAIN for part in format.parts)


def format_of(checkpoint: Checkpoint, layer: str) -> PackedFormat | None:
    """The format of a projection, such as `model.layers.0.mlp.up_proj`. None if the folder has no weights for it."""
    return next((format for format in FORMATS if any(f"{layer}.{part}" in checkpoint for part in format.parts)), None)


def read_matrix(checkpoint: Checkpoint, layer: str, settings: Mapping[str, object] | None = None) -> Matrix:
    """A projection's weights. `settings` is the config's `quantization_config`."""
    return (format_of(checkpoint, layer) or PLAIN).read(LayerTensors(checkpoint, layer, settings or {}))


def check_matrix_size(
    checkpoint: Checkpoint, layer: str, settings: Mapping[str, object], matrix: Matrix, expected: tuple[int, int]
) -> None:
    """Raise a LoadError unless a matrix has the `expected` outputs and inputs, as its writer pads them."""
    writers = [format_of(checkpoint, layer) or PLAIN]
    if settings.get("quant_method") == "exl3":  # it also pads the layers that it leaves in float16
        writers.append(Exl3())
    found = (matrix.outputs, matrix.inputs)
    if all(found != format.padded(*expected) for format in writers):
        raise LoadError(f"{layer} in {checkpoint.folder} has the size {found}, and config.json asks for {expected}")
