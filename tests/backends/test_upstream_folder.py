"""An EXL2 folder that ExLlamaV2's converter wrote. Its README says how, and where the expected logits come from."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from exl_antislop.backends.registry import load_backend
from exl_antislop.models.options import LoadOptions
from tests.backends.emulation import gpu_or_emulation, needs_exllamav2
from tests.backends.reference import error, feed

DATA = Path(__file__).parents[1] / "data" / "exl2-upstream"


def errors_of(backend_name):
    """After a prefill, for single tokens, and for several rows after a rewind."""
    expected = load_file(DATA / "expected.safetensors")
    tokens, logits = expected["tokens"].tolist(), expected["logits"].astype(np.float32)
    backend = load_backend(DATA / "model", backend_name, LoadOptions(max_seq_len=256, progress=False))
    slot = backend.slots[0]
    errors = [error(feed(backend, slot, tokens[:end])[0], logits[end - 1]) for end in range(20, 25)]
    backend.rewind(slot, 10)
    errors += map(error, feed(backend, slot, tokens[:14], 4), logits[10:14])
    backend.unload()
    return errors


@needs_exllamav2
def test_exllamav2_reads_it():
    with gpu_or_emulation():
        assert errors_of("exllamav2") == pytest.approx([0] * 9, abs=0.01)


def test_our_own_reader_reads_it():
    assert errors_of("native") == pytest.approx([0] * 9, abs=0.05)  # its kernel rounds activations to 8 bits
