"""Error against size: SmolLM2-1.7B from `quantize` and from llama.cpp, each as its own runtime runs it."""

import importlib.util
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pygal
import torch
from huggingface_hub import cached_assets_path
from numpy.typing import NDArray
from pygal.style import Style

from exl_antislop.backends.base import Feed
from exl_antislop.backends.registry import load_backend
from exl_antislop.cli import main
from exl_antislop.files import write_atomically
from exl_antislop.models.inspection import read_config
from exl_antislop.models.options import DEFAULT_MODEL, LoadOptions
from exl_antislop.models.resolve import quantised_copy
from exl_antislop.runtime.forward import run_layers
from exl_antislop.runtime.loader import Weights
from exl_antislop.runtime.quantize.divergence import compare
from exl_antislop.runtime.quantize.torch_ops import TorchOps, fast_dtype
from exl_antislop.runtime.quantize.writing import bits_per_weight
from exl_antislop.tokenizers.loading import load_tokenizer

from .common import Lists, Row
from .models import cached_gguf, english_text, fetch
from .pages import DOCS

_LARGER_MODEL = "HuggingFaceTB/SmolLM3-3B"
_MIB = 2**20
_PASSAGES, _LENGTH = 16, 512


class Point(NamedTuple):
    """A file's size and error."""

    method: str
    setting: str
    bits: float  # a weight of the layers
    file_bytes: int
    kl: list[float]  # for each passage
    same_top_token: float


def run(lists: Lists) -> Iterator[Row]:
    """The table, and its chart."""
    if not importlib.util.find_spec("llama_cpp"):
        print("The table of divergences is left as it was: it needs llama-cpp-python")
        return
    models = {
        **{("GGUF", kind): cached_gguf(DEFAULT_MODEL, kind) for kind in ("Q4_0", "Q4_K_M")},
        **{("EXL2, rounded", f"--bits {bits}"): quantised_copy(DEFAULT_MODEL, bits, False) for bits in (4, 5)},
        ("EXL2, calibrated", "--bits 4.25"): calibrated_copy(DEFAULT_MODEL, 4.25),
    }
    passages, original = reference(fetch(DEFAULT_MODEL))
    points = [measure(*names, model, passages, original) for names, model in models.items()]
    write_atomically(DOCS / "quality.svg", _chart(points))
    yield from map(_row, points)


def larger(_: Lists) -> Iterator[Row]:
    """SmolLM3-3B, which the benchmarks cannot convert to GGUF."""
    models = {
        ("EXL2, rounded", "--bits 4"): quantised_copy(_LARGER_MODEL, 4, False),
        ("EXL2, calibrated", "--bits 4.25"): calibrated_copy(_LARGER_MODEL, 4.25),
    }
    passages, original = reference(fetch(_LARGER_MODEL))
    yield from (_row(measure(*names, model, passages, original)) for names, model in models.items())


def calibrated_copy(hub_id: str, bits: float) -> Path:
    """What `quantize` makes of a hub model by default. It is made once, and kept in Hugging Face's cache."""
    folder = cached_assets_path("exl-antislop", hub_id, "exl2") / f"{bits}bpw-calibrated"
    if not (folder / "config.json").exists() and main(["quantize", hub_id, "--bits", str(bits), "-o", str(folder)]):
        raise RuntimeError(f"{hub_id} cannot be quantised")
    return folder


def reference(source: Path) -> tuple[list[list[int]], list[NDArray[np.float16]]]:
    """Passages spread over Python's language reference, and the original's logits after each of their tokens."""
    weights, cpu = Weights.open(source, read_config(source)), torch.device("cpu")
    spec, ops = weights.spec, TorchOps(weights, cpu, fast_dtype(cpu))
    tokens = load_tokenizer(source, spec.embedding.tokens).encode(english_text())
    passages = [tokens[len(tokens) // _PASSAGES * number :][:_LENGTH] for number in range(_PASSAGES)]
    logits = []
    for some in torch.tensor(passages).split(4):
        hidden = run_layers(ops, spec, range(len(spec.layers)), ops.embed(some))
        logits += [ops.logits(each).half().numpy() for each in hidden]
    return passages, logits


def measure(
    method: str, setting: str, model: Path, passages: list[list[int]], original: list[NDArray[np.float16]]
) -> Point:
    """Run the passages through a folder or a GGUF file."""
    backend = load_backend(model, None, LoadOptions(max_seq_len=2 * _LENGTH, slots=1, prefix_cache=0, progress=False))
    slot, found = backend.slots[0], []
    for tokens, expected in zip(passages, original, strict=True):
        backend.rewind(slot, 0)
        parts = (tokens[start : start + backend.max_scored] for start in range(0, _LENGTH, backend.max_scored))
        rows = [
            row.take(np.arange(len(row))) for part in parts for row in backend.forward([Feed(slot, part, len(part))])[0]
        ]
        found.append(compare(expected.astype(np.float32), np.stack(rows).astype(np.float32)))
    backend.unload()
    size = sum(file.stat().st_size for file in ([model] if model.is_file() else model.glob("*.safetensors")))
    same_top_token = float(np.mean([each.same_top_token for each in found]))
    return Point(method, setting, _bits(model), size, [each.kl for each in found], same_top_token)


def _bits(model: Path) -> float:
    if model.is_dir():
        return bits_per_weight(Weights.open(model, read_config(model)))
    import gguf

    matrices = [each for each in gguf.GGUFReader(model).tensors if each.name.startswith("blk.") and len(each.shape) > 1]
    return 8 * sum(int(each.n_bytes) for each in matrices) / sum(int(each.n_elements) for each in matrices)


def _row(point: Point) -> Row:
    """With the standard error over the passages."""
    spread = np.std(point.kl, ddof=1) / len(point.kl) ** 0.5
    return Row(
        f"{point.method}, `{point.setting}`",
        f"**{np.mean(point.kl):.3f}** ± {spread:.3f}",
        f"{point.bits:.2f} bits a weight; {point.file_bytes / _MIB:,.0f} MiB; "
        f"the same likeliest token at {point.same_top_token:.1%}",
    )


def _chart(points: Sequence[Point]) -> str:
    chart = pygal.XY(
        title="SmolLM2-1.7B: error against size",
        x_title="Bits a weight in the layers",
        y_title="KL divergence",
        style=Style(background="#ffffff", colors=["#d9822b", "#8a8f98", "#2b59d9"], value_label_font_size=12),
        width=720,
        height=460,
        explicit_size=True,
        range=(0, 1.1 * max(np.mean(point.kl) for point in points)),
        xrange=(min(point.bits for point in points) - 0.1, max(point.bits for point in points) + 0.2),
        dots_size=5,
        show_y_guides=False,
        print_labels=True,
        legend_at_bottom=True,
        legend_at_bottom_columns=3,
        js=[],
    )
    chart.uuid = "quality"  # a random one would change the file on every run
    for method, own in groupby(points, lambda point: point.method):
        chart.add(method, [{"value": (point.bits, float(np.mean(point.kl))), "label": point.setting} for point in own])
    return re.sub(r"(?s)<script.*?</script>", "", chart.render(is_unicode=True))
