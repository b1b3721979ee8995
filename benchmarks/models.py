"""The models that the benchmarks and the tests run on."""

import ctypes
import json
import os
import pydoc_data.topics
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import cached_assets_path
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers  # type: ignore[import-untyped, unused-ignore]

from exl_antislop.models.options import LoadOptions
from exl_antislop.models.resolve import find_model

TEST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# What `make_small_model` needs for a Qwen3.5: one recurrent layer, and one with attention.
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
}
_CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def fetch(model: str = TEST_MODEL) -> Path:
    """A hub model's folder."""
    return find_model(model, LoadOptions(progress=False)).path


def short_name(model: str) -> str:
    """A hub model's name in a table."""
    return Path(model).name.removesuffix("-Instruct")


def english_text() -> str:
    """Some 400 kB of prose that every Python installation has."""
    return "\n".join(pydoc_data.topics.topics.values())


@cache
def _small_tokenizer() -> Any:
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=1000, special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    inner.train_from_iterator([english_text()[:50_000]], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = _CHAT_TEMPLATE
    return tokenizer


def make_small_model(folder: Path, architecture: str = "llama", **changes: Any) -> Path:
    """Write a model with random weights and a tokenizer of its own. It needs no download."""
    _small_tokenizer().save_pretrained(folder)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2, "head_dim": 32, "vocab_size": 1000}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2048}
    ids = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    # Weights this large make attention matter, so that a wrong cache or mask shows in the logits.
    config = transformers.AutoConfig.for_model(architecture, **(sizes | ids | {"initializer_range": 0.1} | changes))
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).half().save_pretrained(folder)
    return folder


def cached_gguf(hub_id: str, kind: str) -> Path:
    """A hub model as a GGUF file of a kind such as Q4_K_M. It is made once, and kept in Hugging Face's cache."""
    target = cached_assets_path("exl-antislop", hub_id, "gguf") / f"{kind}.gguf"
    if target.exists():
        return target
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        plain = write_gguf(fetch(hub_id), Path(scratch, "plain.gguf"))
        return quantise_gguf(plain, Path(scratch, target.name)).rename(target)


def quantise_gguf(plain: Path, target: Path) -> Path:
    """By llama.cpp, to the kind that is the target's name."""
    from exl_antislop.backends.llama_cpp.library import llama, silence

    silence()
    params = llama.llama_model_quantize_default_params()
    params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{target.stem}")
    if llama.llama_model_quantize(os.fsencode(plain), os.fsencode(target), ctypes.byref(params)):
        raise RuntimeError(f"llama.cpp cannot quantise {plain}")
    return target


def write_gguf(folder: Path, target: Path) -> Path:
    """Convert a Llama folder with a byte-level tokenizer to GGUF, in F16."""
    import gguf

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    config = model.config
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base((getattr(config, "rope_parameters", None) or vars(config))["rope_theta"])
    add_tokenizer(writer, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = weight.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, not halves
            values = values.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).reshape(values.shape)
        writer.add_tensor(
            names.get_name(name, try_suffixes=(".weight",)), (values.half() if values.ndim > 1 else values).numpy()
        )
    finish_gguf(writer)
    return target


def finish_gguf(writer: Any) -> None:
    """Write out all that a GGUFWriter was given."""
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_tokenizer(writer: Any, folder: Path) -> None:
    """Give a GGUF file the folder's byte-level tokenizer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    description = json.loads(tokenizer.backend_tokenizer.to_str())
    controls = {entry["id"] for entry in description["added_tokens"] if entry["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
    writer.add_token_types([3 if token in controls else 1 for token in range(len(tokenizer))])
    writer.add_token_merges([" ".join(pair) for pair in description["model"]["merges"]])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
