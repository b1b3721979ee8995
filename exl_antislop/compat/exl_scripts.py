"""The stop-buffering scripts' model functions."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

from ..backends.registry import choose_backend, load_backend
from ..engine.engine import Engine
from ..files import PathLike
from ..generation.events import Released
from ..models.options import LoadOptions
from ..models.resolve import find_model
from ..tokenizers.base import Tokenizer
from ..tokenizers.loading import load_tokenizer

_RENAMED = {
    "token_repetition_penalty": "repetition_penalty",
    "token_frequency_penalty": "frequency_penalty",
    "token_presence_penalty": "presence_penalty",
}
_SAME_NAME = (
    *("temperature", "temperature_last", "top_k", "top_a", "min_p", "mirostat_tau", "mirostat_eta"),
    *("dry_multiplier", "dry_base", "dry_allowed_length", "dry_range", "xtc_probability", "xtc_threshold"),
)
_ZERO_IS_OFF = {"top_p": "top_p", "tfs": "tfs", "typical": "typical_p"}
# Settings that we lack, with their defaults.
_LACKING = {
    **dict.fromkeys(("token_repetition_decay", "smoothing_factor", "min_temp", "max_temp", "skew"), 0),
    **dict.fromkeys(("cfg_scale", "dry_sequence_breakers", "xtc_ignore_tokens", "mirostat_mu"), None),
    **{"temp_exponent": 1.0, "dry_max_ngram": 20, "post_sampling_hooks": []},
}

if TYPE_CHECKING:
    from exllamav2.generator import ExLlamaV2StreamingGenerator

ScriptGenerator: TypeAlias = "ExLlamaV2StreamingGenerator | Engine"

_CONTEXT = 2048

_running: WeakValueDictionary[int, Engine] = WeakValueDictionary()
_tokenizer_in = lru_cache(maxsize=2)(load_tokenizer)


def engine_settings(settings: object, vocabulary_size: int) -> dict[str, object]:
    """The attributes differ between versions of ExLlamaV2, so any may be absent."""
    given = {name: getattr(settings, name) for name in dir(settings) if not name.startswith("_")}
    for name, default in _LACKING.items():
        if given.get(name, default) != default:
            warnings.warn(f"exl-antislop has no setting like {name}, so {given[name]!r} has no effect", stacklevel=3)
    values: dict[str, object] = {name: given.get(name) for name in _SAME_NAME}
    for theirs, ours in _RENAMED.items():
        values[ours] = given.get(theirs)
    for theirs, ours in _ZERO_IS_OFF.items():
        values[ours] = given.get(theirs) or 1.0
    values["penalty_range"] = max(given.get("token_repetition_range", 0), 0)
    values["mirostat_mode"] = 2 if given.get("mirostat") else 0
    if given.get("token_bias") is not None:
        amounts = given["token_bias"].flatten()[:vocabulary_size].tolist()  # upstream pads it
        bias = {token: amount for token, amount in enumerate(amounts) if amount}
        values["logit_bias"] = {token: min(amount, 100) for token, amount in bias.items() if amount >= -100}
        values["banned_tokens"] = [token for token, amount in bias.items() if amount < -100]
    return values


def load_model(model_directory: PathLike) -> tuple[Any, Any, Any, Any]:
    """Return (config, tokenizer, cache, generator), autosplit, with a context of 2,048 tokens.

    Where ExLlamaV2 runs the model these are its own objects. Elsewhere the generator is an `Engine`.
    """
    options = LoadOptions(max_seq_len=_CONTEXT)
    model = find_model(str(model_directory), options)
    path = model.path
    if choose_backend(model, None, options).loader.name != "exllamav2" and not _has_exllamav2_gpu(path):
        engine = Engine.load(path, max_seq_len=_CONTEXT)
        config = SimpleNamespace(model_dir=str(path), max_seq_len=engine.max_seq_len)
        return config, _special_ids(engine.tokenizer), None, engine
    backend: Any = load_backend(path, "exllamav2", options)
    generator, config = backend.generators[0], backend.model.config
    if (path / "tokenizer.json").is_file():
        generator.tokenizer = sys.modules["exllamav2"].ExLlamaV2Tokenizer(config)
    else:
        generator.tokenizer = _special_ids(backend.tokenizer)
    return config, generator.tokenizer, backend.cache, generator


def _has_exllamav2_gpu(path: Path) -> bool:
    """Whether a script that has already imported ExLlamaV2 can have it, whatever the architecture."""
    return path.is_dir() and "exllamav2" in sys.modules and sys.modules["torch"].cuda.device_count() > 0


def _special_ids(tokenizer: Tokenizer) -> SimpleNamespace:
    """All that the scripts read of a tokenizer."""
    return SimpleNamespace(bos_token_id=tokenizer.bos_id, eos_token_id=min(tokenizer.eos_ids, default=None))


def generate_response_stream(
    prompt: str,
    tokenizer: object,
    generator: ScriptGenerator,
    settings: object,
    max_length: int,
    stop_sequences: Sequence[str] = (),
) -> Iterator[str]:
    """Yield up to `max_length` tokens of text. Stops ignore case, and no part of one is yielded.

    `settings` is an ExLlamaV2Sampler.Settings, or None for the engine's defaults. `tokenizer` is not
    needed: the one in the model's folder is used.
    """
    with _engine_for(generator) as engine:
        values = {} if settings is None else engine_settings(settings, engine.tokenizer.size)
        events = engine.stream(prompt, max_tokens=max_length, stop=stop_sequences, stop_case_sensitive=False, **values)
        for event in events:
            if isinstance(event, Released):
                yield event.text


def generate_response_fold(
    prompt: str,
    tokenizer: object,
    generator: ScriptGenerator,
    settings: object,
    max_length: int,
    stop_sequences: Sequence[str] = (),
) -> str:
    """Print the text of `generate_response_stream` as it comes, and return it whole."""
    pieces = []
    for piece in generate_response_stream(prompt, tokenizer, generator, settings, max_length, stop_sequences):
        print(piece, end="", flush=True)
        pieces.append(piece)
    return "".join(pieces)


@contextmanager
def _engine_for(generator: ScriptGenerator) -> Iterator[Engine]:
    if isinstance(generator, Engine):
        yield generator
        return
    from ..backends.exllamav2.backend import UserGeneratorBackend

    if generator.draft_model is not None or generator.speculative_ngram:
        warnings.warn("exl-antislop does not use the generator's draft_model or speculative_ngram", stacklevel=4)
    config = generator.model.config
    tokenizer = _tokenizer_in(Path(config.model_dir), config.vocab_size)
    if abandoned := _running.get(id(generator)):  # its thread would go on writing to the same cache
        abandoned.close()
    with Engine(lambda: UserGeneratorBackend(generator, tokenizer)) as engine:
        _running[id(generator)] = engine
        yield engine
