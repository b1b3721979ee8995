"""Write a model as an EXL2 folder, on a CPU and with no calibration data."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import LoadError
from ..models.finding import find_model
from ..models.inspection import ModelInfo, read_config
from ..models.options import parse_load_options

if TYPE_CHECKING:
    from ..runtime.loader import Weights

_MIB = 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder or a Hugging Face id, with plain safetensors weights")
    add("--bits", type=int, choices=(4, 5, 6, 8), default=4, help="for each weight (default: 4)")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add("--revision", help="a hub id's branch")


def run(args: argparse.Namespace) -> None:
    """Quantise, and report the size and how far the result lies from the original."""
    from ..runtime.loader import Weights
    from ..runtime.quantize import divergence, writing
    from ..tokenizers.folder import load_tokenizer

    with writing.new_folder(args.output) as folder:
        model = find_model(args.model, parse_load_options({"revision": args.revision}))
        plain = _plain_weights(model)
        tokens = load_tokenizer(model.path, plain.spec.embedding.tokens).encode(divergence.SAMPLE_TEXT, add_bos=True)
        writing.write_exl2(plain, folder, args.bits, progress=True)
        sides = (plain, Weights.open(folder, read_config(folder)))
        measured = divergence.compare(*(divergence.logits_after_each(weights, tokens) for weights in sides))

    print(f"{args.output}: {_weight_mib(args.output):,.0f} MiB, from {_weight_mib(model.path):,.0f} MiB.")
    print(
        f"KL divergence from the original: {measured.kl:.4f} nats a token, "
        f"with the same likeliest token at {measured.same_top_token:.1%} of {measured.tokens} positions."
    )


def _plain_weights(model: ModelInfo) -> "Weights":
    from ..runtime.errors import Unsupported
    from ..runtime.loader import Weights

    if model.format != "safetensors" or model.quantisation:
        raise LoadError(f"{model.name} is {model.describe()}, and quantize needs plain .safetensors weights")
    try:
        return Weights.open(model.path, model.config)
    except Unsupported as error:
        raise LoadError(f"quantize needs a model that the native backend runs, and {error}") from None


def _weight_mib(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.glob("*.safetensors")) / _MIB
