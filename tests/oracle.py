"""Slow, obvious definitions of stops and bans, on whole texts."""

import unicodedata

import regex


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


def in_word(character):
    unspaced = unicodedata.name(character, "").startswith(("CJK", "HIRAGANA", "KATAKANA", "THAI"))
    category = unicodedata.category(character)
    return not unspaced and (category[0] in "LM" or category == "Nd")


def loosely(text):
    return regex.sub(r"\s+", " ", "".join(character.casefold() for character in text).replace("’", "'"))


def is_boundary(text, index, before=" "):
    return index == len(text) or not (in_word((before + text)[index]) and in_word(text[index]))


def phrase_spans(text, phrases, whole_words=True, before=" "):
    """(end, start) of every match. A run of white space counts from its first character."""
    keys = {loosely(phrase) for phrase in phrases} - {"", " "}
    cuts = [i for i in range(len(text) + 1) if not whole_words or is_boundary(text, i, before)]
    starts = [i for i in cuts if i < len(text) and not (i and text[i - 1 : i + 1].isspace())]
    ends = [i for i in cuts if i and not (i > 1 and text[i - 2 : i].isspace())]
    return sorted((end, start) for start in starts for end in ends if loosely(text[start:end]) in keys)


def could_start_phrase(text, start, phrases, whole_words=True):
    """Whether some continuation of `text` has a match that starts at `start` and is not certain yet."""
    if (whole_words and not is_boundary(text, start)) or (start and text[start - 1 : start + 1].isspace()):
        return False
    return any(key.startswith(loosely(text[start:])) for key in set(map(loosely, phrases)) - {" "})


def is_banned(text, settings, before=" "):
    return bool(
        phrase_spans(text, settings.get("slop_phrases", ()), settings.get("match", "word") == "word", before)
        or any(string.casefold() in text.casefold() for string in settings.get("banned_strings", ()))
        or any(regex.search(pattern, text) for pattern in settings.get("regex_bans", ()))
    )
