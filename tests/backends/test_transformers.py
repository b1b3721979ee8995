import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from benchmarks.models import make_small_model
from exl_antislop import AntislopError, Engine
from exl_antislop.backends.base import CacheShape
from exl_antislop.backends.registry import load_backend
from exl_antislop.backends.transformers.backend import TransformersBackend
from exl_antislop.engine.prefix_cache import PrefixCache
from exl_antislop.models.options import LoadOptions
from exl_antislop.tokenizers.loading import load_tokenizer
from tests.backends import hybrids
from tests.backends.reference import error, feed, stock_logits
from tests.exl2_folders import edit_config, edit_tensors

WINDOWS = {
    "qwen2": {"use_sliding_window": True, "max_window_layers": 1},
    "qwen3": {"use_sliding_window": True, "max_window_layers": 1},
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"]},
    "mistral": {},
    "phi3": {},
    "gemma2": {"attn_logit_softcapping": 2.0},  # low enough to matter
}
OTHERS = {
    "gemma4_text": {  # its layers differ in head size, and the last two use the keys of the first two
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 8,
        "global_head_dim": 64,
        "pad_token_id": 2,
        "num_kv_shared_layers": 2,
        "vocab_size_per_layer_input": 1000,
        "hidden_size_per_layer_input": 16,
    },
    "gpt_oss": {"num_local_experts": 4, "sliding_window": 8},
    **hybrids.RELATIVES,
}
ON_THE_CPU = LoadOptions(device="cpu", progress=False)


@pytest.mark.parametrize("architecture", ["llama", *WINDOWS, "gpt_neox", *OTHERS])
def test_rewinds_and_reuse_are_right_past_a_sliding_window(tmp_path, architecture):
    changes = (
        {"sliding_window": 8, **WINDOWS[architecture]} if architecture in WINDOWS else OTHERS.get(architecture, {})
    )
    folder = make_small_model(tmp_path, architecture, **changes)
    reference = stock_logits(folder)
    backend = load_backend(folder, "transformers", LoadOptions(device="cpu", chunk_size=16, slots=2, progress=False))
    tokens, other = list(range(100, 150)), [*range(100, 120), 7, 8, 9]
    cache = PrefixCache(backend)
    lane = cache.acquire(tokens)
    assert error(feed(backend, lane, tokens)[0], reference(tokens)[-1]) < 1e-3
    copied = cache.acquire(other)
    backend.rewind(lane, 20)
    for each, length in ((lane, 21), (lane, 23), (copied, 23)):
        assert error(feed(backend, each, other[:length])[0], reference(other)[length - 1]) < 1e-3


def test_a_model_that_is_spread_over_devices_keeps_its_cache(small_folder, tmp_path):
    places = dict.fromkeys(("model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"), "cpu")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        small_folder, dtype="float32", device_map=places | {"model.layers.1": "disk"}, offload_folder=tmp_path
    )
    backend, tokens = (
        TransformersBackend(model, "spread", load_tokenizer(small_folder, 1000), CacheShape(99, 16)),
        list(range(40)),
    )
    assert error(feed(backend, backend.slots[0], tokens)[0], stock_logits(small_folder)(tokens)[-1]) < 1e-3


@pytest.mark.parametrize("architecture", ["rwkv", "recurrent_gemma", "openai-gpt"])
def test_a_model_that_cannot_rewind_is_refused_at_load(tmp_path, architecture):
    with pytest.raises(AntislopError, match="cannot be rewound"):
        Engine.load(make_small_model(tmp_path, architecture, num_hidden_layers=3), progress=False)


@pytest.mark.parametrize(("family", "kind"), [("mistral3", "mistral"), ("gemma4", "gemma4_text")])
def test_the_text_model_of_one_with_a_vision_tower_runs(tmp_path, family, kind):
    text = transformers.AutoConfig.from_pretrained(make_small_model(tmp_path, kind, **OTHERS.get(kind, {})))
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=tower)
    whole = transformers.AutoModelForImageTextToText.from_config(config).float().eval()
    whole.save_pretrained(tmp_path)
    backend, tokens = load_backend(tmp_path, "transformers", ON_THE_CPU), list(range(100, 140))
    expected = whole(torch.tensor([tokens])).logits[0, -1].detach().numpy()
    assert error(feed(backend, backend.slots[0], tokens)[0], expected) < 1e-3


@pytest.mark.parametrize(
    ("architecture", "changes", "unread"),
    [
        ("qwen3", {"model_type": "llama"}, "model.layers.0.self_attn.k_norm.weight"),
        ("llama", {"num_hidden_layers": 1}, "model.layers.1.input_layernorm.weight"),
    ],
)
def test_a_model_is_not_run_in_part(tmp_path, architecture, changes, unread):
    edit_config(make_small_model(tmp_path, architecture), **changes)
    with pytest.raises(AntislopError, match=f"has the tensor {unread}, for which"):
        load_backend(tmp_path, "transformers", ON_THE_CPU)


def test_tensors_that_are_no_part_of_the_text_model_are_passed_over(tmp_path):
    extras = {
        "model.vision_tower.encoder.layers.0.mlp.fc1.weight": np.ones(2),
        "model.mm_projector.weight": np.ones(2),
        "mtp.layers.0.mlp.up_proj.weight": np.ones(2),
        "model.layers.2.eh_proj.weight": np.ones(2),  # an MTP head, as DeepSeek and GLM store it
        "model.layers.0.self_attn.rotary_emb.cos_cached": np.ones(2),
        "model.layers.0.self_attn.o_proj.bias": np.zeros(128),
    }
    edit_config(make_small_model(tmp_path), num_nextn_predict_layers=1)
    load_backend(edit_tensors(tmp_path, lambda tensors: tensors.update(extras)), "transformers", ON_THE_CPU)
    for name in ("model.layers.0.self_attn.o_proj.bias", "lm_head.bias"):
        edit_tensors(tmp_path, lambda tensors, name=name: tensors.update({name: np.ones(128)}))
        with pytest.raises(AntislopError, match=f"has the tensor {name}"):
            load_backend(tmp_path, "transformers", ON_THE_CPU)


def test_a_missing_tensor_is_not_filled_with_random_numbers(tmp_path):
    file = make_small_model(tmp_path) / "model.safetensors"
    tensors = safetensors.torch.load(file.read_bytes())
    del tensors["model.layers.1.mlp.up_proj.weight"]
    safetensors.torch.save_file(tensors, file, {"format": "pt"})
    with pytest.raises(AntislopError, match=r"lacks the tensor model\.layers\.1\.mlp\.up_proj\.weight"):
        Engine.load(tmp_path, backend="transformers", progress=False)


def test_the_prefix_cache_stays_within_its_memory(small_folder):
    options = LoadOptions(device="cpu", max_seq_len=512, prefix_cache=1, progress=False)
    backend = load_backend(small_folder, "transformers", options)
    cache = PrefixCache(backend)
    for first in range(10):
        lane = cache.acquire([first] * 500)
        feed(backend, lane, [first] * 500)
        cache.release(lane)
    # A full slot takes half a MiB: one is the request's own, and two are allowed beside it.
    assert sorted(slot.tokens[0] for slot in backend.slots) == [7, 8, 9]
