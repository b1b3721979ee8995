"""The options of translating a whole file or folder, as the command line and `translate_file` take them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..engine.engine import Engine
from ..errors import InvalidRequest
from ..fields import Keywords
from .job import TranslationJob
from .languages import language
from .models import Model
from .segments import TranslatedPage

if TYPE_CHECKING:
    from .comics.export import ComicOptions


@dataclass(frozen=True)
class FileOptions:
    """Each has the name of its flag. `task` holds the languages and the other keywords of `translate_page`."""

    input: Path
    task: Keywords
    open_model: Callable[[], Engine | Model]
    model_name: Sequence[str | None] = ()  # with `task`, it tells whether saved work was made the same way
    other_inputs: Sequence[Path] = ()  # such as the glossary, which are neither translated nor overwritten
    output: Path | None = None
    redo: Sequence[str] = ()
    propose_glossary: Path | None = None
    parallel: int = 1
    join_sentences: bool = True
    check_meaning: bool = True
    encoding: str | None = None
    # For text.
    text: bool = False
    placeholders: Sequence[str] = ()
    styles: Sequence[str] = ()
    wrap: int | None = None
    # For pages.
    unit: Literal["line", "block"] | None = None
    format: Literal["json", "text"] | None = None
    comics: "ComicOptions | None" = None
    translation: Path | None = None
    overlay: Path | bool = False
    image: Path | None = None

    @property
    def label(self) -> str:
        """The target language, as a part of a file's name."""
        return re.sub(r"\W+", "-", self.task["target_language"].lower())

    @property
    def languages(self) -> dict[str, str]:
        """The languages as a saved translation records them, however they were spelled."""
        return made_for(self.task["source_language"], self.task["target_language"])

    @property
    def output_folder(self) -> Path:
        """Where the files of a folder go."""
        return self.output or Path(f"{self.input.resolve()}-{self.label}")

    @property
    def comic_flags(self) -> dict[str, bool]:
        """Those of `comics` that were given, by their flags' names."""
        if self.comics is None:
            return {}
        default = vars(type(self.comics)())
        given = [name for name, value in vars(self.comics).items() if value != default[name] and value != []]
        return {name.replace("_", "-").replace("fonts", "font"): True for name in given}

    def job(self, pages: Sequence[TranslatedPage]) -> TranslationJob:
        """The job of translating these pages."""
        source, target = self.task["source_language"], self.task["target_language"]
        return TranslationJob(
            pages,
            source,
            target,
            glossary=self.task.get("glossary"),
            redo=self.redo,
            join_sentences=self.join_sentences,
            check_meaning=self.check_meaning,
            candidates=self.task.get("candidates") or "auto",
        )

    def refuse(self, reason: str, **flags: object) -> None:
        """Raise an error for the first of these flags that was given."""
        for name, value in flags.items():
            if value not in (None, False, (), []) or type(value) is int:
                raise InvalidRequest(f"--{name} {reason}")


def made_for(source_language: str, target_language: str) -> dict[str, str]:
    """The languages as a saved translation records them."""
    return {"from": language(source_language).name, "to": language(target_language).name}


def is_a_pipe(output: Path) -> bool:
    """A pipe or a device is written once, and holds nothing for a rerun."""
    return output.exists() and not output.is_file() and not output.is_dir()
