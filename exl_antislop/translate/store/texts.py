"""A text file's translation on disk. A hidden record beside it has each text's source and the model's answer."""

import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import InvalidFile, shown
from ...files import naming_the_file, parse_json, read_text, to_json
from ...ocr.pages import Translation
from ..matching import match_items, most_alike
from ..segments import NOWHERE, Segment, TranslatedPage, checksum
from ..status import Status
from ..text.texts import Text, TextFile
from .store import back_up, content_of, finish_interrupted_write, record_of, write_file

logger = logging.getLogger("exl_antislop")

_TEXTS_IN_A_PAGE = 20
_RECORDED = ("source", "translation", "status", "checksum", "terms", "key")
_MOST_COMPARED = 8  # new texts that stand where an edited one stood
_UNKNOWN = "\0"  # a source that only the last release's checksum tells of

_Record = Mapping[str, object]


def pages_of(texts: Sequence[Text], segments: Sequence[Segment], title: str) -> list[TranslatedPage]:
    """Runs of texts that the model sees together. A page that is half full ends where a scene does."""
    pages: list[TranslatedPage] = []
    for text, segment in zip(texts, segments, strict=True):
        if not pages or len(pages[-1].segments) >= _TEXTS_IN_A_PAGE // (2 if text.starts_scene else 1):
            pages.append(TranslatedPage([], title=title, starts_scene=text.starts_scene or not pages))
        pages[-1].segments.append(segment)
    return pages


def fresh_segment(text: Text) -> Segment:
    """A text as its source file has it: waiting, unless that holds a translation."""
    is_translated = text.current not in ("", text.untranslated)
    status = text.status or (Status.EDITED if is_translated else Status.WAITING)
    result = Translation(NOWHERE, text.source, text.current if is_translated else text.source, status)
    return Segment.of(result, (), {"key": text.key, "caution": text.caution}, text.origin)


def translated_content(file: TextFile, pages: Sequence[TranslatedPage]) -> str:
    """The file with these pages' texts."""
    segments = (segment for page in pages for segment in page.segments)
    return file.with_texts([_written(text, segment) for text, segment in zip(file.texts, segments, strict=True)])


def _written(text: Text, segment: Segment) -> str:
    result = segment.result
    is_untranslated = result.flagged and result.translation == result.source
    return text.placeholder if is_untranslated and text.placeholder is not None else result.translation


class TextOutput:
    """Saved work follows its source text, so a new version of the source costs only its new texts.

    An edit whose source is gone is kept in the record, and comes back if its source does.
    """

    def __init__(
        self, path: Path, source_path: Path, source: TextFile, languages: _Record, parse: Callable[[bytes], TextFile]
    ) -> None:
        self.path = path
        self._source_path = source_path
        self._source = self._template = source
        self._languages = languages
        self._parse = parse
        self._saved = [fresh_segment(text) for text in source.texts]
        self._retired: list[Segment] = []
        self._backup_reason = ""
        finish_interrupted_write(path)
        self.data = content_of(path)
        if self.data.strip():
            self._resume(self.data)
        self.pages = pages_of(source.texts, self._saved, source_path.name)
        if self.data.strip():  # from now on its texts stand in the source's places
            write_file(self)

    def reread(self, data: bytes) -> list[list[Segment]]:
        """Its times, styles and other fields are taken too, since those may have been edited."""
        output = self._parse(data)
        if len(output.texts) != len(self._saved) or _have_moved(output.texts, self._saved):
            raise InvalidFile("texts were added to it, removed or moved while it was being translated")
        self._template = output
        segments = map(_as_edited, output.texts, self._saved)
        return [[next(segments) for _ in page.segments] for page in self.pages]

    def render(self) -> tuple[str, str]:
        """The translated file, as far as it has got, and its record."""
        if self._backup_reason:
            back_up(self.path, self._backup_reason)
            self._backup_reason = ""
        self._saved = [segment for page in self.pages for segment in page.segments]
        texts, retired = (list(map(_recorded, segments)) for segments in (self._saved, self._retired))
        record = {
            "made_for": self._languages,
            "frame": checksum(self._source.frame),
            "texts": texts,
            "retired": retired,
        }
        return translated_content(self._template, self.pages), to_json(record)

    def _resume(self, data: bytes) -> None:
        with naming_the_file(self.path):
            output = self._parse(data)
        record = self._read_record()
        saved = self._segments_in(output, record)
        retired = [_segment_from(fields, {}) for fields in _list_in(record, "retired")]
        texts, old = self._source.texts, saved + retired
        hints = [segment.fields.get("key") for segment in old], [text.key for text in texts]
        matches = match_items([segment.result.source for segment in old], [text.source for text in texts], hints)
        self._check_kinship(saved, matches)
        for index, old_index in matches.items():
            self._saved[index] = _carried_over(old[old_index], self._saved[index])
        matched = set(matches.values())
        gone = {index: segment for index, segment in enumerate(old) if index not in matched and segment.is_yours}
        self._follow_rewording(gone, matches, len(saved))
        self._retired = [segment for segment in gone.values() if not _was_given(segment)]
        for index, segment in gone.items():
            if index < len(saved) and not _was_given(segment):
                edit = shown(segment.result.translation)
                logger.warning("%s: your %s is left out, since its source is no longer there", self.path, edit)
                self._backup_reason = "held edits of texts that are gone. Its old content"

        # The output's own times and styles stay, unless the source's have changed.
        if "frame" in record:
            is_same_frame = record["frame"] == checksum(self._source.frame)
        else:
            is_same_frame = self._source_path.stat().st_mtime <= self.path.stat().st_mtime
        if is_same_frame and len(output.texts) == len(texts) and all(new == was for new, was in matches.items()):
            self._template = output
        elif checksum(output.frame) != record.get("frame", checksum(self._source.frame)):
            self._backup_reason = "differed from its source in more than its texts. Its old content"

    def _read_record(self) -> _Record:
        path = record_of(self.path)
        if not path.exists():
            return {}
        with naming_the_file(path):
            record = parse_json(read_text(path))
            if not isinstance(record, dict):
                raise InvalidFile("this is not a translation's record")
        if record.get("made_for", self._languages) != self._languages:
            raise self._refusal("was made for other languages")
        return record

    def _segments_in(self, output: TextFile, record: _Record) -> list[Segment]:
        """The output's texts, each with its source. Without a record, every translation is taken for a person's."""
        fresh = [segment.result.source for segment in self._saved]
        by_checksum = {checksum(source): source for source in fresh}
        with naming_the_file(record_of(self.path)):
            recorded = [_segment_from(fields, by_checksum) for fields in _list_in(record, "texts")]
        if any(text.translation is not None for text in output.texts):  # it holds its sources itself
            hints = [segment.fields.get("key") for segment in recorded], [text.key for text in output.texts]
            known = match_items(
                [segment.result.source for segment in recorded], [text.source for text in output.texts], hints
            )
            return [
                _as_edited(text, recorded[known[index]] if index in known else _unrecorded(text.source, text.key))
                for index, text in enumerate(output.texts)
            ]
        recorded = recorded or [_unrecorded(text.source, text.key) for text in self._source.texts]
        if len(recorded) != len(output.texts):
            raise self._refusal(f"has {len(output.texts)} texts, and was made from {len(recorded)}")
        if _have_moved(output.texts, recorded):
            raise self._refusal("has its texts in other places than they were written in")
        return list(map(_as_edited, output.texts, recorded))

    def _check_kinship(self, saved: Sequence[Segment], matches: Mapping[int, int]) -> None:
        """Another episode shares a few lines with this one, and another version of it shares most."""
        texts = self._source.texts
        shared = sum(bool(texts[index].source.strip()) for index in matches)
        sizes = sum(bool(text.source.strip()) for text in texts), sum(bool(old.result.source.strip()) for old in saved)
        if 2 * shared < min(sizes):
            raise self._refusal(f"was made from another file than {self._source_path}")

    def _follow_rewording(self, gone: dict[int, Segment], matches: Mapping[int, int], saved_count: int) -> None:
        """An edit stays, flagged, with a new text that stands in its source's place and is much like it."""
        new_of = {old_index: index for index, old_index in matches.items()}
        taken = set(matches)
        start = 0
        for old_index in range(saved_count):
            if old_index in new_of:
                start = new_of[old_index] + 1
            elif old_index in gone and not _was_given(gone[old_index]):
                old = gone[old_index].result
                free = {}
                for index in range(start, min(start + _MOST_COMPARED, len(self._saved))):
                    if index in matches:
                        break
                    if index not in taken and self._saved[index].is_waiting:
                        free[index] = self._saved[index].result.source
                if (best := most_alike(old.source, free)) is not None:
                    fresh = self._saved[best]
                    result = replace(fresh.result, translation=old.translation, status=Status.OUTDATED)
                    self._saved[best] = Segment.of(result, (), fresh.fields, fresh.origin).with_fields(checksum="")
                    taken.add(best)
                    del gone[old_index]

    def _refusal(self, reason: str) -> InvalidFile:
        return InvalidFile(f"{self.path} {reason}, so it is left as it is. Move it away, or choose another -o")


def _list_in(record: _Record, name: str) -> list[_Record]:
    items = record.get(name)
    return items if isinstance(items, list) and all(isinstance(item, dict) for item in items) else []


def _recorded(segment: Segment) -> _Record:
    return {name: segment.fields[name] for name in _RECORDED if segment.fields.get(name) is not None}


def _segment_from(fields: _Record, by_checksum: Mapping[str, str]) -> Segment:
    """The last release recorded only a status and checksums, so its sources are found by those."""
    if "source" not in fields:
        source = by_checksum.get(str(fields.get("checksum", "")).partition("-")[0], _UNKNOWN)
        status = Status.WAITING if fields.get("status") == "unfinished" else fields.get("status")
        fields = {**fields, "source": source, "translation": _UNKNOWN, "status": status}
    return Segment({**fields, "polygon": NOWHERE})


def _unrecorded(source: str, key: str) -> Segment:
    return Segment.of(Translation(NOWHERE, source, source, Status.WAITING), (), {"key": key})


def _is_as_written(text: Text, saved: Segment) -> bool:
    """Whether the output has what was written there. A format may not hold every text exactly."""
    written = _written(text, saved)
    return text.current == written or text.write(text.current) == text.write(written)


def _as_edited(text: Text, saved: Segment) -> Segment:
    """A saved segment, with what the output now has. With its source pasted back, it waits again."""
    if _is_as_written(text, saved):
        return saved
    edited = saved.with_fields(translation=text.current)
    untranslated = saved.result.source if text.placeholder is None else text.placeholder
    if text.current == untranslated and edited.is_yours:
        return Segment.of(
            replace(saved.result, translation=saved.result.source, status=Status.WAITING),
            (),
            saved.fields,
            saved.origin,
        )
    return edited.with_fields(status=Status.EDITED.value) if saved.result.status == Status.OUTDATED else edited


def _have_moved(texts: Sequence[Text], saved: Sequence[Segment]) -> bool:
    """Whether a person has shifted texts, as by removing one line and adding another, and not just edited them."""
    places = {segment.result.translation: index for index, segment in enumerate(saved)}
    shifts = [
        places[text.current] - index if text.current in places and not _is_as_written(text, saved[index]) else 0
        for index, text in enumerate(texts)
    ]
    return any(shift and shift == following for shift, following in itertools.pairwise(shifts))


def _was_given(segment: Segment) -> bool:
    """Whether its translation came with the source file, and has not been changed in the output."""
    return segment.is_yours and not segment.has_new_translation and bool(segment.fields.get("checksum"))


def _carried_over(old: Segment, fresh: Segment) -> Segment:
    """An edit comes first, then what the source file brings, then the model's work if it translated anything."""
    is_an_edit = old.is_yours and not _was_given(old)
    was_left = old.result.translation == old.result.source and old.result.status != Status.OK
    if not is_an_edit and (was_left or _was_given(old) or fresh.is_yours):
        return fresh
    return Segment({**old.fields, "key": fresh.fields["key"], "caution": fresh.fields["caution"]}, fresh.origin)
