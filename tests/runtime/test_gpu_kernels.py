"""The GPU's products and attention, against plain references. With no GPU, they run in Triton's interpreter."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from exl_antislop.runtime.checkpoint import Checkpoint
from exl_antislop.runtime.formats import read_matrix
from exl_antislop.runtime.spec import Attention, Linear
from tests.exl2_folders import (
    GOLDEN,
    Group,
    decode_exl2,
    decode_exl3,
    decode_gptq,
    encode_exl2,
    encode_gptq,
    golden_layers,
    random_exl3,
)
from tests.runtime.gpu_emulation import gpu_or_emulation

pytest.importorskip("triton")

from exl_antislop.runtime.gpu.attention import AttentionLayer, PassInputs
from exl_antislop.runtime.gpu.cache import KvCache
from exl_antislop.runtime.gpu.device import Gpu
from exl_antislop.runtime.gpu.formats import lay_out
from exl_antislop.runtime.gpu.matmul import Part, Product


@pytest.fixture
def gpu():
    with gpu_or_emulation(), torch.cuda.device(0):
        yield Gpu(torch.device("cuda", 0))


def stored(layer, folder, gptq_format="gptq"):
    save_file({f"layer.{part}": np.ascontiguousarray(t) for part, t in layer.items()}, folder / "one.safetensors")
    return read_matrix(Checkpoint(folder), "layer", {"format": gptq_format})


def multiply(gpu, matrix, outputs, inputs, is_step):
    product = Product(gpu, [[Part(lay_out(matrix, gpu), matrix.inputs, outputs)]])
    return product(gpu.send(inputs), is_step)[0].cpu().numpy()


def check(gpu, matrix, expected, rows=3, size=1):
    inputs = size * np.random.default_rng(rows).standard_normal((rows, len(expected)), np.float32)
    wanted = inputs @ expected.astype(np.float64)
    step, prompt = (multiply(gpu, matrix, expected.shape[1], inputs, is_step) for is_step in (True, False))
    assert (np.linalg.norm(step - wanted, axis=1) < 1e-3 * np.linalg.norm(wanted, axis=1)).all()
    assert np.array_equal(step, prompt)


@pytest.mark.parametrize("name", golden_layers())
def test_weights_have_the_bits_that_exllamav2_gives_them(gpu, name):
    matrix, expected = read_matrix(Checkpoint(GOLDEN.parent), name), golden_layers()[name]["expected"]
    gpu.tiles[False] = gpu.candidates[False][1]
    assert np.array_equal(multiply(gpu, matrix, expected.shape[1], np.eye(len(expected), dtype="f4"), False), expected)


def test_every_width_in_a_matrix_of_several_tiles(gpu, tmp_path):
    random = np.random.default_rng(0)
    groups = [Group(bits, rows) for bits in (8, 6, 5, 4, 3) for rows in (32, 160)] + [Group(2, 16)] * 3
    layer = encode_exl2(random.normal(0, 0.1, (sum(group.rows for group in groups), 96)), groups, random)
    check(gpu, stored(layer, tmp_path), decode_exl2(layer), rows=17)


@pytest.mark.parametrize(("inputs", "group"), [(488, 45), (512, 128)])
def test_gptq_in_activation_order_with_inputs_beyond_float16(gpu, tmp_path, inputs, group):
    random = np.random.default_rng(0)
    layer = encode_gptq(random.normal(0, 0.1, (inputs, 24)), group, random, act_order=True, v2=True)
    if group == 128:
        gpu = Gpu(gpu.device, SimpleNamespace(major=7, multi_processor_count=4))  # it has no matrix units
    check(gpu, stored(layer, tmp_path, "gptq_v2"), decode_gptq(layer, v2=True), size=100_000)


@pytest.mark.parametrize(
    ("codebook", "bits"),
    [
        *(("mul1", bits) for bits in (1, 1.5, 2.5, 3.5, 4, 7)),
        ("mcg", 3),
        ("mcg", 6),
        ("3inst", 2),
        ("3inst", 5),
        ("3inst", 8),
    ],
)
def test_each_rate_and_codebook_of_exl3(gpu, tmp_path, codebook, bits):
    layer = random_exl3(*((512, 256) if bits == 4 else (128, 128)), codebook, bits, np.random.default_rng(0), size=1e-3)
    check(gpu, stored(layer, tmp_path), decode_exl3(layer), size=0.01)


@pytest.mark.parametrize(("mode", "window", "length", "tolerance"), [("fp16", None, 550, 2e-3), ("q8", 40, 100, 0.03)])
def test_attention_over_scattered_pages(gpu, mode, window, length, tolerance):
    """A KV head of 80 numbers, for three queries. The longer context has more pages than there are lanes."""
    gpu.has_mma &= mode == "fp16"  # without them, keys are taken a part at a time
    asked, random, any_linear = 5, np.random.default_rng(0), Linear("", 0, 0)
    spec = Attention(*[any_linear] * 4, 3, 1, 80, 0.1, 0, None, window)
    q, k, v = (random.standard_normal((length, heads * 80), np.float32) for heads in (3, 1, 1))
    table, cache = random.permutation(19).astype(np.int32), KvCache([spec], 19, mode, gpu.device)

    def layer_for(start):
        positions = np.arange(start, length, dtype=np.int32)
        spans, pages = np.array([[0, 0, len(positions)]], np.int32), gpu.send(table[positions // 32])
        inputs = PassInputs(
            gpu.send(spans), len(positions), gpu.send(table[None]), gpu.send(positions), pages, pages, {}
        )
        with cache.open(spec) as pages:
            return AttentionLayer(gpu, spec, pages, mode == "q8", inputs, gpu.empty(1))

    queries = layer_for(0).rotate_and_store(*map(gpu.send, (q, k, v)), gpu.empty(3, 80))[-asked:]
    step, prompt = (
        layer_for(length - asked).attend(queries, gpu.empty(1, 1), is_step, None).cpu() for is_step in (True, False)
    )
    q, k, v = (torch.tensor(each).view(length, -1, 80).transpose(0, 1) for each in (q, k, v))
    distance = torch.arange(length - asked, length)[:, None] - torch.arange(length)
    seen = (distance >= 0) & (distance < (window or length))
    expected = torch.nn.functional.scaled_dot_product_attention(q[:, -asked:], k, v, seen, scale=0.1, enable_gqa=True)
    expected = expected.transpose(0, 1).flatten(1)
    assert (step - expected).norm() < tolerance * expected.norm() and torch.equal(step, prompt)


def test_a_product_compiles_for_nvidia_and_amd_with_no_spills():
    """`make gpu-check PART=compile` does this for every kernel and target."""
    command = "-m benchmarks.gpu_check.compiling --targets sm_86 gfx1100 --cases gptq --passes step"
    result = subprocess.run(
        [sys.executable, *command.split()],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and result.stdout.count(" 0 bytes spilled") == 4, result.stdout + result.stderr
