"""`exl-antislop quantize`. Its folders are read back by the tests' own decoder, and by the real exllamav2 package."""

import json
import re
import resource
import shutil
import signal

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from benchmarks.models import make_small_model
from exl_antislop import Engine
from exl_antislop.backends.registry import load_backend
from exl_antislop.models.options import LoadOptions
from exl_antislop.runtime.quantize import writing
from exl_antislop.runtime.quantize.divergence import SAMPLE_TEXT
from exl_antislop.runtime.quantize.rounding import round_to_exl2
from tests.backends.emulation import gpu_or_emulation, needs_exllamav2
from tests.backends.reference import error, feed, stock_logits
from tests.exl2_folders import FAMILIES, decode_exl2, make_family, write_exl2

TOKENS = list(range(100, 140))


def decoded(weights, bits):
    layer = {part: tensor.numpy() for part, tensor in round_to_exl2(weights, bits).items()}
    return torch.from_numpy(decode_exl2(layer).T[: len(weights)].astype(np.float32))


@pytest.mark.parametrize("bits", [4, 5, 6, 8])
def test_the_error_is_that_of_an_even_grid(bits):
    weights = torch.randn(70, 256, generator=torch.Generator().manual_seed(0)) / 50
    # The largest of 32 normal numbers is about 2.35 deviations, and an even grid's error is its step over √12.
    expected = 2.35 / (2 ** (bits - 1) - 0.5) / 12**0.5
    assert (decoded(weights, bits) - weights).norm() / weights.norm() == pytest.approx(expected, rel=0.15)


def test_inputs_with_large_weights_do_not_spoil_the_others():
    weights = torch.randn(64, 256, generator=torch.Generator().manual_seed(0)) / 50
    weights[:, ::8] *= 100
    weights[:, 1::8] = 0
    wrong = decoded(weights, 4) - weights
    assert wrong[:, 2::8].norm() / weights[:, 2::8].norm() < 0.12 and not wrong[:, 1::8].any()


def typical_error(folder, backend, plain):
    loaded = load_backend(folder, backend, LoadOptions(max_seq_len=256, progress=False))
    rows = feed(loaded, loaded.slots[0], TOKENS, 8)
    loaded.unload()
    return np.median([*map(error, rows, stock_logits(plain)(TOKENS)[-8:])])


@needs_exllamav2
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_is_written_so_that_exllamav2_gives_the_original(command, tmp_path, family):
    rope = {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 500.0}} if family == "llama" else {}
    plain = make_family(tmp_path / "plain", family, head_dim=64, **rope)
    assert command("quantize", plain, "--bits", 8, "--no-calibration", "-o", "out").code == 0
    if family != "gemma3_text":  # ExLlamaV2 knows Gemma 3 only with its vision tower
        with gpu_or_emulation():
            assert typical_error(tmp_path / "out", "exllamav2", plain) < 0.07
    if rope:  # where ExLlamaV2 looks when other programs run it
        config = json.loads((tmp_path / "out" / "config.json").read_text())
        assert (config["rope_theta"], config["rope_scaling"]) == (500.0, {"rope_type": "linear", "factor": 2.0})


def test_the_report_gives_the_divergence_of_what_was_written(command, small_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_SHARD_BYTES", 200_000)
    result = command("quantize", small_folder, "--no-calibration", "-o", "deep/out")
    shards = list((tmp_path / "deep" / "out").glob("output*.safetensors"))
    stored = {name: tensor for shard in shards for name, tensor in load_file(shard).items()}
    twin, weights = shutil.copytree(small_folder, tmp_path / "twin"), load_file(small_folder / "model.safetensors")
    for name, original in weights.items():
        prefix = name.removesuffix("weight")
        if name not in stored:
            layer = {key.removeprefix(prefix): tensor for key, tensor in stored.items() if key.startswith(prefix)}
            assert set(layer["q_groups"][::2]) == {6 if prefix == "lm_head." else 4}
            weights[name] = np.ascontiguousarray(decode_exl2(layer).T[: len(original)])
    save_file(weights, twin / "model.safetensors", {"format": "pt"})

    with Engine.load(small_folder, progress=False) as engine:
        tokens = engine.tokenize(SAMPLE_TEXT)
    p, q = (torch.from_numpy(stock_logits(folder)(tokens)[1:]).softmax(-1) for folder in (small_folder, twin))
    reported = float(re.search(r"from the original: ([\d.]+)", result.out)[1])
    assert len(shards) > 1 and reported == pytest.approx((p * (p / q).log()).sum(-1).mean().item(), rel=0.05)


def test_a_full_disk_gives_one_message_and_leaves_nothing(command, small_folder, tmp_path):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        result = command("quantize", small_folder, "-o", "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert result.code == 1 and re.fullmatch(
        r"A rounded copy .*\nexl-antislop: .*out cannot be written: .*too large.*\n", result.err
    )
    assert not list(tmp_path.iterdir())


def test_fused_layers_whose_parts_need_padding(command, tmp_path):
    plain = make_family(tmp_path / "plain", "phi3", head_dim=80, num_key_value_heads=1)
    assert command("quantize", plain, "--bits", 8, "-o", "out").code == 0
    assert typical_error(tmp_path / "out", "native", plain) < 0.07


def test_a_second_run_on_one_output_is_refused(command, small_folder, tmp_path):
    with writing.new_folder(tmp_path / "out") as partial:
        (partial / "config.json").write_text("{}")
        assert "another run is writing" in command("quantize", small_folder, "-o", "out").err
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["config.json"]


def test_an_empty_output_folder_is_filled_in_place_with_files_that_others_can_read(command, small_folder, tmp_path):
    """A mount point can be neither removed nor renamed."""
    (tmp_path / "out" / "lost+found").mkdir(parents=True)
    (tmp_path / "usual").touch()
    before = (tmp_path / "out").stat().st_ino
    assert command("quantize", small_folder, "--no-calibration", "-o", "out").code == 0
    assert (tmp_path / "out").stat().st_ino == before
    assert {file.stat().st_mode for file in (tmp_path / "out").glob("*.*")} == {(tmp_path / "usual").stat().st_mode}


def interrupt(*_):
    raise KeyboardInterrupt


def test_interrupted_rounding_leaves_nothing(command, small_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(writing.shutil, "copyfile", interrupt)
    assert command("quantize", small_folder, "--no-calibration", "-o", "out").code == 130
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_quantised_is_refused_by_its_cause(command, small_folder, tmp_path):
    huge = shutil.copytree(small_folder, tmp_path / "huge")
    weights = load_file(huge / "model.safetensors")
    save_file(weights | {"model.norm.weight": np.full(128, 1e6, np.float32)}, huge / "model.safetensors")
    cases = {
        "EXL2 weights, and quantize needs plain": write_exl2(small_folder, tmp_path).folder,
        "does not know the model type 'gpt_neox'": make_small_model(tmp_path / "neox", "gpt_neox"),
        "has 200 inputs, and EXL2 needs a multiple of 32": make_small_model(tmp_path / "odd", intermediate_size=200),
        "holds values that float16": huge,
    }
    for message, source in cases.items():
        assert message in command("quantize", source, "-o", "out").err and not (tmp_path / "out").exists()
    assert "exists already" in command("quantize", small_folder, "-o", huge).err and (huge / "config.json").exists()


def test_the_default_model_is_quantised_once(monkeypatch, tmp_path, small_folder, caplog):
    asked = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **_: asked.append(name) or small_folder)
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda *_: tmp_path)
    for _ in range(2):
        with caplog.at_level("INFO", "exl_antislop"), Engine.load(progress=False) as engine:
            assert engine.model == "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    assert asked == [engine.model] and caplog.text.count("it is a folder of 6-bit EXL2 weights") == 2
    with Engine.load(dtype="bfloat16", progress=False) as engine:
        assert engine.model == "HuggingFaceTB/SmolLM2-360M-Instruct"
