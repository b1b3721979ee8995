"""antislop-sampler's two functions, over a transformers model that the caller has loaded."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ..backends.base import CacheShape
from ..engine.engine import Engine
from ..fields import listed
from ..generation.events import Released
from ..tokenizers.huggingface import HuggingFaceTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

_DISPLAY_ONLY = ("stream_smoothing", "slow_debug", "output_every_n_tokens", "debug_delay")
_WIDGETS = ("inference_output", "debug_output")


def generate_antislop(
    model: "PreTrainedModel",
    tokenizer: "PreTrainedTokenizerBase",
    prompt: str,
    max_length: int | None = None,
    max_new_tokens: int | None = None,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    slop_phrase_prob_adjustments: Mapping[str, float] | None = None,
    adjustment_strength: float = 1.0,
    device: object = None,
    streaming: bool = False,
    **settings: object,
) -> list[int] | Iterator[int]:
    """The ids of the generated tokens: a list, or an iterator if `streaming`. `max_length` counts the prompt too.

    Other keywords, such as `enforce_json`, `antislop_enabled`, `regex_bans` and `seed`, are the engine's settings.
    """
    display = {name: settings.pop(name, None) for name in (*_DISPLAY_ONLY, *_WIDGETS)}
    for name in ("slow_debug", *_WIDGETS):
        if display[name]:
            warnings.warn(f"{name} has no effect: nothing is drawn. The server's page shows rewinds", stacklevel=2)
    if device is not None and not str(device).startswith(model.device.type):
        warnings.warn(f"device is {device}, but the model runs where it is, on {model.device}", stacklevel=2)
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    bans = {"slop_phrases": slop_phrase_prob_adjustments, "adjustment_strength": adjustment_strength}
    tokens = _generate_tokens(model, tokenizer, prompt, max_length, max_new_tokens, sampling | bans | settings)
    return tokens if streaming else list(tokens)


def chat_antislop(
    model: "PreTrainedModel",
    tokenizer: "PreTrainedTokenizerBase",
    messages: Sequence[Mapping[str, str]],
    *arguments: Any,
    **settings: Any,
) -> list[int] | Iterator[int]:
    """`generate_antislop` for a conversation."""
    prompt = _engine_tokenizer(model, tokenizer).render_chat(messages)
    return generate_antislop(model, tokenizer, prompt, *arguments, **settings)


def _generate_tokens(
    model: "PreTrainedModel",
    tokenizer: "PreTrainedTokenizerBase",
    prompt: str,
    max_length: int | None,
    max_new: int | None,
    settings: dict[str, object],
) -> Iterator[int]:
    from ..backends.transformers.loading import create_backend
    from ..backends.transformers.memory_estimate import trained_context

    ours = _engine_tokenizer(model, tokenizer)
    ids = ours.encode(prompt, add_bos=bool(settings.get("add_bos_token", True)))
    max_tokens = max_new
    if max_length is not None:
        room = max(0, max_length - len(ids))
        max_tokens = room if max_new is None else min(max_new, room)
    backend = create_backend(model, model.name_or_path, ours, CacheShape(trained_context(model.config), 512))
    with Engine(lambda: backend) as engine:
        for event in engine.stream(ids, max_tokens=max_tokens, **settings):
            if isinstance(event, Released):
                yield from event.tokens


def _engine_tokenizer(model: "PreTrainedModel", tokenizer: "PreTrainedTokenizerBase") -> HuggingFaceTokenizer:
    size = model.config.get_text_config().vocab_size
    eos = model.generation_config.eos_token_id
    eos_ids = () if eos is None else tuple(listed(eos))
    return _cached_tokenizer(tokenizer, size, eos_ids, len(tokenizer), str(tokenizer.chat_template))


@lru_cache(maxsize=2)
def _cached_tokenizer(
    tokenizer: "PreTrainedTokenizerBase", size: int, eos_ids: tuple[int, ...], *_changeable: object
) -> HuggingFaceTokenizer:
    """`_changeable` is part of the cache's key, since a script may add tokens or set a template between calls."""
    return HuggingFaceTokenizer.from_transformers(tokenizer, size, eos_ids)
