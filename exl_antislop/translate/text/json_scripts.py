"""Game scripts in JSON: the lists that VNTextPatch and GalTransl write, and RPG Maker MV's and MZ's data files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from ...errors import InvalidFile, shown
from ...files import JsonPath, json_tokens, parse_edited_json, to_json
from ..segments import NAMES, Origin
from .markup import GAMES, display_width
from .texts import Contents, ReadOptions, Span, Text

_SHOW_TEXT, _TEXT_LINE, _SCROLLING_LINE, _CHOICES, _WHEN_CHOICE, _IF = 101, 401, 405, 102, 402, 111
_CHANGE_NAME, _CHANGE_NICKNAME, _CHANGE_PROFILE = 320, 324, 325
_IF_ACTOR_IS_NAMED = (4, 1)
_WINDOW_WIDTH, _FACE_WIDTH = 55, 12  # in half-width characters, with the default screen and font
_SYSTEM_TEXTS = ("gameTitle", "currencyUnit", "elements", "skillTypes", "weaponTypes", "armorTypes", "equipTypes")
# A field that only the records of one kind have. Animations, tilesets and map names are never shown to a player.
_SHOWN_RECORDS = {"nickname", "learnings", "iconIndex", "dropItems"}
_OTHER_RECORDS = {"list", "members", "timings", "flashTimings", "tilesetNames", "scrollX"}
_SUBJECT = "%0"


class _Strings:
    """A file's value, and the places of its strings."""

    def __init__(self, content: str) -> None:
        self.value = parse_edited_json(content)
        self._spans: dict[JsonPath, Span] = {
            token.path: (token.start, token.start + len(token.text))
            for token in json_tokens(content)
            if token.text[0] in "\"'"
        }

    def at(self, path: JsonPath) -> Any:
        value = self.value
        for step in path:
            value = value[step]
        return value

    def text(self, paths: Sequence[JsonPath], place: str, group: str = "", width: int | None = None) -> Text:
        """The strings at these paths, as the lines of one text."""
        source = "\n".join(map(self.at, paths))
        spans = [self._spans[path] for path in paths]
        if len(paths) > 1:
            source = source.rstrip("\n")
        return Text(source, Origin(place, GAMES, group, width), spans, partial(_as_strings, count=len(paths)))

    def under(self, path: JsonPath) -> list[JsonPath]:
        """The paths of the strings at or below this one."""
        value = self.at(path)
        if isinstance(value, (list, dict)):
            steps = value if isinstance(value, dict) else range(len(value))
            return [found for step in steps for found in self.under((*path, step))]
        return [path] if isinstance(value, str) else []


def _as_strings(text: str, count: int) -> list[str]:
    """The commands stay as they are, so the last takes any lines that are left. RPG Maker shows those as lines too."""
    lines = (text.rstrip("\n") if count > 1 else text).split("\n", count - 1)
    return [to_json(line) for line in lines + [""] * (count - len(lines))]


def read_json_script(content: str, options: ReadOptions) -> Contents:
    """Its shape tells which kind it is."""
    strings = _Strings(content)
    try:
        if is_rpg_maker_data(strings.value):
            return Contents(_with_widths(list(_rpg_maker_texts(strings)), options.wrap))
        return Contents(list(_message_texts(strings)))
    except InvalidFile:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError) as error:
        # This is why the readers need not check each part.
        raise InvalidFile(f"it looks like a game's script, but a part is missing or misshapen ({error!r})") from None


def _message_texts(strings: _Strings) -> Iterator[Text]:
    if not isinstance(strings.value, list):
        raise InvalidFile('it is neither RPG Maker\'s data nor a list of objects with a "message"')
    for index, item in enumerate(strings.value):
        place = f"item {index + 1}"
        if not isinstance(item, dict) or not isinstance(item.get("message"), str):
            raise InvalidFile(f'{place} must be an object with a string "message", got {shown(item)}')
        names = item.get("names") or []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in [item.get("name") or "", *names]):
            raise InvalidFile(f"the names of {place} must be strings, got {shown(item)}")
        paths: list[JsonPath] = [(index, "name")] if item.get("name") else []
        for path in paths + [(index, "names", number) for number in range(len(names))]:
            yield strings.text([path], f"the name of {place}", NAMES)
        yield strings.text([(index, "message")], place)


def is_rpg_maker_data(value: object) -> bool:
    """Whether it is a map, the system's settings, or a list of records, which starts with a null."""
    match value:
        case {"events": list(), "tilesetId": _} | {"gameTitle": _, "terms": dict()} | [None]:
            return True
        case [None, *records]:
            kinds = _SHOWN_RECORDS | _OTHER_RECORDS
            return any(isinstance(record, dict) and "id" in record and kinds & set(record) for record in records)
    return False


def _rpg_maker_texts(strings: _Strings) -> Iterator[Text]:
    """Notes, scripts, plugin commands and the names of files, switches and events are read by code, and stay."""
    data = strings.value
    if isinstance(data, list):
        for index, record in enumerate(data):
            if record:
                yield from _record_texts(strings, index) if _SHOWN_RECORDS & set(record) else ()
                yield from _event_texts(strings, (index,))
    elif "events" in data:
        yield strings.text([("displayName",)], "the map's name", NAMES)
        for index, event in enumerate(data["events"]):
            yield from _event_texts(strings, ("events", index)) if event else ()
    else:
        for name in (*_SYSTEM_TEXTS, "terms"):
            for path in strings.under((name,)) if name in data else ():
                yield strings.text([path], ".".join(map(str, path)), "term")


def _record_texts(strings: _Strings, index: int) -> Iterator[Text]:
    record = strings.at((index,))
    for name in ("name", "nickname", "profile", "description", "message1", "message2", "message3", "message4"):
        if not isinstance(record.get(name), str):
            continue
        is_a_name, is_a_message = name.endswith("name"), name.startswith("message")
        width = None if is_a_name or is_a_message else _WINDOW_WIDTH
        text = strings.text([(index, name)], f"the {name} of record {index}", NAMES if is_a_name else "term", width)
        # MV writes a battler's name in front of these, so a translation may have to start with a space.
        is_a_skills_second_line = name == "message2" and "mpCost" in record
        if is_a_message and text.source and "messageType" not in record and not is_a_skills_second_line:
            text = replace(text, source=_SUBJECT + text.source, write=_without_subject)
        yield replace(text, key=f"{index} {name}")


def _without_subject(text: str) -> list[str]:
    return [to_json(text.replace(_SUBJECT, "", 1))]


def _event_texts(strings: _Strings, path: JsonPath) -> Iterator[Text]:
    """Each of an event's pages is a scene."""
    event = strings.at(path)
    lists = {f"event {path[-1]}": (*path, "list")} if "list" in event else {}
    for number in range(len(event.get("pages", ()))):
        lists[f"event {path[-1]}, page {number + 1}"] = (*path, "pages", number, "list")
    for place, commands in lists.items():
        for number, text in enumerate(_command_texts(strings, commands, place)):
            yield replace(text, key=place, starts_scene=number == 0)


def _command_texts(strings: _Strings, path: JsonPath, event: str) -> Iterator[Text]:
    commands = strings.at(path)
    width = _WINDOW_WIDTH
    for code, run in groupby(range(len(commands)), lambda index: int(commands[index]["code"])):
        indices = list(run)
        if code in (_TEXT_LINE, _SCROLLING_LINE):
            lines = [(*path, index, "parameters", 0) for index in indices]
            place = f"{event}, command {indices[0] + 1}"
            yield strings.text(lines, place, width=width if code == _TEXT_LINE else _WINDOW_WIDTH)
            continue
        for index in indices:
            parameters = commands[index]["parameters"]
            if code == _SHOW_TEXT:
                width = _WINDOW_WIDTH - _FACE_WIDTH * bool(parameters[0])
            number, group = _shown_parameter(code, parameters)
            if number is not None:
                for found in strings.under((*path, index, "parameters", number)):
                    yield strings.text([found], f"{event}, command {index + 1}", group)


def _shown_parameter(code: int, parameters: Sequence[object]) -> tuple[int | None, str]:
    """Which of a command's parameters holds texts, and their group."""
    if code == _SHOW_TEXT and len(parameters) > 4:  # MZ has the speaker's name
        return 4, NAMES
    if code in (_CHOICES, _WHEN_CHOICE):
        return int(code == _WHEN_CHOICE), "choice"
    if code in (_CHANGE_NAME, _CHANGE_NICKNAME, _CHANGE_PROFILE):
        return 1, "term" if code == _CHANGE_PROFILE else NAMES
    if code == _IF and len(parameters) > 3 and (parameters[0], parameters[2]) == _IF_ACTOR_IS_NAMED:
        return 3, NAMES
    return None, ""


def _with_widths(texts: list[Text], wrap: int | None) -> list[Text]:
    """RPG Maker does not wrap. Where the source's own lines are wider than the default window, so is this game's."""
    wrapped = [(text.source, text.origin.width) for text in texts if text.origin.width]
    if wrap is None:
        excess = [display_width(line, GAMES) - width for source, width in wrapped for line in GAMES.gap.split(source)]
        wrap = (
            _WINDOW_WIDTH + max(0, *excess, 0) if 10 * sum(more > 0 for more in excess) > len(excess) else _WINDOW_WIDTH
        )
    return [
        replace(text, origin=text.origin._replace(width=max(width + wrap - _WINDOW_WIDTH, 1) if wrap else None))
        if (width := text.origin.width)
        else text
        for text in texts
    ]
