"""Calibrated `quantize`: its forward pass, error feedback, the choice of widths, and the command."""

import re
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from benchmarks.models import english_text
from exl_antislop.backends.registry import load_backend
from exl_antislop.cli.calibration_text import passages_of
from exl_antislop.models.inspection import read_config
from exl_antislop.models.options import LoadOptions
from exl_antislop.runtime.cpu.processors import usable_processors
from exl_antislop.runtime.forward import run_layers
from exl_antislop.runtime.loader import Weights
from exl_antislop.runtime.quantize import calibration
from exl_antislop.runtime.quantize.gptq import Hessian, round_with_feedback
from exl_antislop.runtime.quantize.rounding import round_to_exl2
from exl_antislop.runtime.quantize.torch_ops import TorchOps
from exl_antislop.tokenizers.loading import load_tokenizer
from tests.backends.emulation import gpu_or_emulation, needs_exllamav2
from tests.backends.reference import error, feed, stock_logits
from tests.exl2_folders import NATIVE_FAMILIES, decode_exl2, make_family
from tests.runtime.twins import errors_against, open_backend

TOKENS = list(range(100, 250))


@pytest.fixture
def own_text(tmp_path):
    (tmp_path / "text.txt").write_text(english_text()[:20_000], "utf-8")
    return "--calibration", tmp_path / "text.txt"


def stored(folder):
    return {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}


def widths(tensors, within=""):
    return np.concatenate([each[::2] for name, each in tensors.items() if re.search(f"{within}.*q_groups", name)])


def decoded(packed, outputs):
    layer = {part: tensor.numpy() for part, tensor in packed.items()}
    return torch.from_numpy(decode_exl2(layer).T[:outputs].astype(np.float32))


@pytest.mark.parametrize("family", NATIVE_FAMILIES)
def test_the_forward_pass_is_that_of_transformers(tmp_path, family):
    folder = make_family(tmp_path, family)
    weights = Weights.open(folder, read_config(folder))
    ops, spec = TorchOps(weights, torch.device("cpu"), torch.float32), weights.spec
    hidden = run_layers(ops, spec, range(len(spec.layers)), ops.embed(torch.tensor([TOKENS[::-1], TOKENS])))
    assert max(map(error, ops.logits(hidden)[1].numpy(), stock_logits(folder)(TOKENS))) < 0.002


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("processor", usable_processors(), ids=lambda processor: processor.name)
def test_feedback_lowers_the_error_on_unseen_inputs(monkeypatch, processor, dtype):
    monkeypatch.setenv("EXL_ANTISLOP_CPU", processor.name)
    torch.manual_seed(0)
    x = torch.randn(5000, 40) @ torch.randn(40, 640) + torch.randn(5000, 640)
    weights = torch.randn(70, 640) / 50
    packed, rounded = round_with_feedback(weights, Hessian(x[:4000].to(dtype)), [4] * 20)
    with_feedback, without = (decoded(each, 70) - weights for each in (packed, round_to_exl2(weights, 4)))
    assert (x[4000:] @ with_feedback.T).norm() < 0.5 * (x[4000:] @ without.T).norm()
    assert torch.allclose(rounded.float(), weights + with_feedback, atol=1e-3)


def test_each_width_has_the_error_of_its_grid_whatever_the_order():
    weights, bits = torch.randn(256, 192, generator=torch.Generator().manual_seed(0)), [3, 8, 2, 5, 4, 6]
    packed, _ = round_with_feedback(weights, Hessian(torch.zeros(0, 192)), bits)
    errors = (decoded(packed, 256) - weights).view(256, 6, 32).square().mean((0, 2)).sqrt()
    assert packed["q_groups"][::2].tolist() == [8, 6, 5, 4, 3, 2]
    # The largest of 32 normal numbers is about 2.35 deviations, and an even grid's error is its step over √12.
    assert errors.tolist() == pytest.approx([2.35 / 2 ** (each - 1) / 12**0.5 for each in bits], rel=0.15)


@pytest.mark.parametrize("bits", [2.7, 4.25, 7])
def test_the_files_keep_to_the_budget(command, small_folder, tmp_path, own_text, bits):
    result = command("quantize", small_folder, "--bits", bits, *own_text, "-o", "out")
    weights = sum(each.size for name, each in stored(small_folder).items() if "_proj." in name)
    taken = 8 * sum(each.nbytes for name, each in stored(tmp_path / "out").items() if "_proj." in name) / weights
    assert bits - 0.03 < taken <= bits and f"{taken:.2f} bits a weight" in result.out


def test_bits_go_to_the_layer_that_matters(command, small_folder, tmp_path, own_text):
    source, weights = shutil.copytree(small_folder, tmp_path / "source"), stored(small_folder)
    weights["model.layers.0.mlp.down_proj.weight"] /= 100
    save_file(weights, source / "model.safetensors")
    assert command("quantize", source, "--bits", 5, *own_text, "-o", "out").code == 0
    written = stored(tmp_path / "out")
    assert set(widths(written, r"0\.mlp")) == {4} and widths(written, r"1\.mlp").mean() > 4.3


@pytest.mark.parametrize("family", ["qwen3_5_moe", "gemma4"])
def test_experts_recurrent_layers_and_shared_caches_are_calibrated(command, tmp_path, own_text, family):
    plain = make_family(tmp_path / "plain", family)
    assert command("quantize", plain, "--bits", 8, *own_text, "--calibration-tokens", 512, "-o", "out").code == 0
    assert np.median(errors_against(open_backend(tmp_path / "out"), plain)) < 0.12


@needs_exllamav2
def test_exllamav2_reads_mixed_widths_as_the_native_backend_does(command, tmp_path):
    plain = make_family(tmp_path / "plain", "llama", head_dim=64)
    assert command("quantize", plain, "--bits", 3.6, "-o", "out").code == 0
    assert len(set(widths(stored(tmp_path / "out"), "layers"))) >= 3
    assert not list((tmp_path / "out").glob(".*")) and all(file.is_file() for file in (tmp_path / "out").iterdir())
    ours = open_backend(tmp_path / "out")
    with gpu_or_emulation():
        theirs = load_backend(tmp_path / "out", "exllamav2", LoadOptions(max_seq_len=256, progress=False))
        rows = [feed(backend, backend.slots[0], TOKENS[:40], 8) for backend in (theirs, ours)]
    assert np.median([error(a, b.take(np.arange(len(b)))) for a, b in zip(*rows, strict=True)]) < 0.05


def test_an_interrupted_run_goes_on_to_the_same_files(command, small_folder, tmp_path, monkeypatch):
    assert command("quantize", small_folder, "-o", "whole").code == 0
    started = []

    def interrupted_once(ops, spec, layers, inputs):
        started.append(layers.start)
        hidden = run_layers(ops, spec, layers, inputs)
        if started == [0, 1]:
            raise KeyboardInterrupt
        return hidden

    monkeypatch.setattr(calibration, "run_layers", interrupted_once)
    assert command("quantize", small_folder, "-o", "out").code == 130
    assert not (tmp_path / "out" / "config.json").exists()
    assert "unfinished run, which differs in --bits." in command("quantize", small_folder, "--bits", 5, "-o", "out").err
    assert command("quantize", small_folder, "-o", "out").code == 0 and started == [0, 1, 1]
    whole, resumed = stored(tmp_path / "whole"), stored(tmp_path / "out")
    assert whole.keys() == resumed.keys() and all(np.array_equal(whole[name], resumed[name]) for name in whole)


def test_passages_come_from_all_of_a_long_text_and_are_all_of_a_short_one(small_folder):
    tokenizer = load_tokenizer(small_folder, 1000)
    long = "".join(f"{word} " * 20_000 for word in ("north", "south", "above", "below"))
    found = [tokenizer.decode(passage).split()[5] for passage in passages_of(long, 2048, tokenizer)]
    assert found == ["north", "south", "above", "below"]
    short = english_text()[:6000]
    assert len(passages_of(short, 20_000, tokenizer)) == len(tokenizer.encode(short)) // 512


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--bits", "4.5", "--no-calibration"], "--bits must be 4, 5, 6 or 8"),
        (["--calibration", "short.txt", "--no-calibration"], "does not go with"),
        (["--calibration", "short.txt"], "needs at least 512"),
        (["--calibration", "absent.txt"], "absent.txt"),
        (["--encoding", "cp932"], "--encoding is for"),
        (["--device", "cuda:99"], "--device must be cpu"),
    ],
)
def test_bad_flags_are_refused_by_their_cause(command, small_folder, tmp_path, flags, message):
    (tmp_path / "short.txt").write_text("Too short.")
    result = command("quantize", small_folder, *flags, "-o", "out")
    assert result.code and message in result.err and not (tmp_path / "out").exists()
