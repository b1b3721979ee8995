"""Each family on the native backend, against its twin under stock transformers."""

import copy
import json
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import transformers

from exl_antislop.errors import LoadError
from exl_antislop.runtime import families
from exl_antislop.runtime.cpu.processors import usable_processors
from tests.backends.emulation import gpu_or_emulation, needs_exllamav2
from tests.backends.reference import error, feed, stock_logits
from tests.exl2_folders import NATIVE_FAMILIES, edit_config, make_family, write_exl2, write_exl3, write_gptq
from tests.runtime.twins import TEXT, check_against_twin, errors_against, open_backend

LONG_ROPE = {"rope_type": "longrope", "short_factor": [2.0] * 12, "long_factor": [5.0] * 12, "rope_theta": 10000.0}
PHI_4 = {"rope_scaling": LONG_ROPE, "partial_rotary_factor": 0.75}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}
VARIANTS = {
    "llama3-rope": ("llama", {"rope_scaling": LLAMA_3 | {"original_max_position_embeddings": 32}}),
    "linear-rope": ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 3.0}}),
    "dynamic-rope": ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 3.0}}),
    "yarn-untruncated": ("llama", {"rope_scaling": YARN | {"truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}}),
    "yarn-and-window": (
        "qwen2",
        {"rope_scaling": YARN, "use_sliding_window": True, "sliding_window": 37, "max_window_layers": 1},
    ),
    "short-longrope": ("phi3", PHI_4 | {"original_max_position_embeddings": 512}),
    "heads-of-80-with-biases": ("llama", {"head_dim": 80, "attention_bias": True, "mlp_bias": True}),
    "seed_oss-output-bias-only": ("seed_oss", {"attention_bias": False, "attention_out_bias": True}),
    "exaone4-no-window": ("exaone4", {"sliding_window": None, "layer_types": ["full_attention"] * 2}),
    "exaone4-text-pattern": (
        "exaone4",
        {"sliding_window_pattern": "LG", "layer_types": ["sliding_attention", "full_attention"]},
    ),
    "one-kv-head-odd-mlp": ("llama", {"num_key_value_heads": 1, "intermediate_size": 203}),
    "dense-layers-among-experts": ("qwen3_moe", {"norm_topk_prob": False, "mlp_only_layers": [0], "num_experts": 40}),
}


@pytest.fixture(scope="module", params=NATIVE_FAMILIES)
def plain(request, tmp_path_factory):
    return make_family(tmp_path_factory.mktemp(request.param), request.param)


def test_plain_weights(plain):
    check_against_twin(open_backend(plain), plain, rounds_to_bytes=False)


@pytest.mark.parametrize("write", [write_exl2, write_exl3, write_gptq])
def test_quantised_weights(plain, tmp_path, write):
    pair = write(plain, tmp_path)
    check_against_twin(open_backend(pair.folder), pair.twin)


def test_a_quantised_copy_gives_the_original(plain, command, tmp_path):
    assert command("quantize", plain, "--no-calibration", "--bits", 8, "-o", "out").code == 0
    assert np.median(errors_against(open_backend(tmp_path / "out"), plain)) < 0.12


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_config_is_followed(tmp_path, variant):
    family, changes = VARIANTS[variant]
    folder = make_family(tmp_path, family, **changes)
    check_against_twin(open_backend(folder), folder, rounds_to_bytes=False)


@pytest.mark.parametrize("backend", ["native", "transformers"])
def test_longrope_has_one_set_of_factors_for_the_whole_cache(tmp_path, backend):
    folder = make_family(tmp_path, "phi3", **PHI_4, original_max_position_embeddings=64, sliding_window=None)
    expected, loaded = stock_logits(folder)(TEXT), open_backend(folder, backend)  # one pass, so with the long factors
    for end in (50, 63, 64, 65, 66, 160):
        assert error(feed(loaded, loaded.slots[0], TEXT[:end])[0], expected[end - 1]) < 5e-3


OLDER_CONFIGS = {
    "gemma3": {
        "rope_theta": 5e4,
        "rope_local_base_freq": 300.0,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    },
    "gemma4_moe": {"global_head_dim": 64, "num_global_key_value_heads": 1},
    "qwen3_5_moe": {"full_attention_interval": 2, "rope_theta": 500.0},
    "smollm3": {"no_rope_layer_interval": 2},
    "exaone4": {},
    "gemma2": {},
}


@pytest.mark.parametrize("family", OLDER_CONFIGS)
def test_keys_that_are_left_out_mean_what_they_do_in_transformers(tmp_path, family):
    left_out = ["rope_parameters", "per_layer_config", "no_rope_layers", "hidden_activation", "rms_norm_eps"]
    left_out += [] if family == "gemma4_moe" else ["layer_types"]
    part = "text_config" if family == "gemma3" else None
    folder = edit_config(make_family(tmp_path, family), left_out, part, **OLDER_CONFIGS[family], use_cache=True)
    check_against_twin(open_backend(folder), folder, rounds_to_bytes=False)


@pytest.mark.parametrize("model_type", families.FAMILIES)
def test_a_key_that_is_left_out_is_asked_for_or_has_transformers_default(model_type):
    small = {"num_hidden_layers": 6, "num_experts": 8, "num_experts_per_tok": 2}
    config = transformers.AutoConfig.for_model(model_type, **small)
    whole, wrong = json.loads(config.to_json_string(use_diff=False)), []
    for key in whole.keys() - {"model_type"}:
        rest = {name: value for name, value in whole.items() if name != key}
        with suppress(LoadError):
            found = families.read_spec(rest)
            if found != families.read_spec(
                json.loads(type(config)(**copy.deepcopy(rest)).to_json_string(use_diff=False))
            ):
                wrong.append(key)
    assert families.read_spec(whole) and not wrong


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_other_types_of_plain_weights(tmp_path, dtype):
    file = make_family(tmp_path, "llama") / "model.safetensors"
    tensors = {name: tensor.to(dtype) for name, tensor in safetensors.torch.load(file.read_bytes()).items()}
    safetensors.torch.save_file(tensors, file, {"format": "pt"})
    check_against_twin(open_backend(tmp_path), tmp_path, rounds_to_bytes=False)


@pytest.mark.parametrize("processor", usable_processors(), ids=lambda processor: processor.name)
def test_each_processor_in_each_cache_mode(tmp_path, monkeypatch, processor):
    monkeypatch.setenv("EXL_ANTISLOP_CPU", processor.name)
    folder = make_family(tmp_path, "qwen3_5_moe", head_dim=64)
    check_against_twin(open_backend(folder), folder, rounds_to_bytes=False)
    errors = errors_against(open_backend(folder, cache_mode="q8"), folder)
    assert 1e-3 < np.median(errors) < 0.02  # a byte's rounding is 0.5% of a typical number


@pytest.mark.parametrize("family", ["phi3", "mixtral", "gemma3"])
def test_transformers_still_runs_packed_weights_when_asked(tmp_path, family):
    pair = write_exl2(make_family(tmp_path / "plain", family), tmp_path)
    check_against_twin(open_backend(pair.folder, "transformers"), pair.twin)


@pytest.mark.parametrize("write", [write_exl2, write_exl3, write_gptq])
def test_packed_weights_of_another_family_go_to_transformers(tmp_path, write):
    pair = write(
        make_family(tmp_path / "plain", "llama", architecture="olmoe", num_experts=2, num_experts_per_tok=2), tmp_path
    )
    backend = open_backend(pair.folder, backend=None)
    assert backend.name == "transformers"
    check_against_twin(backend, pair.twin)


KNOWN_TO_EXLLAMAV2 = [
    "llama",
    "mistral",
    "mistral3",
    "mixtral",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "gemma",
    "gemma2",
    "gemma3",
    "phi3",
]


@needs_exllamav2
@pytest.mark.parametrize("family", KNOWN_TO_EXLLAMAV2)
def test_a_folder_that_exllamav2s_converter_puts_together(tmp_path, family):
    """Its last stage writes the files: it asks for each quantised layer by name, and stores the rest its own way."""
    plain = make_family(tmp_path / "plain", family, head_dim=64)
    pair = write_exl2(plain, tmp_path)
    stored = safetensors.numpy.load_file(pair.folder / "output.safetensors")
    (tmp_path / "out_tensor").mkdir()
    for layer in (name.removesuffix(".q_weight") for name in stored if name.endswith(".q_weight")):
        own = {name: tensor for name, tensor in stored.items() if name.startswith(f"{layer}.")}
        safetensors.numpy.save_file(own, tmp_path / "out_tensor" / f"{layer}.safetensors")
    with gpu_or_emulation():
        from exllamav2.conversion.compile import compile_model

        from exl_antislop.backends.exllamav2.config import build_model
        from exl_antislop.models.inspection import inspect_model
        from exl_antislop.models.options import LoadOptions

        model = build_model(inspect_model(plain, family), LoadOptions()).model
        model.load(lazy=True)
        job = {"out_dir": str(tmp_path), "shard_size": 8192, "compile_full": str(tmp_path / "converted")}
        job |= {
            "bits": 4.7,
            "head_bits": 6,
            "dataset_rows": 1,
            "length": 1,
            "cal_dataset": None,
            "status_output": False,
        }
        compile_model(job, lambda: None, model)
    converted = tmp_path / "converted"
    if family == "qwen3":
        tensors = safetensors.numpy.load_file(converted / "output.safetensors")
        assert tensors["model.layers.0.self_attn.q_norm.weight"].shape == (4, 64)
    assert json.loads((converted / "config.json").read_text())["quantization_config"]["quant_method"] == "exl2"
    check_against_twin(open_backend(converted), pair.twin)
