"""What a backend's logits are compared with."""

import importlib.util

import numpy as np
import pytest
import torch
import transformers

from exl_antislop.backends.base import Feed

HAS_GPU = torch.cuda.is_available()
needs_emulation = pytest.mark.skipif(
    HAS_GPU or not importlib.util.find_spec("exllamav2"), reason="emulation needs exllamav2, and no real GPU"
)
needs_llama_cpp = pytest.mark.skipif(
    not importlib.util.find_spec("llama_cpp"), reason="llama-cpp-python is not installed"
)


def stock_model(folder):
    is_wrapped = "vision_config" in (folder / "config.json").read_text()
    loader = transformers.AutoModelForImageTextToText if is_wrapped else transformers.AutoModelForCausalLM
    return loader.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def stock_logits(folder):
    """A function from tokens to the logits after each, by stock transformers with no cache."""
    model = stock_model(folder)

    @torch.inference_mode()
    def logits(tokens):
        return model(torch.tensor([tokens]), use_cache=False).logits[0].numpy()

    return logits


def values_of(row):
    return row.take(np.arange(len(row)))


def error(row, expected):
    expected = expected[: len(row)]
    return np.linalg.norm(values_of(row) - expected) / np.linalg.norm(expected)


def feed(backend, slot, tokens, scored=1):
    """Bring a slot up to `tokens`, in chunks, and return the last `scored` rows."""
    while len(tokens) - len(slot.tokens) > (backend.shape.chunk_size if scored == 1 else scored):
        size = min(backend.shape.chunk_size, len(tokens) - len(slot.tokens) - scored)
        backend.forward([Feed(slot, tokens[len(slot.tokens) :][:size], 0)])
    return backend.forward([Feed(slot, tokens[len(slot.tokens) :], scored)])[0]
