"""Terms that must be translated one way."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

import regex

from ... import limits
from ...errors import InvalidFile, InvalidRequest, shown
from ...text.folding import fold_loosely
from ...text.phrases import PhraseMatcher
from .headings import NOTE_WORDS

_KEY_PAIRS = (("source", "target"), ("source", "translation"), ("src", "dst"), ("term", "translation"))
_INSIDE_KATAKANA = regex.compile(r"(?<=[\p{Katakana}ーｰ])[\p{Katakana}]|(?<=\p{Katakana})[ーｰ]\p{Katakana}")
_LETTER = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}]")  # other scripts attach particles on either side
_HANGUL = regex.compile(r"\p{Hangul}")
_KOREAN_PARTICLES = regex.compile(
    r"(?:[이가은는을를의에와과도만로랑야아다씨님들께]|에게|에서|한테|으로|하고|부터|까지|처럼|보다|입니다|예요|에요){0,3}(?!\p{Hangul})"
)
_CHANGING_ENDS = "aeoyfаеояйьςαη"


class Pair(NamedTuple):
    """A text and its translation: a term, a worked example, or an earlier line."""

    source: str
    target: str


class Term(NamedTuple):
    """A glossary's entry. Its note may give a character's gender, for example."""

    source: str
    target: str
    note: str = ""

    def as_line(self) -> str:
        """As a glossary's file has it."""
        return f"{self.source}->{self.target}" + (f" #{self.note}" if self.note else "")


Pairs = tuple[Pair, ...]


class Terms(dict[str, str]):
    """A glossary: each source term's target. `notes` has what the file says beside some of the source terms."""

    def __init__(self, terms: Iterable[Term] = ()) -> None:
        super().__init__()
        self.notes: dict[str, str] = {}
        for source, target, note in terms:
            if self.setdefault(source, target) != target:
                raise InvalidFile(f"{shown(source)} is given as both {shown(self[source])} and {shown(target)}")
            if note:
                self.notes[source] = note

    def with_notes(self) -> list[Term]:
        """The entries, whole."""
        return [Term(source, target, self.notes.get(source, "")) for source, target in self.items()]

    def __reduce__(self) -> tuple[type["Terms"], tuple[list[Term]]]:
        return Terms, (self.with_notes(),)


class _Occurrence(NamedTuple):
    term: Term
    start: int
    end: int


class Glossary:
    """Finds terms as whole words in spaced scripts and in katakana, and anywhere in the others."""

    def __init__(self, terms: Iterable[Term | Pair]) -> None:
        self._terms = {term.source: Term(*term) for term in terms}
        korean = {source for source in self._terms if _HANGUL.match(source[-1])}
        self._matcher = _compiled(tuple(source for source in self._terms if source not in korean), "word")
        self._korean_matcher = _compiled(tuple(sorted(korean)), "prefix")

    def terms_in(self, text: str) -> list[Term]:
        """The terms that occur in `text`. One that only occurs inside a longer term does not count."""
        return list(dict.fromkeys(found.term for found in self._occurrences(text)))

    def is_followed(self, source: str, translation: str) -> bool:
        """Whether the translation uses every term that the source has."""
        return all(_uses(translation, term.target) for term in self.terms_in(source))

    def with_targets(self, text: str) -> str:
        """`text` with each term already translated, for a model that cannot be shown a glossary."""
        for found in reversed(self._occurrences(text)):
            text = text[: found.start] + found.term.target + text[found.end :]
        return text

    def _occurrences(self, text: str) -> list[_Occurrence]:
        matches = self._matcher.find_all(text)
        matches += [match for match in self._korean_matcher.find_all(text) if _KOREAN_PARTICLES.match(text, match.end)]
        matches.sort(key=lambda match: (match.start, -match.end))
        outermost: list[_Occurrence] = []
        for match in matches:
            if not outermost or match.start >= outermost[-1].end:
                outermost.append(_Occurrence(self._terms[match.rule], match.start, match.end))
        # Two terms may touch, as a given name and a surname do. Any other katakana beside a term makes another word.
        joints = {found.start for found in outermost} & {found.end for found in outermost}
        return [
            found
            for found in outermost
            if not any(_INSIDE_KATAKANA.match(text, edge) for edge in {found.start, found.end} - joints)
        ]


def _uses(translation: str, target: str) -> bool:
    """Whether `target` is there as a word of its own, though each of its words may be inflected."""
    words = fold_loosely(target).split()
    pattern = " ".join(map(_inflected, words))
    if _LETTER.match(words[0]):
        pattern = f"(?<!{_LETTER.pattern}){pattern}"
    return regex.search(pattern, fold_loosely(translation)) is not None


def _inflected(word: str) -> str:
    """A pattern for a word with an ending: "stones", "fairies" and "Анне", but not "ring" for "Rin"."""
    if not _LETTER.match(word[-1]):
        return regex.escape(word)
    if len(word) <= 3:
        return regex.escape(word) + f"(s|es|[аеуыи]|ом|ой)?(?!{_LETTER.pattern})"
    stem = regex.escape(word)
    if word[-1] in _CHANGING_ENDS:
        stem += "?"
    elif word[-2] in "eoео":  # Marek, Marka
        stem = f"{regex.escape(word[:-1])}?{word[-1]}"
    return stem + f"{_LETTER.pattern}{{0,4}}(?!{_LETTER.pattern})"


@lru_cache(maxsize=8)
def _compiled(sources: tuple[str, ...], boundaries: Literal["word", "prefix"]) -> PhraseMatcher:
    return PhraseMatcher(((source, 0.0) for source in sources), boundaries)


def pairs_of(value: object) -> Pairs:
    """The sources and targets in a mapping, or in a list of pairs or of objects."""
    return tuple(Pair(term.source, term.target) for term in terms_of(value))


def terms_of(value: object) -> list[Term]:
    """`pairs_of`, with the notes that objects and lists of three have."""
    if isinstance(value, Terms):
        value = value.with_notes()
    items = list(value.items()) if isinstance(value, Mapping) else value
    if not isinstance(items, (list, tuple)):
        raise InvalidRequest(f"expected source and target texts, got {shown(value)}")
    limits.check("pairs", len(items), limits.PHRASES)
    terms = [_term(item) for item in items]
    characters = sum(len(term.source) + len(term.target) + len(term.note) for term in terms)
    limits.check("characters in the pairs", characters, limits.LIST_CHARACTERS)
    return terms


def _term(item: object) -> Term:
    parts, note = item, ""
    if isinstance(item, (list, tuple)) and len(item) == 3 and isinstance(item[2], str):
        parts, note = item[:2], item[2]
    elif isinstance(item, Mapping):
        parts = next(
            ([item[source], item[target]] for source, target in _KEY_PAIRS if {source, target} <= set(item)), ()
        )
        note = next((item[key] for key in NOTE_WORDS if isinstance(item.get(key), str)), "")
    match parts:
        case [str(source), str(target)] if source.strip() and target.strip():
            return Term(source.strip(), target.strip(), note.strip())
    raise InvalidRequest(f"expected a source and a target text, got {shown(item)}")
