"""Whether an answer is in the language that was asked for.

Its script settles most cases. Within a script, a language identifier names suspects and word frequencies must agree,
since a line of a comic is too short for either alone. Where neither knows the language, the answer passes.
"""

import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache
from statistics import fmean
from typing import NamedTuple

import lingua
import regex
import wordfreq
from anyascii import anyascii

from ..languages import Language, common_languages
from .measures import comparable

_HAN_AND_KANA = r"\p{Han}\p{Hiragana}\p{Katakana}"
_SCRIPT_LETTERS = {"Jpan": _HAN_AND_KANA, "Hans": r"\p{Han}", "Hant": r"\p{Han}\p{Bopomofo}", "Kore": r"\p{Hangul}"}
_ANY_LETTERS = regex.compile(r"[\p{L}--\p{Common}]+", regex.V1)
_WORD = regex.compile(r"[\p{L}\p{M}]+")
_LATIN_WORD = regex.compile(r"\p{Latin}+")
_HAN = regex.compile(r"\p{Han}")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_QUOTED = regex.compile(r"""(?<=["“«「『'‘(（])[^"“”«»「」『』'‘’()（）]{1,20}(?=["”»」』'’)）])""")
_ROMAJI = regex.compile(r"(?:(?:[kgsztdnhbpmr]y?|sh|ch|ts|[fjwy])?[aiueo]|n|([kstp])(?=\1)|t(?=ch))+")
_USUAL_SUSPECTS = ("en", "es", "fr", "de", "it", "pt", "ru", "uk")
_SUSPECTS_TRIED = 4

# Frequencies are on wordfreq's Zipf scale, where 3 is once in a million words and 6 is once in a thousand.
_WELL_KNOWN = 3.5
_COMMON = 4.0
_EVERYDAY = 5.3
_AMONG_THE_COMMONEST = 6.0


class Identified(NamedTuple):
    """A language's code, and a confidence from 0 to 1."""

    code: str
    confidence: float


def identify(text: str) -> Identified | None:
    """The likeliest of the common languages, judged by the start of the text. None if it has no letters of theirs."""
    identifier = _identifier(frozenset(known.primary for known in common_languages().values()), thorough=True)
    best = identifier.compute_language_confidence_values(text[:2000].encode(errors="replace").decode())[0]
    return Identified(best.language.iso_code_639_1.name.lower(), best.value) if best.value else None


def is_in_another_language(source: str, answer: str, source_language: Language, target: Language) -> bool:
    """Names, loanwords and what the answer quotes from the source are no evidence."""
    if target.script is None:
        return False
    source, answer = (unicodedata.normalize("NFKC", text) for text in (source, answer))
    for quoted in _QUOTED.findall(answer):
        if quoted in source and 2 * len(quoted) <= len(source):
            answer = answer.replace(quoted, " ")
    if _has_another_script(source, answer, source_language, target):
        return True
    if target.script in ("Hans", "Hant", "Jpan"):
        return _has_the_wrong_han(answer, target.script)
    if (
        target.script == "Latn"
        and source_language.script != "Latn"
        and _is_romanised(source, answer, source_language, target)
    ):
        return True
    return _reads_as_another_language(source, answer, source_language, target)


def is_already_translated(text: str, source_language: Language, target: Language) -> bool:
    """Whether a line is plainly in the target language, by its script. Within one script, it is too short to say."""
    if not source_language.script or not target.script or source_language.script == target.script:
        return False
    if not _letters_of(target.script).search(text):
        return False
    if not _letters_of(source_language.script).search(text):
        return not _ANY_LETTERS.search(_letters_of(target.script).sub("", text))
    if source_language.script == "Jpan" and target.script in ("Hans", "Hant"):
        return _is_chinese(text) and not _has_the_wrong_han(text, target.script)
    return source_language.script in ("Hans", "Hant") and target.script == "Jpan" and _kana_share(text) > 0.2


def is_written_in(text: str, expected: Language, other: Language) -> bool:
    """Whether many lines together, such as a subtitle style's, may be in the `expected` language."""
    found = "".join(_WORD.findall(text))
    if expected.script is None or not found:
        return True
    if 10 * len(_letters_of(expected.script).findall(found)) < len(found):
        return False
    if expected.script == "Jpan":
        return not _is_chinese(text) and (_kana_share(found) > 0.02 or len(found) < 200)
    if expected.script in ("Hans", "Hant"):
        return _kana_share(found) < 0.2
    codes = frozenset(filter(_identifiable, (expected.primary, other.primary)))
    if len(codes) < 2 or expected.script != other.script or len(found) < 60:
        return True
    likeliest = _identifier(codes).detect_language_of(text[:5000].encode(errors="replace").decode())
    return likeliest is None or likeliest.iso_code_639_1.name.lower() == expected.primary


def _kana_share(text: str) -> float:
    return len(_KANA.findall(text)) / len(text)


def _is_chinese(text: str) -> bool:
    """Japanese may do without kana, but not with these words, or with characters that its own encoding lacks."""
    is_foreign = any(not letter.encode("cp932", "ignore") for letter in _HAN.findall(text))
    return not _KANA.search(text) and (is_foreign or regex.search("[這們嗎麼]|我[的是不]", text) is not None)


def is_mostly_in_the_sources_script(answer: str, source_language: Language, target: Language) -> bool:
    """Whether most of the answer is in letters that the source's language uses and the target does not."""
    if source_language.script is None or target.script is None:
        return False
    foreign = _letters_of(target.script).sub("", answer)
    return 2 * len(_letters_of(source_language.script).findall(foreign)) > len(comparable(answer))


def reads_the_same_in_both(text: str, source_language: Language, target: Language) -> bool:
    """Whether a text may stand untranslated, as a name, an abbreviation or a word of both languages may."""
    text = unicodedata.normalize("NFKC", text)
    words = _WORD.findall(text)
    if source_language.script and not _letters_of(source_language.script).search(text):
        return target.script == "Latn" or all(map(_is_abbreviation, words))  # such as English on a Japanese screen
    if target.script in ("Hans", "Hant", "Jpan") and all(_HAN.match(letter) for letter in "".join(words)):
        return len("".join(words)) <= 4 and not _has_the_wrong_han(text, target.script)
    if source_language.script != target.script:
        return all(_is_abbreviation(word) and _zipf(word, source_language.primary) < _EVERYDAY for word in words)
    return all(_is_shared(word, source_language.primary, target.primary) for word in words)


def _is_shared(word: str, source_code: str, target_code: str) -> bool:
    """A word of the source's language is far commoner there. A name is about as common in both, or rare in both."""
    if not {source_code, target_code} <= _with_frequencies():
        return word[0].isupper()
    in_source, in_target = _zipf(word, source_code), _zipf(word, target_code)
    if in_target >= _AMONG_THE_COMMONEST:
        return True
    if in_source >= _AMONG_THE_COMMONEST:
        return False
    if in_target == 0:
        return in_source < _COMMON and word[0].isupper()
    return in_source - in_target < 1 or (in_source - in_target < 1.5 and in_target >= _WELL_KNOWN and word.istitle())


def _is_abbreviation(word: str) -> bool:
    return word.isascii() and (len(word) <= 2 or (word.isupper() and len(word) <= 4))


def _has_another_script(source: str, answer: str, source_language: Language, target: Language) -> bool:
    assert target.script
    rest = _letters_of(target.script).sub(" ", answer)
    for run in _ANY_LETTERS.findall(_LATIN_WORD.sub(" ", rest)):
        is_sources_own = source_language.script and _letters_of(source_language.script).search(run)
        if is_sources_own or run not in source:  # a face drawn in Greek letters may be carried over
            return True
    # Every script borrows Latin letters for brands and abbreviations, but not for ordinary words.
    latin = _LATIN_WORD.findall(rest)
    if source_language.script != "Latn":
        latin = [word for word in latin if word not in source]
    latin = [word for word in latin if not _is_abbreviation(word)]
    if latin and rest == answer:
        return True
    ordinary = [word for word in latin if word.islower()]
    return len(ordinary) > 1 or any(_zipf(word, "en") >= _COMMON for word in ordinary)


def _has_the_wrong_han(answer: str, script: str) -> bool:
    """Each tradition's own legacy encoding tells which characters it has. A stray one may be a name."""
    han = _HAN.findall(answer.replace("着", ""))  # Hong Kong writes it, and Big5 lacks it
    own, other = {"Hans": ("gb2312", "cp950"), "Hant": ("cp950", "gb2312"), "Jpan": ("cp932", "gb2312")}[script]
    strays = {letter for letter in han if not letter.encode(own, "ignore") and letter.encode(other, "ignore")}
    if script == "Jpan":
        has_kana = _KANA.search(answer)
        return not has_kana and (bool(strays) or (len(han) > 5 and bool(regex.search("[的了是我你,]", answer))))
    return len(strays) > 1 or len(strays) > len(han) / 6


def _is_romanised(source: str, answer: str, source_language: Language, target: Language) -> bool:
    """Whether it spells out the source's sounds. Names have capitals, and a sound effect is one word over again."""
    words = regex.findall(r"\p{L}[\p{L}\p{M}'-]*", answer)  # an honorific is a part of its name
    rare = [word for word in words if _zipf(word, target.primary) < _COMMON]
    is_mostly_rare = len("".join(rare)) > 0.7 * len("".join(words))
    is_a_name = sum(map(str.islower, rare)) <= sum(word[0].isupper() for word in words[1:])
    if not is_mostly_rare or is_a_name or len({word.lower() for word in rare}) < 2:
        return False
    if source_language.primary == "ja":  # a kanji's reading is not in any table of letters
        is_known = target.primary in _with_frequencies()
        return is_known and all(_ROMAJI.fullmatch(comparable(anyascii(word))) for word in words)
    sounds, spelled = (comparable(anyascii(text))[:200] for text in (source, answer))
    return SequenceMatcher(None, sounds, spelled, autojunk=False).ratio() > 0.7


def _reads_as_another_language(source: str, answer: str, source_language: Language, target: Language) -> bool:
    words = _WORD.findall(answer)
    words = words[:1] + [
        word for word in words[1:] if not (word.istitle() and (word in source or target.primary != "de"))
    ]
    words = list({word.lower(): word for word in words}.values())  # laughter is no more foreign for being long
    if len(words) < 3:  # a short word, or the source's own, may well be a name
        words = [word for word in words if len(word) > 4 and word not in source]
    if not words or target.primary not in _with_frequencies() or not _identifiable(target.primary):
        return False
    suspects = (target.primary, source_language.primary, *_USUAL_SUSPECTS)
    identifier = _identifier(frozenset(filter(_identifiable, suspects)))
    likeliest = identifier.compute_language_confidence_values(" ".join(words))[:_SUSPECTS_TRIED]
    codes = [guess.language.iso_code_639_1.name.lower() for guess in likeliest if guess.value]
    return any(_fit_better(words, code, target.primary) for code in codes)


def _fit_better(words: Sequence[str], code: str, target_code: str) -> bool:
    """Whether the words are far commoner in that language, or, for close languages, some are and none the reverse."""
    leads = [max(_zipf(word, code), 2) - max(_zipf(word, target_code), 2) for word in words]
    if len(words) < 3:
        return min(leads) > 2.2
    telling = sum(lead > 1.2 for lead in leads)
    return fmean(leads) > 1 or (telling >= max(2, len(words) / 3) and min(leads) > -0.5)


def _zipf(word: str, code: str) -> float:
    """0 for a word rarer than once in a million, or in a language with no list."""
    return float(wordfreq.zipf_frequency(word, code, "small")) if code in _with_frequencies() else 0


@cache
def _with_frequencies() -> frozenset[str]:
    """Without the languages whose lists need a word splitter that is not installed."""
    return frozenset(wordfreq.available_languages("small")) - {"ja", "ko", "zh"}


def _identifiable(code: str) -> bool:
    return hasattr(lingua.IsoCode639_1, code.upper())


@lru_cache(maxsize=16)
def _identifier(codes: frozenset[str], thorough: bool = False) -> lingua.LanguageDetector:
    """A thorough one takes ten times the memory, and is needed only where word frequencies do not check it."""
    languages = [lingua.IsoCode639_1.from_str(code) for code in codes]
    builder = lingua.LanguageDetectorBuilder.from_iso_codes_639_1(*languages)
    return builder.build() if thorough else builder.with_low_accuracy_mode().build()


@cache
def _letters_of(script: str) -> regex.Pattern[str]:
    try:
        return regex.compile(f"[{_SCRIPT_LETTERS[script]}]" if script in _SCRIPT_LETTERS else rf"\p{{Script={script}}}")
    except regex.error:  # a variant that Unicode does not tell apart, such as Fraktur
        return regex.compile(r"\p{L}")
