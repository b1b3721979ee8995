import threading

import numpy as np
import pytest
import safetensors.numpy
import torch

from exl_antislop.weights.cpu.packed_matrix import PackedMatrix
from exl_antislop.weights.cpu.processors import PROCESSORS, usable_processors
from exl_antislop.weights.layers import HalfLinear
from exl_antislop.weights.reading import read_matrix
from exl_antislop.weights.shards import Shards
from tests.exl2_folders import GOLDEN, Group, decode_exl2, decode_gptq, encode_exl2, encode_gptq, golden_layers

EVERY_PROCESSOR = [
    pytest.param(
        each, id=each.name, marks=pytest.mark.skipif(each not in usable_processors(), reason="not this processor")
    )
    for each in PROCESSORS
]


def stored(tmp_path, tensors, gptq_format="gptq"):
    named = {f"layer.{part}": np.ascontiguousarray(tensor) for part, tensor in tensors.items()}
    safetensors.numpy.save_file(named, tmp_path / "output.safetensors")
    return read_matrix(Shards(tmp_path), "layer", gptq_format)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", golden_layers())
def test_the_decoder_gives_the_bits_of_exllamav2s_kernels(name):
    expected = golden_layers()[name]["expected"]
    decoded = read_matrix(Shards(GOLDEN.parent), name).decode()[:, : expected.shape[1]]
    assert np.array_equal(decoded.view(np.uint16), expected.view(np.uint16))


@pytest.mark.parametrize("processor", EVERY_PROCESSOR)
@pytest.mark.parametrize("name", golden_layers())
def test_the_kernel_finds_every_weight(name, processor):
    """Rows with a single 1 lose nothing by rounding, so only float16's own rounding is left."""
    expected = golden_layers()[name]["expected"].astype(np.float32)
    matrix = PackedMatrix(read_matrix(Shards(GOLDEN.parent), name), None, processor, threads=2)
    found = matrix.multiply(np.eye(len(expected), dtype=np.float32), threads=2)
    np.testing.assert_allclose(found[:, : expected.shape[1]], expected, rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("processor", EVERY_PROCESSOR)
@pytest.mark.parametrize("bits", [8, 6, 5, 4, 3, 2])
def test_the_largest_products_do_not_overflow(tmp_path, bits, processor):
    layer = encode_exl2(np.ones((64, 32)), [Group(bits, 64)], np.random.default_rng(0))
    inputs = np.repeat([[1.0], [-1.0]], 64, axis=1).astype(np.float32)
    found = PackedMatrix(stored(tmp_path, layer), None, processor, threads=1).multiply(inputs, threads=1)
    np.testing.assert_allclose(found, inputs @ decode_exl2(layer).astype(np.float32), rtol=2e-3)


@pytest.mark.parametrize("processor", EVERY_PROCESSOR)
def test_every_path_agrees_with_the_portable_one_for_any_number_of_rows(tmp_path, processor):
    random = np.random.default_rng(1)
    groups = [Group(8, 32), Group(5, 64), Group(4, 1056), Group(2, 16), Group(2, 16)]
    layer = encode_exl2(random.normal(size=(1184, 70)), groups, random)
    bias = random.normal(size=70).astype(np.float32)
    inputs = random.normal(size=(23, 1184)).astype(np.float32)
    inputs[3] = 0
    portable = PackedMatrix(stored(tmp_path, layer), bias, PROCESSORS[-1], threads=1).multiply(inputs, threads=1)
    assert relative_error(portable[:, :70], inputs @ decode_exl2(layer)[:, :70].astype(np.float32) + bias) < 0.01

    matrix = PackedMatrix(stored(tmp_path, layer), bias, processor, threads=2)
    whole = matrix.multiply(inputs, threads=2)
    np.testing.assert_allclose(whole, portable, atol=1e-3)
    for rows in (*range(1, 9), 13):
        assert np.array_equal(matrix.multiply(inputs[-rows:], threads=3), whole[-rows:])


@pytest.mark.parametrize(("group_size", "act_order", "v2"), [(8, True, False), (64, True, True), (160, False, False)])
def test_gptq_groups_of_any_size_and_outputs_that_fill_no_tile(tmp_path, group_size, act_order, v2):
    random = np.random.default_rng(2)
    layer = encode_gptq(random.normal(size=(160, 40)), group_size, random, act_order, v2)
    matrix = stored(tmp_path, layer, "gptq_v2" if v2 else "gptq")
    found = PackedMatrix(matrix, None, usable_processors()[0], threads=2).multiply(np.eye(160, dtype=np.float32), 2)
    assert np.array_equal(matrix.decode(), decode_gptq(layer, v2))
    np.testing.assert_allclose(found[:, :40], decode_gptq(layer, v2), rtol=2e-3, atol=1e-6)


@pytest.mark.parametrize("processor", EVERY_PROCESSOR)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bit_weights_give_what_torch_gives(dtype, processor):
    torch.manual_seed(0)
    weights = (torch.randn(45, 64) * torch.logspace(-7, 2, 45)[:, None]).to(dtype)  # subnormal ones too
    for rows in (3, 40):
        inputs = torch.rand(1, rows, 64) * weights[0].sign()
        found, expected = HalfLinear(weights, None, processor)(inputs), inputs @ weights.float().T
        assert ((found - expected).norm(dim=1) / expected.norm(dim=1)).max() < 1e-4


def test_threads_may_multiply_at_the_same_time():
    layer = golden_layers()["exl2_3_2bit"]
    matrix = PackedMatrix(read_matrix(Shards(GOLDEN.parent), "exl2_3_2bit"), None, usable_processors()[0], threads=2)
    errors = []

    def multiply_often(seed):
        inputs = np.random.default_rng(seed).normal(size=(9, 320)).astype(np.float32)
        expected = inputs @ layer["expected"].astype(np.float32)
        errors.extend(relative_error(matrix.multiply(inputs, threads=4), expected) for _ in range(100))

    threads = [threading.Thread(target=multiply_often, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 300 and max(errors) < 0.01
