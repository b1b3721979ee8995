"""The Triton kernels and their plain torch twin. With no card, the kernels run in Triton's interpreter."""

import importlib.util
import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from exl_antislop.runtime.checkpoint import Checkpoint
from exl_antislop.runtime.formats import read_matrix
from exl_antislop.runtime.gpu.blocks import send_matrix
from exl_antislop.runtime.gpu.choosing import products_for
from exl_antislop.runtime.gpu.plain import PlainProducts
from tests.backends.reference import HAS_CARD
from tests.exl2_folders import GOLDEN, Group, decode_exl2, decode_gptq, encode_exl2, encode_gptq, golden_layers

DEVICE = torch.device("cuda:0" if HAS_CARD else "cpu")
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="triton is not installed")


@pytest.fixture(params=["plain", pytest.param("triton", marks=needs_triton)])
def products(request):
    if request.param == "plain":
        return PlainProducts()
    from exl_antislop.runtime.gpu.compiled import TritonProducts

    return TritonProducts()


def sent(layer, folder, gptq_format="gptq"):
    save_file({f"layer.{part}": np.ascontiguousarray(t) for part, t in layer.items()}, folder / "one.safetensors")
    return send_matrix(read_matrix(Checkpoint(folder), "layer", {"format": gptq_format}), DEVICE)


def check(products, matrix, expected, row_counts=(1,)):
    outputs = expected.shape[1]
    assert np.array_equal(products.decode(matrix, range(matrix.outputs)).cpu().numpy()[:, :outputs], expected)
    for rows in row_counts:
        inputs = np.random.default_rng(rows).standard_normal((rows, len(expected)), np.float32)
        wanted = inputs @ expected.astype(np.float64)
        found = products.multiply(matrix, torch.tensor(inputs, device=DEVICE)).cpu().numpy()[:, :outputs]
        assert (np.linalg.norm(found - wanted, axis=1) < 1e-3 * np.linalg.norm(wanted, axis=1)).all()


@pytest.mark.parametrize("name", golden_layers())
def test_the_known_answers(products, name):
    check(
        products, send_matrix(read_matrix(Checkpoint(GOLDEN.parent), name), DEVICE), golden_layers()[name]["expected"]
    )


def test_every_width_in_a_matrix_of_several_tiles(products, tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    groups = [Group(bits, rows) for bits in (8, 6, 5, 4, 3) for rows in (32, 160)] + [Group(2, 16)] * 3
    layer = encode_exl2(random.normal(0, 0.1, (sum(group.rows for group in groups), 64)), groups, random)
    monkeypatch.setattr(type(products), "_DECODED_AT_ONCE", 1)  # so that many rows are multiplied in two parts
    check(products, sent(layer, tmp_path), decode_exl2(layer), (5, 17))


def test_gptq_with_groups_and_outputs_of_odd_sizes(products, tmp_path):
    random = np.random.default_rng(0)
    layer = encode_gptq(random.normal(0, 0.1, (488, 24)), 45, random, act_order=True, v2=True)
    check(products, sent(layer, tmp_path, "gptq_v2"), decode_gptq(layer, v2=True), (2, 17))


@pytest.fixture
def choose(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("exl_antislop"), "propagate", True)
    return lambda format="exl2": products_for.__wrapped__(DEVICE, format == "exl2")


@needs_triton
@pytest.mark.parametrize("format", ["exl2", "gptq"])
def test_right_kernels_pass_their_check(choose, caplog, format):
    assert choose(format).name == "Triton" and not caplog.text


@needs_triton
@pytest.mark.parametrize(
    ("method", "spoil", "cause"),
    [
        ("decode", lambda weights: weights.roll(1, 0), "decode a trial matrix wrongly"),
        ("multiply", lambda results: results * 1.01, "product of 1 rows and a trial matrix is wrong"),
        ("multiply", lambda results: results * torch.nan, "is wrong"),
    ],
)
def test_wrong_kernels_give_way_to_plain_torch(choose, caplog, monkeypatch, method, spoil, cause):
    from exl_antislop.runtime.gpu.compiled import TritonProducts

    right = getattr(PlainProducts(), method)
    monkeypatch.setattr(TritonProducts, method, lambda self, *arguments: spoil(right(*arguments)))
    assert choose().name == "plain torch" and cause in caplog.text and "--gpu-layers 0" in caplog.text


def test_without_triton_plain_torch_is_used(choose, caplog, monkeypatch):
    monkeypatch.setitem(sys.modules, "exl_antislop.runtime.gpu.compiled", None)
    assert choose().name == "plain torch" and "Triton's kernels cannot be used" in caplog.text


@needs_triton
def test_the_kernels_compile_for_nvidia_and_amd_cards(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "tests.runtime.compile_kernels"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == 8 and set(result.stdout.split()[1::2]) == {"ELF"}
