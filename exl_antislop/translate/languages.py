"""Language names, and a small worked example in common languages. The examples are model-written."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import langcodes

# Where people write another code, or models know another name, than the standard one.
_CODE_ALIASES = {"jp": "ja"}
_NAME_OVERRIDES = {"bn": "Bengali", "tl": "Tagalog"}


class Language(NamedTuple):
    """`name` is what a prompt calls it. `sample` holds the same three lines in every language that has one."""

    name: str
    sample: tuple[str, ...] = ()


def language(code_or_name: str) -> Language:
    """Look up a tag such as `ja` or `pt-BR`, or an English name. Any other text is taken as the language's name."""
    text = code_or_name.strip()
    for known in _with_samples().values():
        if known.name.lower() == text.lower():
            return known
    code = code_of_tag(text)
    if code is None:
        code = code_of_name(text)
        if code is None or _english_name(code).lower() != text.lower():
            return Language(text)
    return _with_samples().get(code) or Language(_english_name(code))


def code_of_tag(tag: str) -> str | None:
    """`pt` for `pt-BR`, and `zh-Hant` for any Chinese in traditional characters. None if it is no language tag."""
    primary, *subtags = re.split(r"[-_]", tag.strip())
    # Three letters with a capital are a name, such as Mon, which is not the code for Mongolian.
    if not re.fullmatch(r"[A-Za-z]{2}|[a-z]{3}", primary):
        return None
    code = _CODE_ALIASES.get(primary.lower(), primary.lower())
    if not langcodes.tag_is_valid(code):
        return None
    if code not in _NAME_OVERRIDES:
        code = langcodes.standardize_tag(code).partition("-")[0]  # jpn is ja
    whole = "-".join((code, *subtags))
    if code == "zh" and langcodes.tag_is_valid(whole) and langcodes.get(whole).maximize().script == "Hant":
        return "zh-Hant"
    return None if code == "und" else code


def code_of_name(name: str) -> str | None:
    """The code of a major language from its name in any language: `Japanese`, `japonais` or `日本語`."""
    try:
        found = langcodes.find(name.strip())
    except (LookupError, UnicodeError):
        return None
    # Many everyday words are also the names of small languages, whose codes have three letters.
    return code_of_tag(str(found)) if len(found.language or "") == 2 else None


def _english_name(code: str) -> str:
    return _NAME_OVERRIDES.get(code) or langcodes.get(code, normalize=False).display_name()


@cache
def _with_samples() -> dict[str, Language]:
    languages = {}
    for line in (Path(__file__).parent / "prompts" / "examples.tsv").read_text("utf-8").splitlines():
        code, name, *sample = line.split("\t")
        languages[code] = Language(name, tuple(sample))
    return languages
