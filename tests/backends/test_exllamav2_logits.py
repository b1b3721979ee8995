"""Real kinds of model through the real exllamav2 package, against transformers. With a GPU, these run on it."""

import re
import shutil

import numpy as np
import pytest

from benchmarks.models import make_small_model
from exl_antislop import AntislopError
from exl_antislop.backends.exllamav2.backend import UserGeneratorBackend
from exl_antislop.backends.exllamav2.cuda import import_exllamav2
from exl_antislop.backends.registry import choose_backend, load_backend
from exl_antislop.models.options import LoadOptions
from exl_antislop.models.resolve import find_model
from exl_antislop.tokenizers.loading import load_tokenizer
from tests.backends.emulation import MIB, gpu_or_emulation, needs_exllamav2
from tests.backends.reference import error, feed, stock_logits
from tests.exl2_folders import FAMILIES, WINDOW, edit_config, edit_tensors, make_family, write_exl2, write_gptq

pytestmark = needs_exllamav2

TOLERANCE = 0.02
SIZES = {"head_dim": 64}  # the kernel for Qwen 3's and Gemma 3's head norms needs a multiple of this
TOKENS = list(range(100, 700, 10))
OTHER = TOKENS[:45] + TOKENS[:9]


@pytest.fixture(autouse=True)
def machine():
    with gpu_or_emulation(flash=True):
        yield


def load(folder, flash=False, **options):
    """With `flash`, and where flash-attn runs, two slots share passes. Otherwise attention is torch's."""
    import_exllamav2()
    with pytest.MonkeyPatch.context() as patch:
        if not flash:
            patch.setenv("EXLLAMA_NO_FLASH_ATTN", "1")
        options = {"max_seq_len": 256, "chunk_size": 40, "slots": 2, "progress": False} | options
        return load_backend(folder, "exllamav2", LoadOptions(**options))


def worst_error(backend, twin):
    """Over a prefill in chunks, single tokens, a pass of several rows after a rewind, and a reused prefix."""
    reference = stock_logits(twin)
    expected, expected_other = reference(TOKENS), reference(OTHER)
    first, last = backend.slots[0], backend.slots[-1]
    errors = [error(feed(backend, first, TOKENS[:end])[0], expected[end - 1]) for end in (50, 51, 52)]
    backend.rewind(first, 45)
    errors += map(error, feed(backend, first, OTHER[:48], 3), expected_other[45:48])
    if last is not first:
        backend.copy(first, last, 46)
    errors += map(error, feed(backend, last, OTHER, 5), expected_other[-5:])
    backend.unload()
    return np.max(errors)  # NaN if any is


@pytest.fixture
def llama(small_folder, tmp_path):
    return shutil.copytree(small_folder, tmp_path / "llama")


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_transformers_as_plain_and_as_exl2_weights(tmp_path, family):
    plain = make_family(tmp_path / "plain", family, **SIZES)
    pair = write_exl2(plain, tmp_path)
    assert worst_error(load(plain), plain) < TOLERANCE
    for flash in (False, True):
        assert worst_error(load(pair.folder, flash), pair.twin) < TOLERANCE


@pytest.mark.parametrize(("family", "act_order", "v2"), [("llama", False, False), ("qwen2", True, True)])
def test_gptq_matches_its_twin(tmp_path, family, act_order, v2):
    pair = write_gptq(make_family(tmp_path / "plain", family, **SIZES), tmp_path, act_order, v2)
    assert worst_error(load(pair.folder), pair.twin) < TOLERANCE


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("gemma", {}),
        ("gpt_bigcode", {"head_dim": 32, "n_inner": 256, "num_key_value_heads": 1}),
        ("gpt2", {"head_dim": 32, "n_inner": 256, "num_key_value_heads": 4}),  # saved under "transformer."
        ("cohere", {"head_dim": 32}),
        ("glm4", {}),
        ("granite", {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.1}),
        ("starcoder2", {"sliding_window": WINDOW}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}),
        ("phi3", {"partial_rotary_factor": 0.75}),
    ],
)
def test_other_architectures_that_exllamav2_knows(tmp_path, architecture, changes):
    folder = make_small_model(tmp_path, architecture, **(SIZES | changes))
    assert worst_error(load(folder), folder) < TOLERANCE


def renamed(tensors, **names):
    for key in list(tensors):
        tensors[re.sub("|".join(names), lambda match: names[match[0]], key)] = tensors.pop(key)


def as_yi(tensors):
    renamed(tensors, input_layernorm="ln1", post_attention_layernorm="ln2")


def as_internlm2(tensors):
    """Its wqkv has each KV head's queries, then its key, then its value."""
    for layer in range(2):
        parts = [tensors.pop(f"model.layers.{layer}.self_attn.{name}_proj.weight") for name in "qkv"]
        fused = np.hstack([part.reshape(2, -1, 128) for part in parts])
        tensors[f"model.layers.{layer}.self_attn.wqkv.weight"] = fused.reshape(-1, 128)
    renamed(tensors, embed_tokens="tok_embeddings", lm_head="output", self_attn="attention", o_proj="wo")
    renamed(tensors, mlp="feed_forward", gate_proj="w1", up_proj="w3", down_proj="w2")
    renamed(tensors, input_layernorm="attention_norm", post_attention_layernorm="ffn_norm")


def as_index(tensors):
    """It normalises each row of its head as it runs."""
    tensors["lm_head.weight"] *= np.linspace(0.5, 3, 1000, dtype=np.float16)[:, None]


MULTIPLIERS = {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "logits_scaling": 4.0}
LAYER_NORM = {"partial_rotary_factor": 1.0, "layer_norm_eps": 1e-3}
# Families that came with code of their own: a model of transformers that computes the same, and how they differ.
OWN_CODE = {
    "Yi": ("llama", {}, {}, as_yi),
    "InternLM2": ("llama", {}, {"bias": False}, as_internlm2),
    "Index": ("llama", {}, {"norm_head": 1}, as_index),
    "Orion": ("stablelm", LAYER_NORM, {"rms_norm_eps": 1e-3}, id),
    "MiniCPM": (
        "granite",
        MULTIPLIERS | {"attention_multiplier": 32**-0.5},
        {"scale_emb": 3, "scale_depth": 0.5 * 2**0.5, "dim_model_base": 32},
        id,
    ),
}


@pytest.mark.parametrize("family", OWN_CODE)
def test_families_with_code_of_their_own(tmp_path, family):
    architecture, changes, settings, convert = OWN_CODE[family]
    twin = make_family(tmp_path / "twin", "llama", architecture=architecture, tie_word_embeddings=False, **changes)
    if family == "Index":
        edit_tensors(
            twin,
            lambda tensors: np.divide(
                head := tensors["lm_head.weight"], np.linalg.norm(head, axis=1, keepdims=True), out=head
            ),
        )
    folder = edit_tensors(shutil.copytree(twin, tmp_path / family), convert)
    edit_config(folder, [*changes], architectures=[f"{family}ForCausalLM"], model_type=family.lower(), **settings)
    assert worst_error(load(folder), twin) < TOLERANCE


def test_large_query_and_key_biases_do_not_overflow(tmp_path):
    def enlarge(tensors):  # as in Qwen 2, it is the slowly turning dimensions that are large
        for name in ("q_proj", "k_proj"):
            tensors[f"model.layers.0.self_attn.{name}.bias"].reshape(-1, 64)[:, 31] = 300
        # FP16 rounds such keys to the nearest quarter. They are made constant, so that rounding adds no error.
        tensors["model.layers.0.self_attn.k_proj.weight"].reshape(-1, 64, 128)[:, 31] = 0

    folder = edit_tensors(make_family(tmp_path, "qwen2", rope_theta=1e6, **SIZES), enlarge)
    assert worst_error(load(folder), folder) < TOLERANCE


def test_a_prompt_past_a_sliding_window_goes_in_whole_chunks(tmp_path):
    backend = load(make_family(tmp_path, "mistral", **SIZES))
    passes, forward = [], backend.model.forward_chunk
    backend.model.forward_chunk = lambda input_ids, **rest: (
        passes.append(input_ids.shape[1]) or forward(input_ids, **rest)
    )
    feed(backend, backend.slots[0], TOKENS)
    assert passes == [40, 19, 1]


ORIGINAL = {"original_max_position_embeddings": 512}
FACTORS = {"short_factor": [1 + n / 16 for n in range(16)], "long_factor": [9.0] * 16}
SCALINGS = [
    {"rope_type": "default"},
    {"rope_type": "linear", "factor": 4.0},
    {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
    {"rope_type": "yarn", "factor": 4.0, **ORIGINAL},
    {"rope_type": "longrope", "factor": 4.0, **FACTORS, **ORIGINAL},
    {"rope_type": "dynamic", "factor": 2.0},
]


@pytest.mark.parametrize("scaling", SCALINGS, ids=lambda scaling: scaling["rope_type"])
def test_rope_is_read_in_the_forms_of_transformers_4_and_5(llama, tmp_path, scaling):
    both_type_keys = scaling | {"type": scaling["rope_type"]}
    old = edit_config(llama, ["rope_parameters"], rope_theta=500_000.0, rope_scaling=both_type_keys)
    new = shutil.copytree(old, tmp_path / "new")
    edit_config(new, ["rope_theta", "rope_scaling"], rope_parameters=scaling | {"rope_theta": 500_000.0})
    for folder in (old, new):
        assert worst_error(load(folder), old) < TOLERANCE


def test_gemma_3_as_published_has_two_ropes_and_no_stated_context(tmp_path):
    folder = make_family(tmp_path, "gemma3", **SIZES)
    left_to_defaults = ["max_position_embeddings", "rope_parameters", "rope_theta", "layer_types", "rms_norm_eps"]
    edit_config(folder, left_to_defaults, "text_config", rope_scaling={"rope_type": "linear", "factor": 8.0})
    backend = load(folder, max_seq_len=None)
    assert backend.shape.max_seq_len == 4096 and worst_error(backend, folder) < TOLERANCE


def test_yarn_lengthens_the_context(llama):
    yarn = {"type": "yarn", "factor": 2.0, "original_max_position_embeddings": 2048}
    edit_config(llama, ["rope_parameters"], rope_scaling=yarn)
    assert worst_error(load(llama, max_seq_len=4096), llama) < TOLERANCE
    with pytest.raises(AntislopError, match="holds at most 4096 tokens"):
        load(llama, max_seq_len=4097)


def test_each_row_of_a_pass_reaches_its_own_experts_among_128(tmp_path):
    experts = {"num_experts": 128, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "norm_topk_prob": True}
    plain = make_small_model(tmp_path / "plain", "qwen3_moe", num_hidden_layers=1, **experts, **SIZES)
    pair = write_exl2(plain, tmp_path)
    assert worst_error(load(pair.folder), pair.twin) < TOLERANCE


def test_no_memory_is_kept_to_dequantise_the_head(tmp_path):
    pair = write_exl2(make_family(tmp_path / "plain", "llama", vocab_size=16_384, **SIZES), tmp_path)
    backend = load(pair.folder)
    assert backend.model.device_context[0].scratch.nbytes < 1 * MIB  # the head, dequantised, takes 4
    assert worst_error(backend, pair.twin) < TOLERANCE


def test_a_callers_own_model_is_patched_too(tmp_path):
    plain = make_family(tmp_path / "plain", "qwen3", rope_theta=1e6, **SIZES)
    pair, exllamav2 = write_exl2(plain, tmp_path), import_exllamav2()
    config = exllamav2.ExLlamaV2Config(str(pair.folder))
    config.max_seq_len, config.max_input_len = 256, 40
    model = exllamav2.ExLlamaV2(config)
    cache = exllamav2.ExLlamaV2Cache(model, lazy=True)
    model.load_autosplit(cache)
    generator = exllamav2.generator.ExLlamaV2StreamingGenerator(model, cache, exllamav2.ExLlamaV2Tokenizer(config))
    assert worst_error(UserGeneratorBackend(generator, load_tokenizer(pair.folder, 1000)), pair.twin) < TOLERANCE


def smollm3(tmp_path):
    return write_gptq(make_small_model(tmp_path / "plain", "smollm3"), tmp_path).folder


def cohere2(tmp_path):
    return write_exl2(make_small_model(tmp_path / "plain", "cohere2"), tmp_path).folder


def exl2(tmp_path, family="llama", **changes):
    return write_exl2(make_family(tmp_path / "plain", family, **changes), tmp_path).folder


def gptq(tmp_path, family="llama", **options):
    return write_gptq(make_family(tmp_path / "plain", family, intermediate_size=480), tmp_path, **options).folder


def gptq_v2_with_a_zero(tmp_path):
    def clear_one(tensors):
        tensors["model.layers.1.mlp.up_proj.qzeros"][1, 1] &= ~0xF0

    return edit_tensors(gptq(tmp_path, v2=True), clear_one)


def damaged_groups(tmp_path):
    return edit_tensors(exl2(tmp_path), lambda tensors: tensors["lm_head.q_groups"].fill(7))


def without(name):
    return lambda tmp_path: edit_tensors(exl2(tmp_path), lambda tensors: tensors.pop(name))


def plain_without(architecture, name):
    return lambda tmp_path: edit_tensors(make_small_model(tmp_path, architecture), lambda tensors: tensors.pop(name))


def qwen3_named_llama(tmp_path):
    return edit_config(exl2(tmp_path, "qwen3"), architectures=["LlamaForCausalLM"], model_type="llama")


def configured(**changes):
    return lambda tmp_path: edit_config(exl2(tmp_path), **changes)


REFUSALS = {
    "does not know the architecture SmolLM3ForCausalLM": smollm3,
    "global layers have none": cohere2,
    "no RoPE of the type 'proportional'": configured(rope_parameters={"rope_type": "proportional", "rope_theta": 9.0}),
    "as clip_qkv asks": configured(architectures=["DbrxForCausalLM"], model_type="dbrx"),
    "is experimental": configured(architectures=["GemmoeForCausalLM"], model_type="gemmoe"),
    "leaves out InternLM2's biases": configured(architectures=["InternLM2ForCausalLM"], bias=True),
    "this model has relu": configured(hidden_act="relu"),
    "stored as 128 by 256, and config.json makes it 128 by 512": configured(intermediate_size=512),
    "not their biases": lambda tmp_path: exl2(tmp_path, mlp_bias=True),
    "cannot split the fused GPTQ layer": lambda tmp_path: gptq(tmp_path, "phi3"),
    "GPTQ groups of 32, 64, 128": lambda tmp_path: gptq(tmp_path, group_size=96),
    "q_groups names a width other than": damaged_groups,
    "misreads a zero point of 0": gptq_v2_with_a_zero,
    "lacks the tensor model.layers.1.mlp.up_proj.q_scale": without("model.layers.1.mlp.up_proj.q_scale"),
    "lacks the tensor model.norm.weight": without("model.norm.weight"),
    "lacks the tensor model.norm.bias": plain_without("starcoder2", "model.norm.bias"),
    "lacks the tensor .*k_proj.bias": plain_without("qwen2", "model.layers.1.self_attn.k_proj.bias"),
    "lacks the tensor .*input_layernorm.weight": plain_without("cohere", "model.layers.0.input_layernorm.weight"),
    "stored as 128 by 64, and config.json makes it 128 by 32": lambda tmp_path: edit_config(
        make_small_model(tmp_path), num_key_value_heads=1
    ),
    "without its tensor model.layers.0.self_attn.k_norm.weight": qwen3_named_llama,
    "norm_topk_prob off": lambda tmp_path: make_small_model(
        tmp_path, "qwen3_moe", num_experts=2, num_experts_per_tok=1, moe_intermediate_size=32
    ),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_model_that_it_would_misread_is_refused(tmp_path, cause):
    folder = REFUSALS[cause](tmp_path)
    with pytest.raises(AntislopError, match=cause):
        load_backend(folder, None, LoadOptions(cache_mode="q4"))


def test_a_refused_model_goes_to_another_backend_and_the_reason_is_given(tmp_path):
    choice = choose_backend(find_model(smollm3(tmp_path), LoadOptions()), None, LoadOptions())
    assert choice.loader.name == "native" and "does not know the architecture" in choice.reason
