"""Quantised folders on the CPU, against their dequantised twins under stock transformers."""

import json
import re
from unittest import mock

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

from exl_antislop import AntislopError, Engine
from exl_antislop.backends.base import Feed
from exl_antislop.backends.registry import load_backend
from exl_antislop.backends.transformers import fused_model
from exl_antislop.engine.prefix_cache import PrefixCache
from exl_antislop.models.options import LoadOptions
from exl_antislop.weights.cpu.processors import usable_processors
from tests.backends.reference import error, feed, stock_logits, values_of
from tests.exl2_folders import FAMILIES, make_family, write_exl2, write_gptq

TEXT = list(range(100, 175))
FORK = [*TEXT[:40], 7, 8, 9, 10]
LONG_ROPE = {"rope_type": "longrope", "short_factor": [2.0] * 12, "long_factor": [5.0] * 12, "rope_theta": 10000.0}
VARIANTS = {
    "llama3-rope": (
        "llama",
        {
            "rope_scaling": {
                "rope_type": "llama3",
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 32,
            }
        },
    ),
    "qwen2-yarn-and-window": (
        "qwen2",
        {
            "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512},
            "use_sliding_window": True,
            "sliding_window": 37,
            "max_window_layers": 1,
        },
    ),
    "phi4-mini": (
        "phi3",
        {"rope_scaling": LONG_ROPE, "original_max_position_embeddings": 512, "partial_rotary_factor": 0.75},
    ),
    "heads-of-96": ("llama", {"head_dim": 96, "attention_bias": True, "mlp_bias": True}),
}


def open_backend(folder):
    options = LoadOptions(device="cpu", chunk_size=48, slots=2, max_seq_len=128, progress=False)
    return load_backend(folder, None, options)


@torch.inference_mode()
def error_of_rounding(twin):
    """How far stock transformers' logits move when its activations are rounded to bytes, as the kernel rounds them."""

    def rounded(_module, inputs):
        blocks = inputs[0].unflatten(-1, (-1, 32))
        scales = blocks.abs().amax(-1, keepdim=True) / 127
        return ((blocks / scales).round() * scales).flatten(-2)

    model = transformers.AutoModelForCausalLM.from_pretrained(twin, dtype=torch.float32, attn_implementation="eager")
    exact = model(torch.tensor([TEXT])).logits[0]
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(rounded)
    moved = model(torch.tensor([TEXT])).logits[0] - exact
    return (moved.norm(dim=1) / exact.norm(dim=1))[30:].median().item()


def check_against_twin(backend, twin):
    """A prefill, a reused prefix, a rewind, and two slots in one pass."""
    reference = stock_logits(twin)
    text, fork = reference(TEXT), reference(FORK)
    cache = PrefixCache(backend)
    first = cache.acquire(TEXT)
    errors = [*map(error, feed(backend, first, TEXT, 3), text[-3:])]

    second = cache.acquire(FORK)
    assert len(second.tokens) == 40
    errors.append(error(feed(backend, second, FORK[:41])[0], fork[40]))

    backend.rewind(first, 30)
    one, three = backend.forward([Feed(first, TEXT[30:31], 1), Feed(second, FORK[41:], 3)])
    errors += [error(one[0], text[30]), *map(error, three, fork[-3:])]
    expected = error_of_rounding(twin)
    assert expected < 0.04 and np.median(errors) < 1.6 * expected, errors
    # Where two of a mixture's experts nearly tie, any rounding can swap them, and that one row moves far.
    swaps = 1 if "num_local_experts" in (twin / "config.json").read_text() else 0
    assert sorted(errors)[-1 - swaps] < 3 * expected, errors


@pytest.mark.parametrize("write", [write_exl2, write_gptq])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_its_twin(tmp_path, family, write):
    pair = write(make_family(tmp_path / "plain", family), tmp_path)
    backend = open_backend(pair.folder)
    assert type(backend).__name__ == ("BatchedBackend" if family == "mixtral" else "FusedBackend")
    check_against_twin(backend, pair.twin)
    with mock.patch.object(fused_model, "ARCHITECTURES", ()):  # the same layers, under transformers' own modules
        check_against_twin(open_backend(pair.folder), pair.twin)


def test_slots_that_share_pages_never_see_each_others_tokens(folder):
    backend, alone, random = open_backend(folder), open_backend(folder), np.random.default_rng(0)
    for _ in range(60):
        slot, other = random.choice(backend.slots[:3], 2, replace=False)
        if random.random() < 0.4:
            backend.copy(other, slot, int(random.integers(len(other.tokens) + 1)))
        backend.rewind(slot, int(random.integers(20, 90)))
        tokens = slot.tokens + random.integers(1000, size=random.integers(1, 30)).tolist()
        alone.rewind(alone.slots[0], 0)
        [row], [expected] = feed(backend, slot, tokens), feed(alone, alone.slots[0], tokens)
        assert np.array_equal(values_of(row), values_of(expected))


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_fused_pass_follows_the_config(tmp_path, variant):
    family, changes = VARIANTS[variant]
    pair = write_exl2(make_family(tmp_path / "plain", family, **changes), tmp_path)
    backend = open_backend(pair.folder)
    assert type(backend).__name__ == "FusedBackend"
    check_against_twin(backend, pair.twin)


@pytest.mark.parametrize("processor", usable_processors()[1:], ids=lambda processor: processor.name)
def test_the_fused_pass_is_right_on_other_processors(tmp_path, processor):
    pair = write_gptq(make_family(tmp_path / "plain", "gemma3_text"), tmp_path, act_order=True, v2=True)
    with mock.patch("exl_antislop.weights.model.usable_processors", lambda: [processor]):
        check_against_twin(open_backend(pair.folder), pair.twin)


@pytest.mark.parametrize("group_size", [96, 128])
def test_without_g_idx_the_config_gives_the_size_of_a_group(tmp_path, group_size):
    plain = make_family(tmp_path / "plain", "llama", intermediate_size=192)  # two groups, of either size
    pair = write_gptq(plain, tmp_path, group_size=group_size)
    tensors = safetensors.numpy.load_file(pair.folder / "model.safetensors")
    kept = {name: tensor for name, tensor in tensors.items() if not name.endswith("g_idx")}
    safetensors.numpy.save_file(kept, pair.folder / "model.safetensors")
    check_against_twin(open_backend(pair.folder), pair.twin)


@pytest.fixture
def folder(tmp_path):
    return write_exl2(make_family(tmp_path / "plain", "qwen2"), tmp_path).folder


def test_drafts_and_slots_leave_seeded_text_as_it_is(folder):
    request = {"seed": 3, "max_tokens": 40, "min_tokens": 40, "regex_bans": "[a-z]{3}", "top_k": 2}
    prompt = "one two three " * 8
    with Engine.load(folder, progress=False) as engine:
        plain = engine.generate(prompt, **request)
        assert engine.backend == "transformers" and plain.usage.rewinds > 0 and not re.search("[a-z]{3}", plain.text)
    with Engine.load(folder, draft=8, slots=3, chunk_size=16, progress=False) as engine:
        other = engine.stream("Another request.", max_tokens=500, min_tokens=500)
        next(other)
        assert engine.generate(prompt, **request).text == plain.text
        again = engine.generate(prompt, **request)
        assert again.text == plain.text and again.usage.cached_tokens == plain.usage.prompt_tokens - 1


UP = "model.layers.1.mlp.up_proj"


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (f"{UP}.q_scale", None, f"lacks the tensor {UP}.q_scale"),
        (f"{UP}.q_weight", None, f"lacks the tensor {UP}.q_weight"),
        (f"{UP}.q_invperm", None, f"lacks the tensor {UP}.q_invperm"),
        ("model.norm.weight", None, "lacks the tensor model.norm.weight"),
        ("model.layers.0.self_attn.k_proj.bias", None, "lacks the tensor model.layers.0.self_attn.k_proj.bias"),
        ("model.norm.weight", lambda tensor: tensor[:64], r"has the size \(64,\), and config.json asks for \(128,\)"),
        (f"{UP}.q_weight", lambda tensor: tensor[:-4], "do not fit together"),
        (f"{UP}.q_scale", lambda tensor: tensor[:, :-1], "q_scale has the shape"),
        (f"{UP}.q_groups", lambda tensor: tensor + 1000, "q_groups names a width"),
        (f"{UP}.q_invperm", lambda tensor: tensor * 2, "q_invperm is no permutation"),
    ],
)
def test_a_missing_or_misshapen_tensor_is_named(folder, name, change, message):
    tensors = safetensors.numpy.load_file(folder / "output.safetensors")
    tensor = tensors.pop(name)
    if change:
        tensors[name] = np.ascontiguousarray(change(tensor))
    safetensors.numpy.save_file(tensors, folder / "output.safetensors")
    with pytest.raises(AntislopError, match=message):
        Engine.load(folder, progress=False)


def test_a_layer_that_the_config_leaves_out_is_refused(folder):
    config = json.loads((folder / "config.json").read_text())
    config |= {"num_hidden_layers": 1, "layer_types": ["full_attention"]}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(AntislopError, match=r"has the tensor model\.layers\.1\..* has no place"):
        Engine.load(folder, progress=False)


def test_a_cut_off_shard_is_named(folder):
    shard = folder / "output.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1000])
    with pytest.raises(AntislopError, match=r"output\.safetensors is cut off or damaged"):
        Engine.load(folder, progress=False)


def test_an_early_folder_with_shards_a_stale_index_and_no_signature_loads(tmp_path):
    pair = write_exl2(make_family(tmp_path / "plain", "llama"), tmp_path)
    tensors = list(safetensors.numpy.load_file(pair.folder / "output.safetensors").items())
    (pair.folder / "output.safetensors").unlink()
    for number in (0, 1):
        safetensors.numpy.save_file(dict(tensors[number::2]), pair.folder / f"output-{number + 1}-of-2.safetensors")
    (pair.folder / "model.safetensors.index.json").write_text('{"weight_map": {"lm_head.weight": "gone.safetensors"}}')
    (pair.folder / "config.json").write_bytes((tmp_path / "plain" / "config.json").read_bytes())
    check_against_twin(open_backend(pair.folder), pair.twin)


@pytest.mark.parametrize("option", [{"dtype": "float16"}, {"load_in_4bit": True}, {"device": "mps"}])
def test_an_option_for_plain_weights_is_refused(folder, option):
    with pytest.raises(AntislopError, match="does not apply to EXL2 weights"):
        Engine.load(folder, **option)
