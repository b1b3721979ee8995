"""Language names, and a small worked example in common languages. The examples are model-written."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import langcodes

# Where people write another code, or models know another name, than the standard one.
_CODE_ALIASES = {"jp": "ja"}
_NAME_OVERRIDES = {"bn": "Bengali", "tl": "Tagalog"}
_REGIONAL = ("en", "es", "fr", "pt")  # readers notice which country's these are written for


class Language(NamedTuple):
    """`name` is what a prompt calls it. `sample` holds the same three lines in every language.

    Japanese and English have two colloquial ones more. They help with manga, and made small models' French worse.
    """

    name: str
    sample: tuple[str, ...] = ()
    code: str | None = None  # as `code_of_tag` gives it. None for a language that is known only by its name.

    @property
    def primary(self) -> str:
        """The code without its script: `zh` for `zh-Hant`."""
        return (self.code or "").partition("-")[0]

    @property
    def script(self) -> str | None:
        """The ISO 15924 code of its script, such as `Latn`, `Hans` or `Jpan`."""
        return _script_of(self.code) if self.code else None


def language(code_or_name: str) -> Language:
    """Look up a tag such as `ja` or `pt-BR`, or an English name. Any other text is taken as the language's name."""
    text = code_or_name.strip()
    for known in common_languages().values():
        if known.name.lower() == text.lower():
            return known
    code = code_of_tag(text)
    if code is None:
        return _named(text)
    found = _with_code(code)
    region = _subtags(text).territory
    if region and code in _REGIONAL:
        return found._replace(name=f"{found.name} ({langcodes.get(f'und-{region}').territory_name()})")
    return found


def _named(name: str) -> Language:
    """A name with more to it, such as `English (formal)`, is kept for the prompt."""
    bare, _, remark = name.partition("(")
    code = code_of_name(bare)
    if code == "zh" and re.search("trad|繁|正體", name, re.IGNORECASE):
        return _with_code("zh-Hant")
    if code is None:
        return Language(name)
    if remark:
        return Language(name, code=code)
    return _with_code(code)


def _with_code(code: str) -> Language:
    return common_languages().get(code) or Language(_english_name(code), code=code)


def _subtags(tag: str) -> langcodes.Language:
    """What follows the language in a tag, if that is valid."""
    rest = re.sub(r"^[^-_]*", "und", tag.strip()).replace("_", "-")
    return langcodes.get(rest if langcodes.tag_is_valid(rest) else "und")


@cache
def _script_of(code: str) -> str | None:
    return langcodes.get(code).maximize().script


def code_of_tag(tag: str) -> str | None:
    """The language, and its script if not the usual one: `pt` for `pt-BR`, `zh-Hant` for `zh-TW`. None if no tag."""
    primary = re.split(r"[-_]", tag.strip())[0]
    # Three letters with a capital are a name, such as Mon, which is not the code for Mongolian.
    if not re.fullmatch(r"[A-Za-z]{2}|[a-z]{3}", primary):
        return None
    code = _CODE_ALIASES.get(primary.lower(), primary.lower())
    if not langcodes.tag_is_valid(code):
        return None
    if code not in _NAME_OVERRIDES:
        code = langcodes.standardize_tag(code).partition("-")[0]  # jpn is ja
    if code == "und":
        return None
    script = _subtags(tag).update_dict({"language": code}).maximize().script
    return code if script == _script_of(code) else f"{code}-{script}"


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
def common_languages() -> dict[str, Language]:
    """The languages that have a worked example, by their codes."""
    languages = {}
    for line in (Path(__file__).parent / "prompts" / "examples.tsv").read_text("utf-8").splitlines():
        code, name, *sample = line.split("\t")
        languages[code] = Language(name, tuple(sample), code)
    return languages
