"""A text file's translation on disk. A hidden record beside it tells the model's texts from a person's edits."""

from collections.abc import Mapping
from pathlib import Path

from ..errors import InvalidFile
from ..files import naming_the_file, parse_json, read_text, suffix_of, to_json, write_atomically
from ..ocr.pages import Translation
from .output import Entry, record_of
from .text_files import read_text_file
from .texts import NOWHERE

_RECORDED = ("status", "checksum", "terms")


class TextStore:
    """`entries` has each of the source's `texts` as it now stands. The output may be edited while it is being made."""

    def __init__(self, source: Path, output: Path | None, languages: Mapping[str, str], encoding: str | None) -> None:
        self.source = source
        self._output = output
        self._languages = languages
        self._encoding = encoding
        self._file = read_text_file(source, encoding)
        self.syntax = self._file.syntax
        self.texts = self._file.entries
        self.entries = [Entry.of(Translation(NOWHERE, text.text, text.text, "unfinished")) for text in self.texts]
        self._on_disk = [text.text for text in self.texts]
        if output and self._read_output(output):
            self._on_disk = [text.text for text in self._file.entries]
            self.entries = list(map(_entry, self.entries, self._on_disk, self._read_record(output)))
            if 2 * sum(entry.has_new_source for entry in self.entries) > len(self.entries):
                raise _refusal(output, f"was made from another file than {source}")

    def content(self) -> str:
        """The translated file, as far as it has got."""
        return self._file.with_texts([entry.result.translation for entry in self.entries])

    def save(self) -> None:
        """Write the output, if there is one. A text that was edited there meanwhile wins over the model's."""
        if self._output is None:
            return
        exists = self._read_output(self._output)
        if exists:
            for index, text in enumerate(self._file.entries):
                if text.text != self._on_disk[index]:
                    self.entries[index] = Entry({**self.entries[index].fields, "translation": text.text})
        translations = [entry.result.translation for entry in self.entries]
        if not exists or translations != [text.text for text in self._file.entries]:
            write_atomically(self._output, self.content())
        self._on_disk = translations
        texts = [{name: entry.fields[name] for name in _RECORDED if name in entry.fields} for entry in self.entries]
        write_atomically(record_of(self._output), to_json({"made_for": self._languages, "texts": texts}))

    def _read_output(self, output: Path) -> bool:
        """Take the output's times, styles and other fields, which may have been edited too. False if it is empty."""
        if not output.exists() or output.stat().st_size == 0:
            return False
        file = read_text_file(output, self._encoding, suffix_of(self.source))
        if len(file.entries) != len(self.texts):
            raise _refusal(output, f"has {len(file.entries)} texts and {self.source} has {len(self.texts)}")
        self._file = file
        return True

    def _read_record(self, output: Path) -> list[Mapping[str, object]]:
        """Some fields for each text. Without a record, every translation is taken for a person's."""
        path = record_of(output)
        if not path.exists():
            return [{}] * len(self.texts)
        with naming_the_file(path):
            record = parse_json(read_text(path))
        match record:
            case {"made_for": languages} if languages != self._languages:
                raise _refusal(output, "was made for other languages")
            case {"texts": list(texts)} if len(texts) == len(self.texts) and all(type(text) is dict for text in texts):
                return texts
        return [{}] * len(self.texts)


def _entry(untranslated: Entry, translation: str, recorded: Mapping[str, object]) -> Entry:
    return Entry({**untranslated.fields, **recorded, "translation": translation})


def _refusal(output: Path, reason: str) -> InvalidFile:
    return InvalidFile(f"{output} {reason}, so it is left as it is. Move it away, or choose another -o")
