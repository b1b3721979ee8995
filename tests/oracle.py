"""Slow, obvious definitions of stops and bans, on whole texts."""

import re
import unicodedata
from functools import cache

import regex

SPACES = re.compile(r"\s+")
INVISIBLE = "\u00ad\u200b"
LOOK_ALIKES = str.maketrans("–—‑‘’`“”", "---'''\"\"", "*_" + INVISIBLE)


def first_stop(text, stops, case_sensitive=True):
    """The start of the stop that ends first, and of those the longest. None if there is none."""
    fold = str if case_sensitive else str.casefold
    for end in range(1, len(text) + 1):
        for start in range(end):
            if any(stop and fold(text[start:end]) == fold(stop) for stop in stops):
                return start
    return None


def stop_hold(text, stops, case_sensitive=True):
    """Where the longest ending of `text` that starts a stop begins."""
    fold = str if case_sensitive else str.casefold
    starts = (start for start in range(len(text)) if any(fold(stop).startswith(fold(text[start:])) for stop in stops))
    return next(starts, len(text))


@cache
def in_word(character):
    unspaced = unicodedata.name(character, "").startswith(("CJK", "HIRAGANA", "KATAKANA", "THAI"))
    category = unicodedata.category(character)
    return not unspaced and (category[0] in "LM" or category == "Nd")


def loosely(text):
    return SPACES.sub(" ", text.casefold().replace("’", "'"))


def plainly(text):
    return SPACES.sub(" ", unicodedata.normalize("NFKD", text.translate(LOOK_ALIKES).casefold()))


def is_boundary(text, index, before=" ", unseen=""):
    left, right = (before + text[:index]).rstrip(unseen), text[index:].lstrip(unseen)
    return not (left and right and in_word(left[-1]) and in_word(right[0]))


def phrase_spans(text, phrases, match="word", before=" "):
    """(end, start) of every match. A run of white space counts from its first character."""
    marked = {phrase for phrase in phrases if set(phrase) & set("*_—") or not any(map(str.isalnum, phrase))}
    spans = []
    for listed, fold, unseen in ((marked, loosely, ""), (set(phrases) - marked, plainly, INVISIBLE)):
        keys = set(map(fold, listed)) - {"", " "}
        adding = [i for i in range(len(text)) if keys and fold(text[: i + 1]) != fold(text[:i])]
        starts = [i for i in adding if match == "substring" or is_boundary(text, i, before, unseen)]
        ends = [i + 1 for i in adding if match != "word" or is_boundary(text, i + 1, before, unseen)]
        spans += [(end, start) for start in starts for end in ends if start < end and fold(text[start:end]) in keys]
    return sorted(spans)


def code_spans(text):
    """(start, end) of what is in a fence, between backticks on a line, or in a URL."""
    code = regex.compile(
        r"""(?<!`)(?P<fence>```++)(?P<inside>(?s:.*?)(?:(?<!`)(?P=fence)`*+|\Z))
          | (?<!`)(?P<ticks>``|(?<![a-zA-Z])`)(?!`)(?P<inside>.*?(?:(?<!`)(?P=ticks)(?!`)|$))
          | (?:(?<=\w)://|(?i:\bwww\.))(?P<inside>[^\s"<>)`]*)""",
        regex.VERBOSE | regex.MULTILINE,
    )
    return [found.span("inside") for found in code.finditer(text)]


def slop_spans(text, settings, before=" "):
    """(end, start) of the slop phrases that nothing spares."""
    match = settings.get("match", "word")
    spared = [(start, end) for end, start in phrase_spans(text, settings.get("allowed_phrases", ()), match, before)]
    if "code" in settings.get("slop_exempt", ()):
        spared += code_spans(text)
    found = phrase_spans(text, settings.get("slop_phrases", ()), match, before)
    return [(end, start) for end, start in found if not any(low <= start and end <= high for low, high in spared)]


def could_start_phrase(text, start, phrases):
    """Whether some continuation of `text` has a match that starts at `start` and is not certain yet."""
    if not is_boundary(text, start) or (start and text[start - 1 : start + 1].isspace()):
        return False
    return any(key.startswith(loosely(text[start:])) for key in set(map(loosely, phrases)) - {" "})


def is_banned(text, settings, before=" "):
    return bool(
        slop_spans(text, settings, before)
        or any(string.casefold() in text.casefold() for string in settings.get("banned_strings", ()))
        or any(regex.search(pattern, text) for pattern in settings.get("regex_bans", ()))
    )


def is_banned_after(begun, text, settings):
    """Whether a ban ends in `text`, which goes on from `begun`. It may start in either."""
    whole, edge = begun + text, len(begun)
    ends = [end for end, _ in slop_spans(whole, settings)]
    patterns = ["(?i)" + regex.escape(string) for string in settings.get("banned_strings", ())]
    for pattern in [*patterns, *settings.get("regex_bans", ())]:
        ends += [found.end() for found in regex.finditer(pattern, whole, overlapped=True)]
    return any(end > edge for end in ends)
