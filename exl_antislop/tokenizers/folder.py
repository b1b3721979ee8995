"""Picks the tokenizer for a model folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import LoadError
from ..models.inspection import read_config
from .base import EosEntry, Tokenizer
from .huggingface import HuggingFaceTokenizer
from .sentencepiece import SentencePieceTokenizer

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast


def load_tokenizer(folder: Path, model_size: int) -> Tokenizer:
    """The tokenizer in `folder`, for a model that scores `model_size` tokens."""
    eos = _listed_eos(folder)
    has_json = (folder / "tokenizer.json").is_file()
    if not has_json and (folder / "tokenizer.model").is_file():
        config = read_config(folder, "tokenizer_config.json")
        added = read_config(folder, "added_tokens.json")
        return SentencePieceTokenizer(folder, config, added, model_size, eos)
    if not has_json and not (folder / "vocab.json").is_file():
        raise LoadError(f"{folder} has neither tokenizer.json nor tokenizer.model")
    from transformers import AutoTokenizer

    wrapped = AutoTokenizer.from_pretrained(folder)
    if has_json and hasattr(wrapped, "backend_tokenizer"):
        _follow_the_file(wrapped, folder / "tokenizer.json")
    return HuggingFaceTokenizer(wrapped, model_size, eos)


def _follow_the_file(wrapped: "PreTrainedTokenizerFast", file: Path) -> None:
    """transformers 5 rebuilds these steps from the class that tokenizer_config.json names, which is often wrong.

    The special tokens, and whether a BOS is added, remain the config's to say.
    """
    stored = type(wrapped.backend_tokenizer).from_file(str(file))
    for step in ("normalizer", "pre_tokenizer", "model", "decoder"):
        setattr(wrapped.backend_tokenizer, step, getattr(stored, step))


def _listed_eos(folder: Path) -> list[EosEntry]:
    """What each of the places that may name an EOS token says."""
    config = read_config(folder)
    places = (config, config.get("text_config") or {}, read_config(folder, "generation_config.json"))
    return [place.get("eos_token_id") for place in places]
