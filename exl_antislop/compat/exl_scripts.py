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
from ..models.finding import find_model
from ..models.options import LoadOptions
from ..tokenizers.base import Tokenizer
from ..tokenizers.folder import load_tokenizer
from .exllamav2_settings import engine_settings

if TYPE_CHECKING:
    from exllamav2.generator import ExLlamaV2StreamingGenerator

ScriptGenerator: TypeAlias = "ExLlamaV2StreamingGenerator | Engine"

_CONTEXT = 2048

_running: WeakValueDictionary[int, Engine] = WeakValueDictionary()
_tokenizer_in = lru_cache(maxsize=2)(load_tokenizer)


def load_model(model_directory: PathLike) -> tuple[Any, Any, Any, Any]:
    """Return (config, tokenizer, cache, generator), autosplit, with a context of 2,048 tokens.

    Where ExLlamaV2 runs the model these are its own objects. Elsewhere the generator is an `Engine`.
    """
    options = LoadOptions(max_seq_len=_CONTEXT)
    model = find_model(str(model_directory), options)
    path = model.path
    if choose_backend(model, None, options).entry.name != "exllamav2" and not _has_exllamav2_card(path):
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


def _has_exllamav2_card(path: Path) -> bool:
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
    from ..backends.exllamav2.borrowed import BorrowedBackend

    if generator.draft_model is not None or generator.speculative_ngram:
        warnings.warn("exl-antislop does not use the generator's draft_model or speculative_ngram", stacklevel=4)
    config = generator.model.config
    tokenizer = _tokenizer_in(Path(config.model_dir), config.vocab_size)
    if abandoned := _running.get(id(generator)):  # its thread would go on writing to the same cache
        abandoned.close()
    with Engine(lambda: BorrowedBackend(generator, tokenizer)) as engine:
        _running[id(generator)] = engine
        yield engine
