"""A folder that would give nonsense is refused by its cause, and one that is only unusual runs."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy

from exl_antislop import AntislopError, Engine
from exl_antislop.backends.base import Feed
from exl_antislop.runtime.errors import OutOfRange
from exl_antislop.runtime.families import read_spec
from exl_antislop.runtime.loader import Weights
from exl_antislop.runtime.quantize.divergence import logits_after_each
from tests.backends.reference import feed
from tests.exl2_folders import edit_config, edit_tensors, make_family, write_exl2, write_exl3, write_gptq
from tests.runtime.twins import TEXT, check_against_twin, open_backend
from tests.test_fuzz import mutated_value, rounds

UP = "model.layers.1.mlp.up_proj"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("qwen2")
    plain = make_family(scratch / "plain", "qwen2")
    return {"plain": plain, "exl2": write_exl2(plain, scratch).folder, "exl3": write_exl3(plain, scratch).folder}


@pytest.fixture
def copy_of(originals, tmp_path):
    return lambda kind: shutil.copytree(originals[kind], tmp_path / kind)


def with_a_nan(tensor):
    return np.where(np.arange(tensor.size).reshape(tensor.shape) == 1, np.float16("nan"), tensor)


@pytest.mark.parametrize(
    ("kind", "name", "change", "message"),
    [
        ("exl2", f"{UP}.q_scale", None, f"lacks the tensor {UP}.q_scale"),
        ("exl2", f"{UP}.q_weight", None, f"lacks the tensor {UP}.q_weight"),
        ("exl2", f"{UP}.q_invperm", None, f"lacks the tensor {UP}.q_invperm"),
        ("exl2", "model.norm.weight", None, "lacks the tensor model.norm.weight"),
        ("exl2", "model.layers.0.self_attn.k_proj.bias", None, "lacks the tensor model.layers.0.self_attn.k_proj.bias"),
        ("exl2", "model.norm.weight", lambda tensor: tensor[:64], r"size \(64,\), and config.json asks for \(128,\)"),
        ("exl2", f"{UP}.q_weight", lambda tensor: tensor[:-4], "do not fit together"),
        ("exl2", f"{UP}.q_weight", lambda tensor: tensor.astype(np.int16), "q_weight holds I16"),
        ("exl2", f"{UP}.q_scale", lambda tensor: tensor[:, :-1], "q_scale has the shape"),
        ("exl2", f"{UP}.q_groups", lambda tensor: tensor + 1000, "q_groups names a width"),
        ("exl2", f"{UP}.q_invperm", lambda tensor: tensor * 2, "q_invperm is no permutation"),
        ("exl2", f"{UP}.q_scale_max", with_a_nan, "q_scale_max holds a NaN"),
        ("exl2", "model.layers.0.input_layernorm.weight", with_a_nan, "input_layernorm.weight in .* holds a NaN"),
        ("exl2", "model.embed_tokens.weight", with_a_nan, "computed the number nan"),
        ("exl3", f"{UP}.trellis", lambda tensor: tensor[:, :, :-2], "trellis has .* bits a weight"),
        ("exl3", f"{UP}.trellis", lambda tensor: tensor[:, :8], "svh has the shape"),
        ("exl3", f"{UP}.suh", with_a_nan, "suh holds a NaN"),
        ("plain", f"{UP}.weight", with_a_nan, "computed the number nan"),
        ("plain", f"{UP}.weight", lambda tensor: tensor.astype(np.int16), "weight holds I16"),
        ("plain", "model.layers.0.self_attn.v_proj.bias", lambda tensor: tensor + np.float32(7e4), "finite float16"),
        ("plain", "model.layers.1.self_attn.k_proj.bias", lambda tensor: tensor + np.float32(7e4), "finite float16"),
    ],
)
def test_a_missing_misshapen_or_damaged_tensor_is_named(copy_of, kind, name, change, message):
    def edit(tensors):
        tensor = tensors.pop(name)
        if change:
            tensors[name] = np.ascontiguousarray(change(tensor))

    with pytest.raises(AntislopError, match=message):
        Engine.load(edit_tensors(copy_of(kind), edit), progress=False)


def test_a_plain_layers_bias_that_the_config_denies_is_refused_unless_it_is_zero(copy_of):
    folder, name = copy_of("plain"), "model.layers.0.self_attn.o_proj.bias"
    open_backend(edit_tensors(folder, lambda tensors: tensors.update({name: np.zeros(128, np.float16)})))
    with pytest.raises(AntislopError, match=f"has the tensor {name}, for which"):
        open_backend(edit_tensors(folder, lambda tensors: tensors.update({name: np.ones(128, np.float16)})))


def test_a_key_that_outgrows_float16_later_fails_that_pass_alone(copy_of):
    def spoil(tensors):
        tensors["model.embed_tokens.weight"][TEXT[9]] = np.inf

    backend = open_backend(edit_tensors(copy_of("exl2"), spoil))
    with pytest.raises(ArithmeticError, match="only a finite float16 will do"):
        backend.forward([Feed(backend.slots[0], TEXT[:20], 0)])
    backend.reset()
    assert len(feed(backend, backend.slots[0], TEXT[10:])) == 1


SLIDING = {"use_sliding_window": True, "layer_types": ["sliding_attention"] * 2}


@pytest.mark.parametrize("backend", ["native", "transformers"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"partial_rotary_factor": 2.0}, "partial_rotary_factor"),
        ({"partial_rotary_factor": 0.1}, "RoPE turns pairs of numbers"),
        ({"sliding_window": -1, **SLIDING}, "sliding_window must be between 1 and"),
        ({"rope_parameters": {"rope_theta": 0}}, "rope_theta"),
        ({"rope_parameters": {"rope_type": "longrope", "long_factor": [1]}}, "must have 16 numbers each"),
        ({"num_key_value_heads": 3}, "4 attention heads cannot share 3"),
        ({"hidden_size": "wide"}, "hidden_size must be a whole number"),
        ({"num_hidden_layers": 3}, "layer_types has fewer"),
        ({"num_hidden_layers": 1, "layer_types": ["full_attention"]}, r"tensor model\.layers\.1\..* has no place"),
    ],
)
def test_a_config_that_makes_no_sense_is_refused(copy_of, backend, changes, message):
    with pytest.raises(AntislopError, match=message):
        Engine.load(edit_config(copy_of("exl2"), **changes), backend=backend, progress=False)


def with_a_number_changed(rng, config):
    if "text_config" in config:
        return config | {"text_config": with_a_number_changed(rng, config["text_config"])}
    key = rng.choice([key for key, value in config.items() if type(value) in (int, float)])
    return config | {key: rng.choice([config[key] - 1, config[key] + 1, config[key] * 2, config[key] // 2])}


@pytest.mark.parametrize("family", ["gemma3_text", "gemma4", "qwen3_5_moe", "ministral3"])
def test_a_mutated_config_runs_or_is_refused(tmp_path, family):
    original, outcomes = json.loads((make_family(tmp_path, family) / "config.json").read_text()), Counter()
    for rng in rounds(300):
        config = mutated_value(rng, original) if rng.random() < 0.7 else with_a_number_changed(rng, original)
        if not isinstance(config, dict):
            continue
        try:
            weights = Weights.open(tmp_path, config)
            if weights.spec != read_spec(original):
                assert logits_after_each(weights, TEXT[:40]).shape == (40, 1000)
                outcomes["another model"] += 1
        except (AntislopError, OutOfRange):
            outcomes["refused"] += 1
    assert len(outcomes) == 2


@pytest.mark.parametrize("backend", ["native", "transformers"])
def test_a_null_use_cache_and_an_auto_map_do_no_harm(copy_of, backend):
    folder = edit_config(copy_of("plain"), use_cache=None, auto_map={"AutoConfig": "gone.Config"})
    with Engine.load(folder, backend=backend, progress=False) as engine:
        assert engine.generate("Hello", max_tokens=2, min_tokens=2).usage.completion_tokens == 2


def test_a_cut_off_shard_is_named(copy_of):
    shard = copy_of("exl2") / "output.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1000])
    with pytest.raises(AntislopError, match=r"output\.safetensors is cut off or damaged"):
        Engine.load(shard.parent, progress=False)


def test_a_tensor_in_two_shards_names_both(copy_of):
    folder = copy_of("exl2")
    safetensors.numpy.save_file({"model.norm.weight": np.ones(128, np.float16)}, folder / "stale.safetensors")
    with pytest.raises(AntislopError, match=r"model\.norm\.weight is in both .*output\.safetensors and .*stale"):
        Engine.load(folder, progress=False)


def test_a_config_with_no_weights_gets_the_hint_about_branches(copy_of):
    (copy_of("exl2") / "output.safetensors").unlink()
    with pytest.raises(AntislopError, match=r"no weights beside its config\.json.*--revision"):
        Engine.load(copy_of("plain").with_name("exl2"), progress=False)


def test_an_early_folder_with_shards_a_stale_index_and_no_signature_loads(tmp_path):
    pair = write_exl2(make_family(tmp_path / "plain", "llama"), tmp_path)
    tensors = list(safetensors.numpy.load_file(pair.folder / "output.safetensors").items())
    (pair.folder / "output.safetensors").unlink()
    for number in (0, 1):
        safetensors.numpy.save_file(dict(tensors[number::2]), pair.folder / f"output-{number + 1}-of-2.safetensors")
    index = {"weight_map": {"lm_head.weight": "gone.safetensors"}}
    (pair.folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (pair.folder / "config.json").write_bytes((tmp_path / "plain" / "config.json").read_bytes())
    check_against_twin(open_backend(pair.folder), pair.twin)


@pytest.mark.parametrize("group_size", [96, 128])
def test_without_g_idx_the_config_gives_the_size_of_a_group(tmp_path, group_size):
    plain = make_family(tmp_path / "plain", "llama", intermediate_size=192)  # two groups, of either size
    pair = write_gptq(plain, tmp_path, group_size=group_size)
    edit_tensors(pair.folder, lambda tensors: [tensors.pop(name) for name in list(tensors) if name.endswith("g_idx")])
    check_against_twin(open_backend(pair.folder), pair.twin)


@pytest.mark.parametrize("option", [{"dtype": "float16"}, {"load_in_4bit": True}, {"device": "mps"}])
@pytest.mark.parametrize("kind", ["exl2", "exl3"])
def test_an_option_for_plain_weights_is_refused(originals, kind, option):
    with pytest.raises(AntislopError, match=f"does not apply to {kind.upper()} weights"):
        Engine.load(originals[kind], **option)
