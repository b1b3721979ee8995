"""What a run's rows depend on besides their input. Each row records it, so that a resumed run cannot differ unseen."""

import hashlib
import json
from collections.abc import Mapping

from ..fields import Keywords

# The load options that change what the model writes. The others say where and how fast it runs.
_MODEL_OPTIONS = (
    *("model", "revision", "chat_template", "lora", "lora_scale", "rope_scale", "rope_alpha"),
    *("dtype", "load_in_4bit", "load_in_8bit", "cache_mode"),
)
_LONGEST_VALUE = 200  # in characters of JSON. A longer one, such as a slop list, is recorded as a digest


def run_settings(settings: Mapping[str, object], load_options: Mapping[str, object]) -> Keywords:
    """The record, as it reads back from JSON."""
    given = {**settings, **{name: load_options[name] for name in _MODEL_OPTIONS if name in load_options}}
    return {name: _recorded(value) for name, value in sorted(given.items())}


def differences(earlier: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    """Each setting that has changed, in words."""

    def spelled(settings: Mapping[str, object], name: str) -> str:
        return json.dumps(settings[name], ensure_ascii=False) if name in settings else "unset"

    changed = sorted(name for name in {*earlier, *now} if earlier.get(name) != now.get(name))
    return [f"{name} was {spelled(earlier, name)} and is now {spelled(now, name)}" for name in changed]


def _recorded(value: object) -> object:
    text = json.dumps(dict(value) if isinstance(value, Mapping) else value, sort_keys=True)
    if len(text) <= _LONGEST_VALUE:
        return json.loads(text)
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()[:16]
