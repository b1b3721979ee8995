"""SRT, ASS, SSA and WebVTT.

They are edited in place. pysubs2's readers and writers would lose hard spaces, positions and unknown sections, and
disregard an ASS file's `Format:` lines.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import pysubs2

from ...errors import InvalidFile, InvalidRequest, shown
from ..segments import Origin
from ..status import Status
from ..validation.wrong_language import is_written_in
from .markup import SUBTITLES, WEBVTT, Syntax
from .texts import Contents, ReadOptions, Span, Text, as_it_is, line_numbers

_SRT_TIME = r"\d{1,3}:\d{1,2}:\d{1,2}(?:[,.:]\d{1,3})?"
_SRT_HEAD = re.compile(rf"(?m)^(?:[ \t]*\d+[ \t]*\n)?[ \t]*-?({_SRT_TIME})[ \t]*-+ ?>[ \t]*-?({_SRT_TIME}).*")
_VTT_TIME = r"(?:\d{1,4}:)?\d{1,2}:\d{1,2}[.,]\d{1,3}"
_VTT_CUE = re.compile(rf"(?m)^[ \t]*({_VTT_TIME})[ \t]*-->[ \t]*({_VTT_TIME}).*(?P<body>(?:\n(?!.*-->).+)*)")
_DAMAGED_TIMES = re.compile(r"\d[ \t]*-->|-->[ \t]*\d")
_TIME = re.compile(r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})(?:[,.:](\d{1,3}))?")
_EVENTS_SECTION = re.compile(r"(?im)^[ \t]*\[events\]")
_USUAL_FIELDS = ["layer", "start", "end", "style", "name", "marginl", "marginr", "marginv", "effect", "text"]
_PAUSE_BETWEEN_SCENES = 10  # seconds


class _Cue(NamedTuple):
    span: Span
    place: str
    start: str
    end: str
    style: str = ""
    is_empty: bool = False  # it has no line for a text


def read_subtitles(content: str, options: ReadOptions) -> Contents:
    """The content tells which format it is, since subtitles are often misnamed."""
    if _EVENTS_SECTION.search(content):
        cues = _substation_cues(content)
        left_alone = _styles_left_alone(content, cues, options)
        guess = (
            f"the styles {shown(sorted(left_alone))} are not {options.source.name}, and stay; --style overrules that"
        )
        warnings = [guess] if left_alone and not options.styles else []
        return Contents(_texts(content, cues, SUBTITLES, left_alone), warnings=warnings)
    if content.lstrip().startswith("WEBVTT"):
        return Contents(_texts(content, _webvtt_cues(content), WEBVTT))
    return Contents(_texts(content, _subrip_cues(content), SUBTITLES))


def _subrip_cues(content: str) -> list[_Cue]:
    heads = list(_SRT_HEAD.finditer(content))
    if not heads:
        raise InvalidFile("it holds no SRT, ASS or WebVTT subtitles")
    if _DAMAGED_TIMES.search(content, 0, heads[0].start()):
        raise InvalidFile("the times of the first subtitle cannot be read")
    cues = []
    for head, end in zip(heads, [*(head.start() for head in heads[1:]), len(content)], strict=True):
        if _DAMAGED_TIMES.search(content, head.end(), end):
            raise InvalidFile(f"the times of the subtitle after {head[1]} cannot be read")
        cues.append(_cue_below(head, head.end(), end))
    return cues


def _webvtt_cues(content: str) -> list[_Cue]:
    cues = list(_VTT_CUE.finditer(content))
    starts = {cue.start() for cue in cues}
    for line in re.finditer(r"(?m)^.*-->", content):
        if line.start() not in starts and _DAMAGED_TIMES.search(content, line.start(), line.end() + 3):
            raise InvalidFile(f"the times on line {line_numbers(content)(line.start())} cannot be read")
    return [_cue_below(cue, *cue.span("body")) for cue in cues]


def _cue_below(times: re.Match[str], start: int, end: int) -> _Cue:
    body = times.string[start:end]
    span = (end - len(body.lstrip()), start + len(body.rstrip())) if body.strip() else (start, start)
    return _Cue(span, times[1], times[1], times[2], is_empty=not body.strip())


def _substation_cues(content: str) -> list[_Cue]:
    """A Dialogue's text is the last of as many fields as the `Format:` line names."""
    names = _USUAL_FIELDS
    cues = []
    for number, line in enumerate(re.finditer(r"(?m)^.*", content), 1):
        kind, _, rest = line[0].partition(":")
        kind = kind.strip().lower()
        if kind == "format" and rest.rpartition(",")[2].strip().lower() == "text":
            names = [name.strip().lower() for name in rest.split(",")]
        elif kind == "dialogue":
            *values, text = rest.split(",", len(names) - 1)
            if len(values) < len(names) - 1:
                raise InvalidFile(f"line {number} is damaged: a Dialogue has {len(names)} fields in this file")
            if "\\p" not in text or not pysubs2.SSAEvent(text=text).is_drawing:
                fields = dict(zip(names, map(str.strip, values), strict=False))
                start, end, style = (fields.get(name, "") for name in ("start", "end", "style"))
                cues.append(_Cue((line.end() - len(text), line.end()), f"line {number}", start, end, style))
    return cues


def _styles_left_alone(content: str, cues: Iterable[_Cue], options: ReadOptions) -> set[str]:
    """Those that were not chosen, or else those in another language, as in a bilingual file."""
    lines: defaultdict[str, list[str]] = defaultdict(list)
    for cue in cues:
        lines[cue.style].append(SUBTITLES.code.sub(" ", content[slice(*cue.span)]))
    if options.styles:
        if not any(style in lines for style in options.styles):
            raise InvalidRequest(f"it has no line in the styles {shown(options.styles)}; it has {', '.join(lines)}")
        return set(lines) - set(options.styles)
    others = {style for style in lines if not is_written_in(" ".join(lines[style]), options.source, options.target)}
    return others if len(others) < len(lines) else set()


def _texts(content: str, cues: Iterable[_Cue], syntax: Syntax, left_alone: Iterable[str] = ()) -> list[Text]:
    """Cues with the same words whose times touch, as a sign's layers and frames do, are translated once."""
    texts = []
    showing: dict[str, tuple[float, float, str]] = {}  # by its words: a group's start, end and name
    last_end = 0.0
    for cue in cues:
        source = content[slice(*cue.span)]
        start, end = _seconds(cue.start), _seconds(cue.end)
        words = syntax.code.sub("", source)
        since, until, group = showing.get(words, (0, -1, ""))
        if not (since <= end and start <= until):
            since, until, group = start, end, cue.place
        showing[words] = min(since, start), max(until, end), group
        texts.append(
            Text(
                source,
                Origin(cue.place, syntax, group, runs_on=True),
                [cue.span],
                _on_its_own_line if cue.is_empty else as_it_is,
                key=f"{cue.start} {cue.style}",
                starts_scene=start - last_end > _PAUSE_BETWEEN_SCENES,
                status=Status.SKIPPED if cue.style in left_alone else None,
            )
        )
        last_end = end
    return texts


def _on_its_own_line(text: str) -> list[str]:
    """An empty cue's place is at the end of its times."""
    return [f"\n{text}" if text else ""]


def _seconds(time: str) -> float:
    found = _TIME.search(time)
    if found is None:
        return 0
    hours, minutes, seconds, fraction = found.groups("0")
    return 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
