"""Texts without polygons, such as subtitles and a game's messages, as a page for the translator."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .. import limits
from ..ocr.pages import Region, Translation, rectangle
from .glossary import Pair
from .markup import Syntax, passages
from .measures import needs_translation

NOWHERE = rectangle(0, 0, 0, 0)


class TranslatedText(NamedTuple):
    """A text with its codes back in place. `fault` is a flagged passage's status, and `good` holds the others."""

    text: str
    fault: str | None
    good: list[Pair]


class TextPage:
    """Translate its `regions`, and give the results to `texts`. It does no I/O."""

    def __init__(self, texts: Sequence[str], syntax: Syntax) -> None:
        for text in texts:
            limits.check("characters in a text", len(text), limits.REGION_LENGTH)
        self._texts = [passages(text, syntax) for text in texts]
        self.regions = [
            Region(passage.words, NOWHERE)
            for text in self._texts
            for passage in text
            if needs_translation(passage.words)
        ]

    def texts(self, results: Iterable[Translation]) -> Iterator[TranslatedText]:
        """One for each text given, in order, as soon as its results have come."""
        remaining = iter(results)
        for text in self._texts:
            parts, good, fault = [], [], None
            for passage in text:
                if not needs_translation(passage.words):
                    parts.append(passage.text)
                    continue
                result = next(remaining)
                restored = passage.restore(result.translation)
                parts.append(restored.text)
                if result.flagged:
                    fault = result.status
                elif restored.is_doubtful:
                    fault = "markup"
                else:
                    good.append(Pair(result.source, result.translation))
            yield TranslatedText("".join(parts), fault, good)


def as_history(source: str, translation: str, syntax: Syntax) -> Pair:
    """A text that was translated earlier, as the model would have seen it."""
    return Pair(*(" ".join(part.words for part in passages(text, syntax)) for text in (source, translation)))
