"""Picks the tokenizer for a model folder."""

from pathlib import Path

from ..errors import LoadError, first_line
from .base import Tokenizer
from .config import TokenizerConfig
from .huggingface import HuggingFaceTokenizer
from .sentencepiece import SentencePieceTokenizer


def load_tokenizer(folder: Path, model_size: int) -> Tokenizer:
    """The tokenizer in `folder`, for a model that scores `model_size` tokens. No code in the folder is run."""
    config = TokenizerConfig(folder)
    try:
        if (folder / "tokenizer.json").is_file():
            return HuggingFaceTokenizer.from_folder(config, model_size)
        if (folder / "tokenizer.model").is_file():
            return SentencePieceTokenizer(config, model_size)
        if (folder / "vocab.json").is_file():  # only the class that the config names knows how to split the text
            from transformers import AutoTokenizer

            wrapped = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            return HuggingFaceTokenizer.from_transformers(wrapped, model_size, config.listed_ids("eos_token"))
    except Exception as error:  # the tokenizers package raises bare Exception
        raise LoadError(f"the tokenizer in {folder} cannot be read: {first_line(error)}") from error
    raise LoadError(f"{folder} has neither tokenizer.json nor tokenizer.model")
