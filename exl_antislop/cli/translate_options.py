"""The flags of `translate` that say how a line is translated, and the model that they are given to."""

import argparse
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import get_args

from ..client import Client
from ..engine.engine import Engine
from ..fields import Keywords
from ..files import naming_the_file, read_text
from ..translate import Region, Translation, load_glossary, translate_page
from ..translate.glossary import Pair
from ..translate.languages import language
from ..translate.task import Preset, parse_task
from . import flags


def add_task_flags(parser: argparse.ArgumentParser) -> None:
    """Flags for the languages, the prompt, the bans and the model."""
    add = parser.add_argument
    add("--from", dest="source_language", required=True, metavar="LANGUAGE", help="a code such as ja, or a name")
    add("--to", dest="target_language", required=True, metavar="LANGUAGE")
    add("--glossary", type=Path, metavar="FILE", help="terms: JSON, CSV, or source->target lines")
    add("--examples", type=Path, metavar="FILE", help="worked translations, in a glossary's formats")
    add("--template", type=Path, metavar="FILE", help="your own prompt")
    add("--preset", choices=get_args(Preset), help="the kind of prompt (default: auto, by the model's name)")
    add("--think", action="store_true", help="let a thinking model reason before each line")
    add("--text", action="store_true", help="the input is plain lines, or a folder of subtitles, scripts and lines")
    flags.add_encoding_flag(parser)
    flags.add_ban_flags(parser)
    flags.add_model_flags(parser, remote=True)


def option_files(args: argparse.Namespace) -> list[Path]:
    """The files that these flags name, which are neither pages nor to be overwritten."""
    return [path for path in (args.glossary, args.examples, args.template) if path]


def target_label(args: argparse.Namespace) -> str:
    """The target language, as a part of a file's name."""
    return re.sub(r"\W+", "-", args.target_language.lower())


def languages_of(args: argparse.Namespace) -> dict[str, str]:
    """The languages as a saved translation records them, however the flags spell them."""
    return {"from": language(args.source_language).name, "to": language(args.target_language).name}


def is_a_pipe(output: Path) -> bool:
    """A pipe or a device is written once, and holds nothing for a rerun."""
    return output.exists() and not output.is_file() and not output.is_dir()


def task_options(args: argparse.Namespace) -> Keywords:
    """The keywords for `translate_page`, checked."""
    languages = {"source_language": args.source_language, "target_language": args.target_language}
    options = {**languages, **flags.ban_settings(args)}
    if args.preset:
        options["preset"] = args.preset
    if args.think:
        options["think"] = True
    if args.glossary:
        options["glossary"] = load_glossary(args.glossary, encoding=args.encoding, **languages)
    if args.examples:
        options["examples"] = load_glossary(args.examples, encoding=args.encoding, **languages)
    if args.template:
        with naming_the_file(args.template):
            options["template"] = read_text(args.template, args.encoding)
    parse_task({"regions": [], **options})
    return options


class LazyModel(ExitStack):
    """The model or the server of the flags. It is opened when a line first needs it, and closed on leaving `with`."""

    def __init__(self, args: argparse.Namespace, options: Keywords) -> None:
        super().__init__()
        self._args = args
        self._options = options

    @cached_property
    def opened(self) -> Engine | Client:
        """The engine or the client."""
        return self.enter_context(flags.engine_or_client(self._args))

    def translate(self, regions: Sequence[Region], context: Sequence[Pair], unit: str) -> Iterable[Translation]:
        """Translate one page. `context` is the last lines before it."""
        if isinstance(self.opened, Client):
            return self.opened.translate(regions, context=context, unit=unit, **self._options)
        return translate_page(self.opened, regions, context=context, unit=unit, **self._options)
