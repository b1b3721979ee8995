"""What a model folder says about its tokenizer, in the several files over which transformers has spread that."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from ..files import naming_the_file, read_text
from ..models.inspection import read_config
from .base import EosIds

StoredTemplates = str | Mapping[str, str] | list[Mapping[str, str]] | None


class TokenizerConfig:
    """`fields` is tokenizer_config.json. Older folders have no `added_tokens_decoder` there, and two more files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.fields = read_config(folder, "tokenizer_config.json")
        if "added_tokens_decoder" not in self.fields:
            self.fields |= read_config(folder, "special_tokens_map.json")
        model = read_config(folder)
        self._model_configs = (model, model.get("text_config") or {}, read_config(folder, "generation_config.json"))

    @cached_property
    def named_tokens(self) -> dict[str, str]:
        """The text of each token that has a role, such as `eos_token`. A template can read these."""
        named = {role: entry for role, entry in self.fields.items() if role.endswith("_token")}
        if isinstance(extra := self.fields.get("extra_special_tokens"), Mapping):
            named |= extra
        return {role: _text(entry) for role, entry in named.items() if isinstance(entry, str | Mapping)}

    @cached_property
    def special_tokens(self) -> list[str]:
        """The texts of the tokens that the config calls special, with a role or without."""
        extra = self.fields.get("extra_special_tokens") or self.fields.get("additional_special_tokens")
        return [*self.named_tokens.values(), *(map(_text, extra) if isinstance(extra, list) else ())]

    @cached_property
    def added_tokens(self) -> dict[int, dict[str, Any]]:
        """The tokens that were added to the trained vocabulary, by id. Each has at least a `content`."""
        added = {token: {"content": text} for text, token in read_config(self.folder, "added_tokens.json").items()}
        added |= {int(token): entry for token, entry in self.fields.get("added_tokens_decoder", {}).items()}
        return dict(sorted(added.items()))

    @cached_property
    def templates(self) -> dict[str, str]:
        """The chat templates by name. Files of their own win over the config, and that over a processor's file."""
        files = {file.stem: file for file in self.folder.glob("additional_chat_templates/*.jinja")}
        if (self.folder / "chat_template.jinja").is_file():
            files["default"] = self.folder / "chat_template.jinja"
        stored = self.fields.get("chat_template") or read_config(self.folder, "chat_template.json").get("chat_template")
        return templates_by_name(stored) | {name: _read_template(file) for name, file in files.items()}

    def listed_ids(self, role: str) -> list[EosIds]:
        """What the model's own configs give as the id of a token such as `eos_token`."""
        return [config[f"{role}_id"] for config in self._model_configs if f"{role}_id" in config]


def templates_by_name(stored: StoredTemplates) -> dict[str, str]:
    """A model stores one template, or several by name, as a mapping or as a list."""
    if isinstance(stored, list):
        return {entry["name"]: entry["template"] for entry in stored}
    return {"default": stored} if isinstance(stored, str) else dict(stored or {})


def _read_template(file: Path) -> str:
    with naming_the_file(file.name):
        return read_text(file)


def _text(entry: str | Mapping[str, Any]) -> str:
    return entry if isinstance(entry, str) else str(entry["content"])
