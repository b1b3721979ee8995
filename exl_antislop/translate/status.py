"""What a translation's `status` can say. docs/translation-quality.md explains each."""

from enum import StrEnum


class Status(StrEnum):
    """A saved file holds the value, and may hold others that a person or a later release wrote."""

    OK = "ok"
    SKIPPED = "skipped"
    # Whose turn it is.
    WAITING = "waiting"
    REDO = "redo"
    EDITED = "edited"
    OUTDATED = "outdated"
    # The answer is of no use, so the source stays.
    EMPTY = "empty"
    REFUSED = "refused"
    ECHO = "echo"
    LANGUAGE = "language"
    REPEATED = "repeated"
    # The answer stays, for a person to check.
    TRUNCATED = "truncated"
    LENGTH = "length"
    MARKUP = "markup"
    NUMBERS = "numbers"
    GLOSSARY = "glossary"
    DOUBTFUL = "doubtful"
    # The source itself is in doubt.
    UNCLEAR = "unclear"
    ARTWORK = "artwork"


# With these an answer is still worth more to a reviser than the source.
KEEP_THE_ANSWER = (Status.TRUNCATED, Status.LENGTH, Status.MARKUP, Status.NUMBERS, Status.GLOSSARY, Status.DOUBTFUL)
# With these a region's text is not fit to be lettered.
BROKEN_STATUSES = (Status.TRUNCATED, Status.LENGTH, Status.MARKUP, Status.REDO, Status.WAITING)
