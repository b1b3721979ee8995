"""Decides which saved lines are translated again. A person's translation never is, unless its status says `redo`."""

from collections.abc import Collection

from ..ocr.pages import Translation
from .glossary import Glossary, terms_of
from .output import Entry

REDO_CHOICES = ("flagged", "glossary", "all")


class Revision:
    """`redo` holds any of REDO_CHOICES. `glossary` is today's, from `load_glossary`."""

    def __init__(self, redo: Collection[str] = (), glossary: object = None) -> None:
        self._redo = redo
        self._glossary = Glossary(terms_of(glossary or {}))

    def terms_in(self, source: str) -> list[str]:
        """The terms that a source has, as a glossary's lines, to be saved with its translation."""
        lines = []
        for term in self._glossary.terms_in(source):
            line = f"{term.source}->{term.target}"
            lines.append(f"{line} #{term.note}" if term.note else line)
        return lines

    def is_due(self, entry: Entry) -> bool:
        """Whether to translate this line again."""
        if entry.result.status == "redo":
            return True
        return entry.is_the_models and (entry.has_new_source or self.is_asked_for(entry))

    def is_asked_for(self, entry: Entry) -> bool:
        """Whether `redo` covers this line, whoever wrote it."""
        if entry.result.status == "skipped":
            return False
        if "all" in self._redo or ("flagged" in self._redo and entry.result.flagged):
            return True
        return "glossary" in self._redo and self.terms_in(entry.result.source) != entry.fields.get("terms", [])


def is_a_loss(old: Entry, new: Translation) -> bool:
    """Whether redoing a line would leave it untranslated, where it has a translation that may stand."""
    return new.flagged and new.translation == new.source and old.result.status == "ok" and not old.has_new_source
