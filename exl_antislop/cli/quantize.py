"""Write a model as an EXL2 folder, calibrated on text that it writes itself."""

import argparse
import hashlib
import json
import logging
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InvalidRequest, LoadError
from ..files import naming_the_file, read_text, write_atomically
from ..models.inspection import ModelInfo, read_config
from ..models.options import parse_load_options
from ..models.resolve import find_model
from ..tokenizers.base import Tokenizer
from .calibration_text import SEQUENCE, passages_of, write_own_text
from .flags import add_encoding_flag, bounded

if TYPE_CHECKING:
    import torch

    from ..runtime.loader import Weights

_MIB = 2**20
_DEFAULT_BITS = 4.25
_PLAIN_BITS = (4, 5, 6, 8)
_WRITER_BITS = 5  # of the rounded copy that writes the calibration text
_TOKENS_FOR_WIDTH = 8  # a wider model has more correlations to estimate

logger = logging.getLogger("exl_antislop")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder or a Hugging Face id, with plain safetensors weights")
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder, or an unfinished one")
    add("--bits", type=bounded(float, 2.5, 8), help=f"a weight on average, from 2.5 to 8 (default: {_DEFAULT_BITS})")
    add("--revision", help="a hub id's branch")
    add("--calibration", type=Path, metavar="FILE", help="a text to calibrate on (default: the model writes one)")
    add_encoding_flag(parser)
    add(
        "--calibration-tokens",
        type=bounded(int, SEQUENCE, 2**20),
        metavar="N",
        help=f"how much text to calibrate on (default: {_TOKENS_FOR_WIDTH} × the model's hidden size)",
    )
    add("--device", help="cpu or cuda:N (default: the first GPU, if there is one)")
    add("--no-calibration", action="store_true", help="only round, quickly, to --bits 4 (default), 5, 6 or 8")


def run(args: argparse.Namespace) -> None:
    """Quantise, and report the size and how far the result lies from the original."""
    bits = _checked_bits(args)
    text = None
    if args.calibration:
        with naming_the_file(args.calibration):
            text = read_text(args.calibration, args.encoding)

    from ..runtime.loader import Weights
    from ..runtime.quantize import divergence, writing
    from ..tokenizers.loading import load_tokenizer

    device = _device(args.device)
    writing.check_is_empty(args.output)
    model = find_model(args.model, parse_load_options({"revision": args.revision}))
    plain = _plain_weights(model)
    tokenizer = load_tokenizer(model.path, plain.spec.embedding.tokens)
    tokens = args.calibration_tokens or _TOKENS_FOR_WIDTH * plain.spec.embedding.width
    files = sorted([model.path / "config.json", *model.path.glob("*.safetensors")])
    job = {
        "the model's files": [[str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns] for file in files],
        "--bits": bits,
        "--calibration": text and hashlib.sha256(text.encode()).hexdigest(),
        "--calibration-tokens": tokens,
        "--no-calibration": args.no_calibration,
    }
    with writing.new_folder(args.output, job) as folder:
        if args.no_calibration:
            writing.write_exl2(plain, folder, int(bits), progress=True)
        else:
            from ..runtime.quantize.calibration import write_calibrated

            sequences = _calibration_sequences(plain, folder / writing.NOTES, text, tokens, tokenizer, args.device)
            logger.info(
                "Calibrating on %s tokens. If this is interrupted, the same command goes on from where it was.",
                f"{sum(map(len, sequences)):,}",
            )
            write_calibrated(plain, folder, bits, sequences, device, progress=True)
        written, sample = (
            Weights.open(folder, read_config(folder)),
            tokenizer.encode(divergence.SAMPLE_TEXT, add_bos=True),
        )
        measured = divergence.compare(*(divergence.logits_after_each(side, sample) for side in (plain, written)))

    print(
        f"{args.output}: {_weight_mib(args.output):,.0f} MiB, from {_weight_mib(model.path):,.0f} MiB, "
        f"with {writing.bits_per_weight(written):.2f} bits a weight in its layers."
    )
    print(
        f"KL divergence from the original: {measured.kl:.4f} nats a token, "
        f"with the same likeliest token at {measured.same_top_token:.1%} of {measured.tokens} positions."
    )


def _checked_bits(args: argparse.Namespace) -> float:
    """Refuses flags that do not go together, before anything is downloaded."""
    if args.encoding and not args.calibration:
        raise InvalidRequest("--encoding is for the file that --calibration names")
    if not args.no_calibration:
        return float(args.bits or _DEFAULT_BITS)
    if args.calibration or args.calibration_tokens or args.device:
        raise InvalidRequest("--no-calibration does not go with --calibration, --calibration-tokens or --device")
    if (bits := float(args.bits or _PLAIN_BITS[0])) not in _PLAIN_BITS:
        raise InvalidRequest(f"with --no-calibration, --bits must be 4, 5, 6 or 8; got {bits:g}")
    return bits


def _device(name: str | None) -> "torch.device":
    import torch

    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if name not in (None, "cpu", *gpus, *(["cuda"] if gpus else [])):
        raise InvalidRequest(f"--device must be {' or '.join(['cpu', *gpus])} on this machine; got {name!r}")
    return torch.device(name or [*gpus, "cpu"][0])


def _calibration_sequences(
    plain: "Weights", notes: Path, text: str | None, tokens: int, tokenizer: Tokenizer, device: str | None
) -> list[list[int]]:
    """The model writes as a rounded copy, which fits wherever the result will."""
    from ..runtime.quantize.writing import write_exl2

    if text is not None:
        return passages_of(text, tokens, tokenizer)
    saved, writer = notes / "tokens.json", notes / "rounded-copy"
    if not saved.exists():
        logger.info("A rounded copy of the model is writing %s tokens to calibrate on.", f"{tokens:,}")
        shutil.rmtree(writer, ignore_errors=True)
        writer.mkdir()
        write_exl2(plain, writer, _WRITER_BITS, progress=True)
        write_atomically(saved, json.dumps(write_own_text(writer, tokens, device)))
        shutil.rmtree(writer)
    sequences: list[list[int]] = json.loads(saved.read_bytes())
    return sequences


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
