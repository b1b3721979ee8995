import pytest
import safetensors.torch
import transformers

from benchmarks.models import make_small_model
from exl_antislop import AntislopError, Engine
from exl_antislop.backends.base import CacheShape
from exl_antislop.backends.registry import load_backend
from exl_antislop.backends.transformers import batched
from exl_antislop.engine.prefix_cache import PrefixCache
from exl_antislop.models.options import LoadOptions
from exl_antislop.tokenizers.folder import load_tokenizer
from tests.backends.reference import error, feed, stock_logits

WINDOWS = {
    "qwen2": {"use_sliding_window": True, "max_window_layers": 1},
    "qwen3": {"use_sliding_window": True, "max_window_layers": 1},
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"]},
    "mistral": {},
    "phi3": {},
    "gemma2": {"attn_logit_softcapping": 2.0},  # low enough to matter
}


@pytest.mark.parametrize("architecture", [*batched.ARCHITECTURES, "gemma2", "gpt_neox"])
def test_rewinds_and_reuse_are_right_past_a_sliding_window(tmp_path, architecture):
    changes = {"sliding_window": 8, **WINDOWS[architecture]} if architecture in WINDOWS else {}
    folder = make_small_model(tmp_path, architecture, **changes)
    reference = stock_logits(folder)
    backend = load_backend(folder, "transformers", LoadOptions(device="cpu", chunk_size=16, slots=2, progress=False))
    assert isinstance(backend, batched.BatchedBackend) == (architecture in batched.ARCHITECTURES)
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
        batched.BatchedBackend(model, "spread", load_tokenizer(small_folder, 1000), CacheShape(99, 16)),
        list(range(40)),
    )
    assert error(feed(backend, backend.slots[0], tokens)[0], stock_logits(small_folder)(tokens)[-1]) < 1e-3


def test_a_model_that_cannot_rewind_is_refused_at_load(tmp_path):
    config = transformers.MambaConfig(vocab_size=50, hidden_size=8, num_hidden_layers=1)
    transformers.MambaForCausalLM(config).save_pretrained(tmp_path)
    with pytest.raises(AntislopError, match="cannot be rewound"):
        Engine.load(tmp_path, progress=False)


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
    held = sum(buffer.nbytes for lane in backend._buffers.values() for buffer in lane.values())
    assert held == 2**19 + 2**20  # the slot's own half MiB, and the one that was allowed
