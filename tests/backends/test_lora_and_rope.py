"""Adapters against peft's merged model, and scaled RoPE against transformers' own. With a GPU, these run on it."""

import json
import re
import shutil
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import save_file
from safetensors.torch import load_file

from benchmarks.models import finish_gguf, make_small_model, write_gguf
from exl_antislop import AntislopError, Engine
from exl_antislop.backends.exllamav2.cuda import import_exllamav2
from exl_antislop.backends.registry import load_backend
from exl_antislop.models.options import LoadOptions
from tests.backends import emulation, hybrids
from tests.backends.reference import HAS_GPU, error, feed, needs_llama_cpp, stock_logits
from tests.exl2_folders import edit_config, edit_tensors, make_family, write_exl2, write_exl3, write_gptq
from tests.runtime import gpu_emulation

TOKENS = list(range(100, 700, 10))
EXLLAMAV2 = emulation.needs_exllamav2
# How a model is run: its weights, and where.
WAYS = [
    "plain-cpu",
    "exl2-cpu",
    "exl3-cpu",
    "gptq-cpu",
    "plain-transformers",
    "exl2-transformers",
    pytest.param("plain-gpu", marks=pytest.mark.skipif(not HAS_GPU, reason="this needs a real GPU")),
    pytest.param("exl3-gpu", marks=gpu_emulation.needs_triton),
    *(pytest.param(way, marks=EXLLAMAV2) for way in ("plain-streaming", "exl2-streaming", "exl2-paged", "gptq-paged")),
    pytest.param("gguf-llama_cpp", marks=needs_llama_cpp),
]


@pytest.fixture(scope="module")
def models(small_folder, tmp_path_factory):
    """Each kind of weights, and a plain twin with the same values."""
    return {
        "plain": SimpleNamespace(folder=small_folder, twin=small_folder),
        "exl2": write_exl2(small_folder, tmp_path_factory.mktemp("exl2")),
        "exl3": write_exl3(small_folder, tmp_path_factory.mktemp("exl3")),
        "gptq": write_gptq(small_folder, tmp_path_factory.mktemp("gptq"), act_order=True),
        "gguf": SimpleNamespace(
            folder=write_gguf(small_folder, tmp_path_factory.mktemp("gguf") / "model.gguf"), twin=small_folder
        ),
    }


@contextmanager
def loaded(folder, where="cpu", **options):
    backend, machine = None, nullcontext()
    if where in ("cpu", "transformers"):
        options["device"] = "cpu"
        backend = None if where == "cpu" else where
    elif where == "gpu":
        backend, machine = "native", gpu_emulation.gpu_or_emulation()
    elif where == "llama_cpp":
        backend = where
    else:
        backend, machine = "exllamav2", emulation.gpu_or_emulation(flash=True)
        options["slots"] = 2 if where == "paged" else 1
    with machine:
        if backend == "exllamav2":
            import_exllamav2()
        options = {"max_seq_len": 256, "chunk_size": 40, "progress": False} | options
        running = load_backend(folder, backend, LoadOptions(**options))
        yield running
        running.unload()


def assert_runs_as(reference, not_as, folder, way="plain-cpu", **options):
    """Over a prompt, single tokens and a rewind. The CPU kernel rounds activations to bytes, hence its tolerance."""
    tolerance = {"plain-transformers": 1e-4, "plain-cpu": 5e-3}.get(way, 0.02)
    if way in ("exl2-cpu", "gptq-cpu", "exl2-transformers"):
        tolerance = 0.08
    expected = stock_logits(reference)(TOKENS)
    with loaded(folder, way.split("-")[1], **options) as backend:
        slot = backend.slots[0]
        for end in (50, 60) if way == "exl3-gpu" else (50, 51, 52, 53, 48, 60):
            backend.rewind(slot, end - 1)
            [row] = feed(backend, slot, TOKENS[:end])
            assert error(row, expected[end - 1]) < tolerance
        assert error(row, stock_logits(not_as)(TOKENS)[-1]) > 0.2


def write_adapter(base, folder, scale=1.0, **settings):
    """A random adapter, and the model into which peft has merged it at this scale."""
    import peft

    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    model = peft.get_peft_model(
        model, peft.LoraConfig(**{"r": 8, "lora_alpha": 16, "target_modules": "all-linear"} | settings)
    )
    torch.manual_seed(1)
    for name, weights in model.named_parameters():
        if ".lora_" in name:
            torch.nn.init.normal_(weights, std=0.08)
    model.save_pretrained(folder / "adapter")
    for layer in model.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer):
            layer.scale_layer(scale)
    model.merge_and_unload().save_pretrained(folder / "merged")
    return folder / "adapter", folder / "merged"


def as_gguf(adapter):
    import gguf

    writer = gguf.GGUFWriter(adapter / "adapter.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 16)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for name, values in load_file(adapter / "adapter_model.safetensors").items():
        layer, factor = name.removeprefix("base_model.model.").removesuffix(".weight").rsplit(".", 1)
        if factor == "lora_B" and layer.endswith(("q_proj", "k_proj")):  # llama.cpp rotates neighbours, not halves
            values = values.unflatten(0, (-1, 2, 16)).transpose(1, 2).reshape(values.shape)
        writer.add_tensor(f"{names.get_name(layer)}.weight.{factor.lower()}", values.numpy())
    finish_gguf(writer)
    return adapter / "adapter.gguf"


@pytest.mark.parametrize("way", WAYS)
def test_an_adapter_matches_pefts_merged_model(models, tmp_path, way):
    model = models[way.split("-")[0]]
    adapter, merged = write_adapter(model.twin, tmp_path, scale=0.5)
    if way.startswith("gguf"):
        adapter = as_gguf(adapter)
    assert_runs_as(merged, model.twin, model.folder, way, lora=adapter, lora_scale=0.5)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {"use_rslora": True, "rank_pattern": {"q_proj": 4}, "alpha_pattern": {r"1\.mlp\.up_proj": 3}}),
        ("gpt2", {"fan_in_fan_out": True}),
        ("qwen3_5_text", {}),
    ],
)
def test_other_adapters_and_models(tmp_path, architecture, settings):
    base = make_small_model(tmp_path / "base", architecture, **hybrids.FAMILIES.get(architecture, {}))
    adapter, merged = write_adapter(base, tmp_path, **settings)
    assert_runs_as(merged, base, base, lora=adapter)


@pytest.mark.parametrize("family", ["phi3", "gemma3"])  # fused layers that EXL2 stores apart; names under a prefix
def test_an_adapter_finds_layers_that_are_stored_otherwise(tmp_path, family):
    pair = write_exl2(make_family(tmp_path / "plain", family), tmp_path)
    adapter, merged = write_adapter(pair.twin, tmp_path)
    assert_runs_as(merged, pair.twin, pair.folder, "exl2-cpu", lora=adapter)


@pytest.mark.parametrize("way", ["plain-cpu", "exl2-cpu", "plain-transformers"])
def test_an_adapter_on_the_head_may_hold_its_frozen_weights_too(models, tmp_path, way):
    model = models[way.split("-")[0]]
    adapter, merged = write_adapter(model.twin, tmp_path, target_modules=["lm_head", "v_proj"])
    assert "base_model.model.lm_head.base_layer.weight" in load_file(adapter / "adapter_model.safetensors")
    assert_runs_as(merged, model.twin, model.folder, way, lora=adapter)


def test_an_adapter_on_some_of_the_experts(tmp_path):
    base, random = make_family(tmp_path / "base", "qwen3_moe"), np.random.default_rng(0)
    factors, layers = {}, {f"model.layers.0.mlp.experts.{number}.up_proj": number + 1 for number in range(6)}

    def merge(tensors):
        for layer, rank in layers.items():
            down, up = random.normal(0, 0.3, (rank, 128)), random.normal(0, 0.3, (64, rank))
            factors.update({f"{layer}.lora_A.weight": down, f"{layer}.lora_B.weight": up})
            tensors[f"{layer}.weight"] = (tensors[f"{layer}.weight"] + up @ down * 2 / rank).astype(np.float32)

    merged = edit_tensors(shutil.copytree(base, tmp_path / "merged"), merge)
    (tmp_path / "adapter_config.json").write_text('{"lora_alpha": 2}')
    save_file(factors, tmp_path / "adapter_model.safetensors")
    assert_runs_as(merged, base, base, lora=tmp_path)


def test_an_adapter_comes_from_the_hub_in_the_older_format(small_folder, tmp_path, monkeypatch):
    adapter, merged = write_adapter(small_folder, tmp_path)
    torch.save(load_file(adapter / "adapter_model.safetensors"), adapter / "adapter_model.bin")
    (adapter / "adapter_model.safetensors").unlink()
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot := mock.Mock(return_value=adapter))
    assert_runs_as(merged, small_folder, small_folder, lora="owner/name")
    assert "adapter_model*.bin" in snapshot.call_args.kwargs["allow_patterns"]


@pytest.fixture(scope="module")
def good_adapter(small_folder, tmp_path_factory):
    return write_adapter(small_folder, tmp_path_factory.mktemp("lora"))[0]


def configured(**changes):
    def change(adapter):
        file = adapter / "adapter_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    return change


def renamed(old, new):
    def rename(tensors):
        tensors.update({name.replace(old, new): tensors.pop(name) for name in list(tensors) if old in name})

    return lambda adapter: edit_tensors(adapter, rename)


FAULTS = {
    "with use_dora cannot be applied": configured(use_dora=True),
    "of the type IA3": configured(peft_type="IA3"),
    "started by pissa_niter_4": configured(init_lora_weights="pissa_niter_4"),
    "adapter_config.json: lora_alpha": configured(lora_alpha="much"),
    "which is no LoRA of a linear layer": renamed("layers.1.mlp.up_proj.lora_A", "embed_tokens"),
    "lacks a matching lora_A and lora_B": renamed("layers.1.mlp.up_proj.lora_A", "layers.5.mlp.up_proj.lora_A"),
    "has no layer model.layers.7": renamed("layers.1.", "layers.7."),
    "its model.layers.0.self_attn.q_proj is 256 by 128": renamed("0.mlp.up_proj", "0.self_attn.q_proj"),
    "is cut off or damaged": lambda adapter: (adapter / "adapter_model.safetensors").write_text("cut"),
    "is not a folder with an adapter_config.json": lambda adapter: (adapter / "adapter_config.json").unlink(),
    "does not exist": shutil.rmtree,
}


@pytest.mark.parametrize("message", FAULTS)
def test_an_adapter_is_applied_whole_or_refused(small_folder, good_adapter, tmp_path, message):
    adapter = shutil.copytree(good_adapter, tmp_path / "adapter")
    FAULTS[message](adapter)
    with pytest.raises(AntislopError, match=re.escape(message)):
        Engine.load(small_folder, lora=adapter, device="cpu", progress=False)


def test_options_that_are_mixed_up(small_folder, good_adapter):
    with pytest.raises(AntislopError, match="lora_scale needs an adapter"):
        Engine.load(small_folder, lora_scale=0.5)
    with pytest.raises(AntislopError, match="Give it with --lora"):
        Engine.load(good_adapter)


@needs_llama_cpp
def test_a_gguf_model_takes_only_a_gguf_adapter(models, good_adapter):
    file = models["gguf"].folder
    for adapter, message in ((good_adapter, "convert_lora_to_gguf.py"), (file, "cannot load the adapter")):
        with pytest.raises(AntislopError, match=message):
            Engine.load(file, lora=adapter, progress=False)


@EXLLAMAV2
def test_exllamav2_refuses_an_adapter_that_it_would_add_after_a_norm(good_adapter, tmp_path):
    loading = loaded(make_family(tmp_path, "gemma2"), "streaming", lora=good_adapter)
    with pytest.raises(AntislopError, match="does not apply an adapter rightly to Gemma2"), loading:
        pass


def scaled_by_config(folder, target, rope, width=32):
    """A copy with transformers' own linear scaling by 2, and the base that an alpha of 3 gives."""
    config = json.loads((folder / "config.json").read_text())["rope_parameters"]
    own = config[rope] if rope else config
    own.update(rope_type="linear", factor=2.0, rope_theta=own["rope_theta"] * 3 ** (width / (width - 2)))
    return edit_config(shutil.copytree(folder, target), rope_parameters=config)


@pytest.mark.parametrize("way", [way for way in WAYS if "gptq" not in str(way) and "exl3-gpu" not in str(way)])
def test_scaled_rope_matches_transformers(models, tmp_path, way):
    model = models[way.split("-")[0]]
    scaled = scaled_by_config(model.twin, tmp_path / "scaled", rope=None)
    assert_runs_as(scaled, model.twin, model.folder, way, rope_scale=2, rope_alpha=3)


def test_the_rope_of_sliding_layers_is_not_scaled(tmp_path):
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 8, "query_pre_attn_scalar": 4}
    folder = make_small_model(tmp_path / "plain", "gemma3_text", **layers)
    scaled = scaled_by_config(folder, tmp_path / "scaled", rope="full_attention")
    assert_runs_as(scaled, folder, folder, rope_scale=2, rope_alpha=3)


def test_scaling_lengthens_the_context(small_folder):
    with Engine.load(small_folder, rope_alpha=1.5, progress=False) as engine:
        assert engine.max_seq_len == 3072
    with pytest.raises(AntislopError, match="holds at most 4096 tokens"):
        Engine.load(small_folder, rope_scale=2, max_seq_len=4097, progress=False)


@pytest.mark.parametrize("where", ["cpu", pytest.param("streaming", marks=EXLLAMAV2)])
@pytest.mark.parametrize(
    ("architecture", "changes", "message"),
    [
        ("gpt2", {"num_key_value_heads": 4}, "has no RoPE"),
        ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}, "a scaling of its own .linear"),
    ],
)
def test_scaling_is_refused_where_it_would_be_lost(tmp_path, where, architecture, changes, message):
    folder = make_small_model(tmp_path, architecture, **changes)
    with (
        pytest.raises(AntislopError, match=f"--rope-alpha does not apply.*{message}"),
        loaded(folder, where, rope_alpha=2),
    ):
        pass


@needs_llama_cpp
@pytest.mark.parametrize("family", ["mamba", "granitemoehybrid"])
def test_scaling_is_refused_for_a_gguf_model_without_rope(tmp_path, family):
    with pytest.raises(AntislopError, match="has no RoPE"):
        Engine.load(hybrids.write_gguf(hybrids.make_hybrid(tmp_path, family)), rope_scale=2, progress=False)
