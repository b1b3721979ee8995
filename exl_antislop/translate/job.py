"""One chapter or script: what is waiting, what is the user's, and what is redone. It does no I/O.

The command line, Python, the page and the game routes all drive it the same way:

    while batch := job.next_batch(page):
        for result in model.translate(batch.regions, source_language, target_language, **batch.options):
            job.take(batch, result)
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from .. import limits
from ..errors import InvalidRequest, shown
from ..fields import Keywords
from ..ocr.pages import Region, Translation
from .glossary.terms import Glossary, Pair, terms_of
from .languages import language
from .matching import match_items
from .segments import NAMES, Segment, TranslatedPage
from .status import KEEP_THE_ANSWER, Status
from .task import Candidates
from .text.markup import MARKER, Passage, passages
from .validation.measures import needs_translation
from .validation.repeats import REMEMBERED_LINES
from .validation.wrong_language import is_already_translated

REDO_CHOICES = ("flagged", "glossary", "all")

_PAGES_OF_HISTORY = 12


class _Answer(NamedTuple):
    """The model's words for a passage."""

    text: str
    status: str


class _Asked(NamedTuple):
    """A segment's passages, each with its answer, or with the index of the region that will bring it."""

    segment: Segment
    parts: list[tuple[Passage, _Answer | int]]


@dataclass
class Batch:
    """One request to a model. `options` are keywords for `translate_page`."""

    page: TranslatedPage
    regions: list[Region] = field(default_factory=list)
    options: Keywords = field(default_factory=dict)
    asked: deque[_Asked] = field(default_factory=deque)
    answers: list[_Answer] = field(default_factory=list)


@dataclass(frozen=True)
class Update:
    """What became of a segment. `new` is None if it keeps its translation, since the answer had this `status`."""

    index: int
    new: Segment | None
    status: str


class TranslationJob:
    """Pages, and the rules by which their segments are translated.

    A person's translation is never replaced, unless its status says `redo`. `redo` holds any of REDO_CHOICES, for the
    model's own. Each segment is asked for at most once in a job.
    """

    def __init__(
        self,
        pages: Sequence[TranslatedPage],
        source_language: str,
        target_language: str,
        *,
        glossary: object = None,
        redo: Collection[str] = (),
        join_sentences: bool = True,
        check_meaning: bool = True,
        candidates: Candidates = "auto",
    ) -> None:
        if isinstance(redo, str) or not set(redo) <= set(REDO_CHOICES):
            raise InvalidRequest(f"redo must be a list of {', '.join(REDO_CHOICES)}, got {shown(redo)}")
        self.pages = list(pages)
        self._numbers = {page: number for number, page in enumerate(self.pages)}
        self._languages = language(source_language), language(target_language)
        self._terms = terms_of(glossary or {})
        self._glossary = Glossary(self._terms)
        self._redo = redo
        self._checks_meaning = check_meaning
        self._candidates = candidates
        self._joins_sentences = join_sentences
        self._chosen: set[Segment] | None = None
        self._tried: set[Segment] = set()
        self._shared: dict[tuple[str, str], _Answer] = {}
        self._share_what_is_saved()

    def is_due(self, segment: Segment) -> bool:
        """Whether this job is still to translate it."""
        if segment in self._tried:
            return False
        if self._chosen is not None:
            return segment in self._chosen
        return segment.is_waiting or (segment.is_the_models and self._is_to_redo(segment))

    def choose(self, segments: Iterable[Segment]) -> None:
        """Translate these and no others, whoever wrote them, since a person has asked for each."""
        self._chosen = set(segments)

    def is_spared(self, segment: Segment) -> bool:
        """Whether `redo` covers it, but it may be a person's."""
        return not segment.is_the_models and not segment.is_waiting and self._is_to_redo(segment)

    def lacks_a_term(self, segment: Segment) -> bool:
        """Whether it is the model's, and does not follow today's glossary."""
        source, translation = segment.result.source, segment.result.translation
        return segment.is_the_models and not segment.is_waiting and not self._glossary.is_followed(source, translation)

    def next_batch(self, page: TranslatedPage) -> Batch | None:
        """The page's next request, or None if nothing on it is due. Finish one before asking for the next.

        A batch whose answers are all known has no regions; `take` then needs no result.
        """
        due = [segment for segment in page.segments if self.is_due(segment)]
        if not due:
            return None
        names = [segment for segment in due if segment.origin.group == NAMES]
        # A name is asked for alone, since a model would take one name's answer for the next's.
        batch = self._batch(page, names[:1]) if names else self._batch(page, page.segments)
        batch.options["context"] = [] if names else self._history_before(page)
        self._tried.update(asked.segment for asked in batch.asked)
        return batch

    def take(self, batch: Batch, result: Translation | None = None) -> list[Update]:
        """Take the result for the batch's next region. A segment that was edited meanwhile stays as it is."""
        if result:
            batch.answers.append(_Answer(result.translation, result.status))
        updates = []
        while batch.asked and all(_is_answered(part, batch) for _, part in batch.asked[0].parts):
            old, parts = batch.asked.popleft()
            answers = [(passage, batch.answers[part] if isinstance(part, int) else part) for passage, part in parts]
            if old in batch.page.segments:
                updates.append(self._update(batch.page, old, self._put_together(old, answers)))
                updates += self._doubt_the_line_above(batch.page, updates[-1])
        return updates

    def merge(self, page: TranslatedPage, saved: Sequence[Segment], edited: Sequence[Segment]) -> None:
        """A person has changed the `saved` segments of a page into these. Their changes win over the model's since."""
        if len(saved) != len(page.segments):  # the page was read since
            page.segments = list(edited) or page.segments
            return
        before, after = ([repr(segment.fields) for segment in side] for side in (saved, edited))
        if len(before) == len(after):
            unchanged = {index: index for index in range(len(after)) if before[index] == after[index]}
        else:
            unchanged = match_items(before, after)
        ours = page.segments
        page.segments = [
            ours[unchanged[index]] if index in unchanged else theirs for index, theirs in enumerate(edited)
        ]

    def _is_to_redo(self, segment: Segment) -> bool:
        if not self._redo or segment.result.status == Status.SKIPPED:
            return False
        if "all" in self._redo or ("flagged" in self._redo and segment.result.flagged):
            return True
        return "glossary" in self._redo and self._terms_in(segment.result.source) != segment.fields.get("terms", [])

    def _terms_in(self, source: str) -> list[str]:
        return [term.as_line() for term in self._glossary.terms_in(source)] if self._terms else []

    def _batch(self, page: TranslatedPage, segments: Sequence[Segment]) -> Batch:
        """The segments that are not due go along as history, so that the model sees the whole page."""
        batch = Batch(page)
        keep: list[str | None] = []
        places: dict[tuple[str, str], int] = {}

        def ask(words: str, segment: Segment, kept: str | None = None) -> int:
            batch.regions.append(Region(words, segment.result.polygon))
            keep.append(kept)
            return len(keep) - 1

        for segment in segments:
            syntax, group = segment.origin.syntax, segment.origin.group
            if not self.is_due(segment):
                pair = _as_history(segment)
                if syntax is None or (pair.target and group != NAMES):
                    ask(pair.source, segment, pair.target)
                continue
            limits.check("characters in a text", len(segment.result.source), limits.REGION_LENGTH)
            parts: list[tuple[Passage, _Answer | int]] = []
            for passage in passages(segment.result.source, syntax, self._is_already_translated):
                key = group, passage.words
                if syntax and not self._needs_translation(passage.words):
                    parts.append((passage, _Answer(passage.words, Status.SKIPPED)))
                elif group and key in self._shared:
                    parts.append((passage, self._shared[key]))
                else:
                    if not group or key not in places:
                        places[key] = ask(passage.words, segment)
                    parts.append((passage, places[key]))
            batch.asked.append(_Asked(segment, parts))
        if None not in keep:
            batch.regions, keep = [], []
        sources = "\n".join(region.text for region in batch.regions)
        batch.options = {"keep": keep, "glossary": self._glossary.terms_in(sources)}
        if self._checks_meaning:
            batch.options["check_meaning"] = True
        if self._candidates != 1:
            batch.options["candidates"] = self._candidates
        if self._joins_sentences and all(segment.origin.runs_on for segment in segments):
            batch.options["join_sentences"] = True
        return batch

    def _is_already_translated(self, words: str) -> bool:
        return is_already_translated(words, *self._languages)

    def _needs_translation(self, words: str) -> bool:
        return needs_translation(words) and not self._is_already_translated(words)

    def _put_together(self, old: Segment, answers: Iterable[tuple[Passage, _Answer]]) -> Translation:
        """The segment's text from its passages' answers, with its codes back in place."""
        texts, statuses = [], []
        for passage, answer in answers:
            if group := old.origin.group:  # of two batches that ran at once, the first answer counts
                answer = self._shared.setdefault((group, passage.words), answer)
            restored = passage.restore(answer.text, old.origin.width)
            texts.append(restored.text)
            is_fine = answer.status in (Status.OK, Status.DOUBTFUL)
            statuses.append(Status.MARKUP if is_fine and restored.was_repaired else answer.status)
        flags = [status for status in statuses if status not in (Status.OK, Status.SKIPPED)]
        status = flags[-1] if flags else Status.OK if Status.OK in statuses else Status.SKIPPED
        return replace(old.result, translation="".join(texts), status=status)

    def _update(self, page: TranslatedPage, old: Segment, new: Translation) -> Update:
        index = page.segments.index(old)
        if _is_a_loss(old, new):
            return Update(index, None, new.status)
        fields = {name: value for name, value in old.fields.items() if name not in ("terms", "caution")}
        if old.misread:
            fields["misread"] = old.misread
        if caution := _caution(old):
            fields["caution"] = caution
            if new.status in (Status.OK, Status.DOUBTFUL) or (caution == Status.ARTWORK and new.flagged):
                new = replace(new, status=caution)
        segment = page.segments[index] = Segment.of(new, self._terms_in(new.source), fields, old.origin)
        self._tried.add(segment)
        return Update(index, segment, new.status)

    def _doubt_the_line_above(self, page: TranslatedPage, update: Update) -> list[Update]:
        """A model that is stuck on one answer began with a line for which that looked right."""
        index = update.index - 1
        above = page.segments[index]
        if update.status != Status.REPEATED or index < 0 or not above.is_the_models or above.result.status != Status.OK:
            return []
        doubted = page.segments[index] = above.with_fields(status=Status.DOUBTFUL.value)
        self._tried.add(doubted)
        return [Update(index, doubted, Status.DOUBTFUL)]

    def _history_before(self, page: TranslatedPage) -> list[Pair]:
        number = self._numbers[page]
        pairs: list[Pair] = []
        for earlier in reversed(self.pages[max(number - _PAGES_OF_HISTORY, 0) : number]):
            pairs[:0] = _history_of(earlier)
            if len(pairs) >= REMEMBERED_LINES:
                break
        return pairs[-REMEMBERED_LINES:]

    def _share_what_is_saved(self) -> None:
        """The glossary's rendering comes first, then a person's, then the model's."""
        grouped = [segment for page in self.pages for segment in page.segments if segment.origin.group]
        for segment in sorted(grouped, key=lambda segment: segment.is_yours):
            if not self.is_due(segment):
                pair = _as_history(segment)
                if pair.target and not MARKER.search(pair.source):  # markers are numbered by their places
                    self._shared[segment.origin.group, pair.source] = _Answer(pair.target, Status.OK)
        for term in self._terms:
            self._shared[NAMES, term.source] = _Answer(term.target, Status.OK)


def for_other_languages(segment: Segment) -> Segment:
    """A segment of a chapter whose languages were changed: the model's waits again, and a person's is flagged."""
    if segment.is_waiting or segment.result.status == Status.SKIPPED:
        return segment
    status = Status.WAITING if segment.is_the_models else Status.OUTDATED
    others = {name: value for name, value in segment.fields.items() if name != "terms"}
    translation = "" if segment.is_the_models else segment.result.translation
    return Segment.of(replace(segment.result, translation=translation, status=status), (), others)


def _is_answered(part: _Answer | int, batch: Batch) -> bool:
    return not isinstance(part, int) or part < len(batch.answers)


def _caution(segment: Segment) -> str | None:
    """What the OCR doubted, until a person has corrected the source."""
    if segment.has_new_source:
        return None
    if segment.result.status in (Status.UNCLEAR, Status.ARTWORK):
        return segment.result.status
    caution = segment.fields.get("caution")
    return caution if isinstance(caution, str) else None


def _is_a_loss(old: Segment, new: Translation) -> bool:
    """Whether a redo would leave a segment untranslated, where it has a translation of this source."""
    was_translated = old.result.translation not in ("", old.result.source) and not old.has_new_source
    return was_translated and new.flagged and new.translation == new.source


def _history_of(page: TranslatedPage) -> Iterator[Pair]:
    for segment in page.segments:
        if segment.origin.group != NAMES and (pair := _as_history(segment)).target:
            yield pair


@lru_cache(maxsize=1024)
def _as_history(segment: Segment) -> Pair:
    """A segment as the model would have seen it. The model imitates what it sees, so a flagged one has no target."""
    result = segment.result
    source, target = (
        " ".join(passage.words for passage in passages(text, segment.origin.syntax)).strip()
        for text in (result.source, result.translation)
    )
    # With no checksum, a flagged line that no longer holds its source may have been edited.
    may_be_edited = not segment.is_the_models and result.status not in (*KEEP_THE_ANSWER, Status.OUTDATED)
    is_good = result.status in (Status.OK, Status.DOUBTFUL) or (may_be_edited and not _caution(segment))
    is_good |= result.status == Status.EDITED
    return Pair(source, target if is_good and source and not segment.is_waiting else "")
