"""Each format's decoder against known answers, and the CPU's products against the tests' own decoders."""

import json
import threading
from dataclasses import replace

import llvmlite.binding as llvm
import numpy as np
import pytest
import safetensors.numpy
import torch

from exl_antislop.runtime.checkpoint import Checkpoint
from exl_antislop.runtime.cpu import compiler
from exl_antislop.runtime.cpu.linear import CpuLinear
from exl_antislop.runtime.cpu.memory import Machine
from exl_antislop.runtime.cpu.processors import PROCESSORS, usable_processors
from exl_antislop.runtime.formats import read_matrix
from exl_antislop.runtime.formats.plain import PlainMatrix
from exl_antislop.runtime.loader import Projection
from tests.exl2_folders import (
    GOLDEN,
    Group,
    decode_exl2,
    decode_exl3,
    decode_gptq,
    encode_exl2,
    encode_gptq,
    exl3_inner,
    golden_layers,
    random_exl3,
)

EVERY_PROCESSOR = pytest.mark.parametrize("processor", usable_processors(), ids=lambda each: each.name)
EXL3_ANSWERS = json.loads((GOLDEN.parents[1] / "exl3" / "known_answers.json").read_text())["answers"]


def stored(tmp_path, tensors, **settings):
    (tmp_path / "output.safetensors").unlink(missing_ok=True)
    safetensors.numpy.save_file(
        {f"layer.{part}": each.copy() for part, each in tensors.items()}, tmp_path / "output.safetensors"
    )
    return read_matrix(Checkpoint(tmp_path), "layer", settings)


def linear(matrix, processor=None, threads=2, bias=None, inputs=None, outputs=None):
    machine = Machine(processor or usable_processors()[0], threads)
    return CpuLinear(Projection(matrix, bias), inputs or matrix.inputs, outputs or matrix.outputs, machine)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", golden_layers())
def test_the_decoder_gives_the_bits_of_exllamav2s_kernels(name):
    expected = golden_layers()[name]["expected"]
    decoded = read_matrix(Checkpoint(GOLDEN.parent), name).decode()[:, : expected.shape[1]]
    assert np.array_equal(decoded.view(np.uint16), expected.view(np.uint16))


@EVERY_PROCESSOR
@pytest.mark.parametrize("name", golden_layers())
def test_the_kernel_finds_every_weight(name, processor):
    """Rows with a single 1 lose nothing by rounding, so only float16's own rounding is left."""
    expected = golden_layers()[name]["expected"].astype(np.float32)
    found = linear(read_matrix(Checkpoint(GOLDEN.parent), name), processor)(np.eye(len(expected), dtype=np.float32))
    np.testing.assert_allclose(found[:, : expected.shape[1]], expected, rtol=2e-3, atol=1e-6)


@EVERY_PROCESSOR
@pytest.mark.parametrize("bits", [8, 6, 5, 4, 3, 2])
def test_the_largest_products_do_not_overflow(tmp_path, bits, processor):
    layer = encode_exl2(np.ones((64, 32)), [Group(bits, 64)], np.random.default_rng(0))
    inputs = np.repeat([[1.0], [-1.0]], 64, axis=1).astype(np.float32)
    found = linear(stored(tmp_path, layer), processor)(inputs)
    np.testing.assert_allclose(found, inputs @ decode_exl2(layer).astype(np.float32), rtol=2e-3)


@EVERY_PROCESSOR
def test_every_path_agrees_with_the_portable_one_for_any_number_of_rows(tmp_path, processor):
    random = np.random.default_rng(1)
    groups = [Group(8, 32), Group(5, 64), Group(4, 1056), Group(2, 16), Group(2, 16)]
    layer = encode_exl2(random.normal(size=(1184, 70)), groups, random)
    bias = random.normal(size=70).astype(np.float32)
    inputs = random.normal(size=(75, 1184)).astype(np.float32)
    inputs[3] = 0
    portable = linear(stored(tmp_path, layer), PROCESSORS[-1], 1, bias, outputs=70)(inputs)
    assert relative_error(portable, inputs @ decode_exl2(layer)[:, :70].astype(np.float32) + bias) < 0.01

    product = linear(stored(tmp_path, layer), processor, 3, bias, outputs=70)
    whole = product(inputs)
    np.testing.assert_allclose(whole, portable, atol=1e-3)
    for rows in (*range(1, 9), 13):
        assert np.array_equal(product(inputs[-rows:]), whole[-rows:])


@pytest.mark.parametrize(("group_size", "act_order", "v2"), [(8, True, False), (64, True, True), (160, False, False)])
def test_gptq_groups_of_any_size_and_zero_points_of_0(tmp_path, group_size, act_order, v2):
    random = np.random.default_rng(2)
    weights = random.normal(size=(160, 40))
    weights[:, ::3] = np.abs(weights[:, ::3]) * np.where(np.arange(160) % 2, 1, 1e-3)[:, None]
    layer = encode_gptq(weights, group_size, random, act_order, v2, least_zero=0)
    matrix = stored(tmp_path, layer, checkpoint_format="gptq_v2" if v2 else "gptq")
    assert np.array_equal(matrix.decode(), decode_gptq(layer, v2)) and relative_error(matrix.decode(), weights) < 0.15
    np.testing.assert_allclose(linear(matrix)(np.eye(160, dtype=np.float32)), decode_gptq(layer, v2), 2e-3, 1e-6)


@EVERY_PROCESSOR
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_plain_weights_give_what_torch_gives(dtype, processor):
    torch.manual_seed(0)
    weights = (torch.randn(45, 61) * torch.logspace(-7, 2, 45)[:, None]).to(dtype)  # subnormal ones too
    product = linear(
        PlainMatrix((weights.view(torch.uint16) if dtype == torch.bfloat16 else weights).numpy()), processor
    )
    for rows in (3, 70):
        inputs = torch.rand(rows, 61) * weights[0].sign()
        found, expected = torch.from_numpy(product(inputs.numpy())), inputs @ weights.float().T
        assert ((found - expected).norm(dim=0) / expected.norm(dim=0)).max() < 1e-4


@pytest.mark.parametrize("answer", EXL3_ANSWERS, ids=lambda answer: f"{answer['codebook']}-{answer['bits']}")
def test_both_exl3_decoders_give_the_known_answers(tmp_path, answer):
    layer = random_exl3(128, 128, answer["codebook"], answer["bits"], np.random.default_rng(0))
    layer["trellis"][0, 0] = (40503 * np.arange(16 * answer["bits"]) + 12345).astype(np.int64).astype(np.int16)
    inner = stored(tmp_path, layer).inner()
    tile = inner[:16, :16].astype(np.float64)
    found = {"row_0": tile[0, :4].tolist(), "column_0": tile[:4, 0].tolist(), "last": tile[-1, -1], "sum": tile.sum()}
    assert found == {key: answer[key] for key in found}
    assert np.array_equal(inner, exl3_inner(layer["trellis"], answer["codebook"]))


EXL3_KINDS = [("mul1", bits) for bits in (1, 1.5, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8)] + [("mcg", 3), ("3inst", 4)]


@pytest.mark.parametrize(
    ("processor", "codebook", "bits"),
    [
        (each, *kind)
        for each in usable_processors()
        for kind in EXL3_KINDS[-13 if each is usable_processors()[0] else -3 :]
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_the_exl3_kernel_finds_every_weight(tmp_path, processor, codebook, bits):
    random = np.random.default_rng(3)
    layer = random_exl3(200, 300, codebook, bits, random)
    matrix, expected = stored(tmp_path, layer), decode_exl3(layer)
    inputs = np.vstack((np.eye(200), random.normal(size=(5, 200)))).astype(np.float32)
    assert relative_error(matrix.decode(), expected) < 1e-5
    assert (
        relative_error(linear(matrix, processor, inputs=200, outputs=300)(inputs), inputs @ expected[:200, :300]) < 1e-3
    )


def test_early_exl3_files_have_only_signs(tmp_path):
    layer = random_exl3(128, 128, "3inst", 2, np.random.default_rng(4))
    layer |= {name: np.sign(layer[name]) for name in ("suh", "svh")}
    signs = {
        name[:2]: ((layer[name].reshape(-1, 16) < 0) @ 2 ** np.arange(16)).astype(np.int16) for name in ("suh", "svh")
    }
    assert relative_error(stored(tmp_path, {"trellis": layer["trellis"], **signs}).decode(), decode_exl3(layer)) < 1e-5


def test_the_neon_path_compiles_to_dot_products(tmp_path, monkeypatch):
    """It can be run only on Arm, where the tests above cover it."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    [neon] = [each for each in PROCESSORS if each.name == "NEON"]
    machine = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine(features="+neon,+dotprod", opt=3)
    modules = {}
    monkeypatch.setattr(compiler, "_load", lambda module, name, _: modules.setdefault(name, module) and 0)
    monkeypatch.setattr("exl_antislop.runtime.cpu.plan.Plan.__init__", lambda *_: None)
    monkeypatch.setattr("exl_antislop.runtime.cpu.plan.Plan.run", lambda *_: None)
    linear(read_matrix(Checkpoint(GOLDEN.parent), "exl2_4bit"), replace(neon, name="not to be run"))
    assembly = machine.emit_assembly(compiler.optimise(modules["_multiply_bytes"], machine))
    assert assembly.count("sdot") == 32 * 32 // 16  # a block's products, sixteen to an instruction


def test_threads_may_multiply_at_the_same_time():
    layer = golden_layers()["exl2_3_2bit"]
    product = linear(read_matrix(Checkpoint(GOLDEN.parent), "exl2_3_2bit"), threads=4)
    errors = []

    def multiply_often(seed):
        inputs = np.random.default_rng(seed).normal(size=(9, 320)).astype(np.float32)
        expected = inputs @ layer["expected"].astype(np.float32)
        errors.extend(relative_error(product(inputs), expected) for _ in range(100))

    threads = [threading.Thread(target=multiply_often, args=(seed,)) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(errors) == 300 and max(errors) < 0.01
