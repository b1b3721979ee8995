"""Write a model as an EXL2 folder, on a CPU and with no calibration data."""

import argparse
from pathlib import Path

from ..errors import LoadError
from ..models.finding import find_model
from ..models.inspection import ModelInfo
from ..models.options import parse_load_options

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
    from ..tokenizers.folder import load_tokenizer
    from ..weights import divergence, writing

    with writing.new_folder(args.output) as folder:
        model = find_model(args.model, parse_load_options({"revision": args.revision}))
        _check_source(model, writing.MODEL_TYPES)
        vocabulary = model.config.get("text_config", model.config).get("vocab_size", 2**31)
        tokens = load_tokenizer(model.path, vocabulary).encode(divergence.SAMPLE_TEXT, add_bos=True)
        original = divergence.logits_after_each(model.path, tokens)  # first, since it also checks every tensor
        writing.write_exl2(model.path, folder, args.bits, progress=True)
        measured = divergence.compare(original, divergence.logits_after_each(folder, tokens))

    print(f"{args.output}: {_weight_mib(args.output):,.0f} MiB, from {_weight_mib(model.path):,.0f} MiB.")
    print(
        f"KL divergence from the original: {measured.kl:.4f} nats a token, "
        f"with the same likeliest token at {measured.same_top_token:.1%} of {measured.tokens} positions."
    )


def _check_source(model: ModelInfo, model_types: tuple[str, ...]) -> None:
    if model.format != "safetensors" or model.quantisation:
        raise LoadError(f"{model.name} is {model.describe()}, and quantize needs plain .safetensors weights")
    model_type = model.config.get("model_type")
    if model_type not in model_types:
        raise LoadError(f"{model.name} is a {model_type} model, and quantize knows only {', '.join(model_types)}")


def _weight_mib(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.glob("*.safetensors")) / _MIB
