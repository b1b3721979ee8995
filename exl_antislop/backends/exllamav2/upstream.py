"""The parts of ExLlamaV2's objects that this backend uses. Each is named after its class, less "ExLlamaV2"."""

from collections.abc import Callable, Iterator
from typing import Protocol, cast, runtime_checkable

import torch


class LanguageParams(Protocol):
    """`config.arch.lm`: how the architecture's layers are built."""

    headnorm: str
    mlp_act_func: str
    mlp_bias: bool
    rope_style: int


class ArchParams(Protocol):
    lm: LanguageParams
    lm_prefix: str
    keymap: list[tuple[str, str]] | None
    orig_weights_transposed: bool


class Config(Protocol):
    model_dir: str
    model_config: str
    arch: ArchParams
    tensor_files: list[str]
    tensor_file_map: dict[str, str]
    checkpoint_fused_mlp: bool
    vision_model_type: str | None

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    num_experts: int | None
    attn_logit_softcapping: float | None
    scale_pos_emb: float
    scale_alpha_value: float

    max_seq_len: int
    max_input_len: int
    max_output_len: int | None
    max_attention_size: int
    max_dq_size: int
    no_flash_attn: bool
    no_xformers: bool
    no_sdpa: bool

    def prepare(self, no_tensors: bool) -> None: ...
    def arch_compat_overrides(self, quiet: bool) -> None: ...


class Module(Protocol):
    """A part of a model. Its tensors' names start with `key`, or else with `alt_key`."""

    key: str
    alt_key: str | None


@runtime_checkable
class Linear(Module, Protocol):
    in_features: int
    out_features: int
    padding: int
    """How many of the outputs only round their number up to a multiple of 32."""
    has_bias: bool
    f_key: str | None
    """The fused layer that plain weights may be cut from."""
    lora_a_tensors: dict[object, torch.Tensor]
    lora_b_tensors: dict[object, torch.Tensor]

    def device(self) -> str: ...


class Params(Protocol):
    """What every attention layer of one forward pass is told."""

    def is_causal(self) -> bool: ...


class Attention(Module, Protocol):
    layer_idx: int
    device_idx: int
    scaling: float
    sliding_window: int
    """How many earlier tokens a token sees, as flash-attn counts. 0 is all of them."""
    rope_index: int
    q_handle: int | None
    _attn_torch: Callable[..., torch.Tensor]

    def reload(self) -> None: ...


class MoEMLP(Module, Protocol):
    forward: Callable[..., torch.Tensor]
    forward_torch: Callable[..., torch.Tensor]


class DeviceContext(Protocol):
    """What a model keeps on each GPU, such as a RoPE table for each `rope_index`."""

    sin: list[torch.Tensor]
    cos: list[torch.Tensor]


class Cache(Protocol):
    """A KV cache. Its lists have a (1, tokens, heads, width) tensor for each layer; an FP16 cache has no scales."""

    max_seq_len: int
    current_seq_len: int
    key_states: list[torch.Tensor]
    value_states: list[torch.Tensor]
    key_scales: list[torch.Tensor]
    value_scales: list[torch.Tensor]
    temp_tensors: dict[str, tuple[torch.Tensor, ...]]
    """For each GPU, one layer's keys and values in FP16. Only quantised caches have it."""


Progress = Callable[[int, int], None]


class Model(Protocol):
    """The class ExLlamaV2 itself."""

    config: Config
    modules: list[Module]
    modules_dict: dict[str, Module]

    def load(self, gpu_split: list[float], *, callback: Progress) -> None: ...
    def load_autosplit(self, cache: Cache, reserve_vram: int | None, *, callback: Progress) -> None: ...
    def unload(self) -> None: ...
    def update_loras(self) -> None: ...
    def get_device_context(self, device_idx: int, scratch: bool) -> DeviceContext: ...
    def forward(self, input_ids: torch.Tensor, cache: Cache, *, loras: list[object] | None) -> torch.Tensor: ...
    def forward_chunk(
        self,
        input_ids: torch.Tensor,
        *,
        cache: Cache,
        attn_params: Params,
        preprocess_only: bool,
        last_id_only: bool,
        loras: list[object] | None,
    ) -> dict[str, torch.Tensor]: ...


class StreamingGenerator(Protocol):
    model: Model
    cache: Cache
    sequence_ids: torch.Tensor | None
    active_loras: list[object]

    def begin_stream_ex(self, input_ids: torch.Tensor, gen_settings: object, *, loras: list[object] | None) -> None: ...
    def _gen_feed_tokens(self, in_tokens: torch.Tensor, gen_settings: object) -> None: ...


def weighted_modules(model: Model) -> Iterator[Module]:
    """Every module that loads tensors of its own. `modules_dict` leaves out the norm of a parallel decoder block."""
    yield from model.modules_dict.values()
    for module in model.modules:
        if hasattr(module, "input_layernorm"):
            yield module.input_layernorm


def attention_layers(model: Model) -> Iterator[Attention]:
    """A model's attention modules, in order. Cohere's are inside its parallel decoder blocks."""
    for module in model.modules:
        inner = getattr(module, "attn", module)
        if hasattr(inner, "sliding_window"):
            yield cast(Attention, inner)


def expert_layers(model: Model) -> Iterator[MoEMLP]:
    """A model's mixture-of-experts modules."""
    for module in model.modules:
        if hasattr(module, "num_experts"):
            yield cast(MoEMLP, module)
