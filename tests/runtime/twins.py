"""Holds a backend against a plain twin of its weights under stock transformers."""

import numpy as np
import torch

from exl_antislop.backends.base import Feed
from exl_antislop.backends.registry import load_backend
from exl_antislop.models.options import LoadOptions
from tests.backends.reference import error, feed, stock_logits, stock_model

TEXT = list(range(100, 260))  # past a segment of the softmax
FORK = [*TEXT[:48], 7, 8, 9, 10]
EXACT = 5e-3  # what a float16 cache leaves


def open_backend(folder, backend="native", **options):
    sizes = {"device": "cpu", "chunk_size": 48, "slots": 2, "max_seq_len": 192, "threads": 2, "progress": False}
    return load_backend(folder, backend, LoadOptions(**sizes | options))


def errors_against(backend, twin):
    """A prompt in chunks, a copied prefix, a rewind, and two slots in one pass."""
    text, fork = map(stock_logits(twin), (TEXT, FORK))
    first, second = backend.slots[:2]
    errors = [*map(error, feed(backend, first, TEXT, 5), text[-5:])]
    assert backend.copy(first, second, 48) == 48
    errors.append(error(feed(backend, second, FORK[:49])[0], fork[48]))
    assert backend.rewind(first, 96) == 96
    one, three = backend.forward([Feed(first, TEXT[96:97], 1), Feed(second, FORK[49:], 3)])
    return sorted([*errors, error(one[0], text[96]), *map(error, three, fork[-3:])])


@torch.inference_mode()
def error_of_rounding(twin):
    """How far stock transformers' logits move when its activations are rounded to bytes, as the kernel rounds them."""

    def rounded(_module, inputs):
        blocks = inputs[0].unflatten(-1, (-1, 32))
        scales = blocks.abs().amax(-1, keepdim=True) / 127
        return ((blocks / scales).round() * scales).flatten(-2), *inputs[1:]

    model = stock_model(twin)
    exact = model(torch.tensor([TEXT])).logits[0]
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) or name.endswith(".experts"):
            module.register_forward_pre_hook(rounded)
        elif name.endswith(".experts.act_fn"):  # stacked experts' down_proj is no module, so this stands for its input
            module.register_forward_hook(lambda module, _, result: rounded(module, [result])[0])
    moved = model(torch.tensor([TEXT])).logits[0] - exact
    return (moved.norm(dim=1) / exact.norm(dim=1))[30:].median().item()


def check_against_twin(backend, twin, rounds_to_bytes=True):
    errors = errors_against(backend, twin)
    expected = error_of_rounding(twin) if rounds_to_bytes else EXACT
    assert expected < 0.1 and np.median(errors) < 1.6 * expected, (expected, errors)
    # Where two of a mixture's experts nearly tie, any rounding can swap them, and that row moves far.
    swaps = 3 if rounds_to_bytes and "experts" in (twin / "config.json").read_text() else 0
    assert errors[-1 - swaps] < 3 * expected, (expected, errors)
