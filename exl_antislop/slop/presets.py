"""The bans in other programs' settings: SillyTavern, KoboldAI Lite, KoboldCpp, TabbyAPI, and request bodies."""

import logging
import re
from collections.abc import Iterator, Mapping
from typing import TypeGuard

from ..errors import InvalidFile, shown
from ..text.phrase_list import Entries, entries_of
from .rows import KOBOLD_SEPARATOR, TOKEN_IDS

logger = logging.getLogger("exl_antislop")

Settings = Mapping[object, object]

_STRING_KEYS = ("banned_strings", "banned_tokens", "global_banned_tokens", "tokenbans")
_SAMPLER_KEYS = ("top_p", "top_k", "min_p", "rep_pen", "repetition_penalty", "max_tokens")
# Where SillyTavern's master export, its settings.json and a KoboldAI Lite save keep the sampler's settings.
_SECTIONS = ("preset", "textgenerationwebui_settings", "savedsettings")


def is_preset(value: object) -> TypeGuard[Settings]:
    """Whether this is an object of settings, as opposed to one of phrases and their weights."""
    if not isinstance(value, Mapping):
        return False
    has_known_key = any(key in value for key in ("slop_phrases", *_STRING_KEYS, *_SAMPLER_KEYS))
    return has_known_key or any(isinstance(item, Mapping) for item in value.values())


def bans_of_preset(preset: Settings, name: str) -> Entries:
    """Every phrase that the settings ban. `name` is the file's, for warnings."""
    phrases: Entries = ()
    strings: list[object] = []
    for section in (preset, *map(preset.get, _SECTIONS)):
        if isinstance(section, Mapping):
            phrases += entries_of(section.get("slop_phrases") or [])
            strings += [item for key in _STRING_KEYS for item in _items(section.get(key))]
    texts = [item for item in strings if not _is_token_ids(item)]
    if not phrases and not texts:
        raise InvalidFile(
            "this looks like a sampler preset or another settings file, and it bans no text: "
            f"there is none under {', '.join(_STRING_KEYS)} or slop_phrases"
        )
    if token_ids := [item for item in strings if _is_token_ids(item)]:
        logger.warning("%s: token ids belong to one model, so these are left out: %s", name, shown(token_ids))
    if texts:
        logger.warning("%s is a preset. Its own program bans these inside words too, as --match substring does", name)
    return phrases + entries_of(texts)


def _items(setting: object) -> Iterator[object]:
    if isinstance(setting, Mapping):  # TabbyAPI: {override: [...], force: false}
        setting = setting.get("override")
    if isinstance(setting, list):
        yield from setting
    elif isinstance(setting, str):
        # SillyTavern has an entry a line, as "a string", {text to tokenise as it is}, or [token, ids].
        for line in setting.replace(KOBOLD_SEPARATOR, "\n").split("\n"):
            wrapped = re.fullmatch(r'".*"|\{.*\}', line.strip())
            if line.strip():
                yield wrapped[0][1:-1] if wrapped else line.strip()
    elif setting is not None:
        raise InvalidFile(f"expected banned strings, got {shown(setting)}")


def _is_token_ids(item: object) -> bool:
    return isinstance(item, int) or (isinstance(item, str) and TOKEN_IDS.fullmatch(item) is not None)
