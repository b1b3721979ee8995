"""Translate comic pages, OCR results, subtitles or game scripts."""

import argparse
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

from ..client import Client
from ..engine.engine import Engine
from ..errors import InvalidRequest
from ..fields import Keywords
from ..files import naming_the_file, read_text
from ..translate import OpenAIClient, Translation, api, load_glossary
from ..translate.job import REDO_CHOICES
from ..translate.models import Model, Regions
from ..translate.openai_client import check_settings
from ..translate.options import FileOptions
from ..translate.store.formats import OUTPUT_FORMATS
from ..translate.task import MOST_CANDIDATES, Preset
from . import comic_flags, flags
from .load_options import dashed

_PARALLEL_REQUESTS = 4  # to another program's server


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    add = parser.add_argument
    add("input", type=Path, metavar="FILE_OR_FOLDER", help="a CBZ, page images, OCR results, subtitles or a script")
    add("-o", "--output", type=Path, metavar="PATH", help="a file or a folder; a rerun goes on from what it holds")
    add("--redo", choices=REDO_CHOICES, action="append", help="translate these saved lines again, but no edited one")
    add("--from", dest="source_language", required=True, metavar="LANGUAGE", help="a code such as ja, or a name")
    add("--to", dest="target_language", required=True, metavar="LANGUAGE")
    add("--glossary", type=Path, metavar="FILE", help="terms: JSON, CSV, or source->target lines")
    add(
        "--propose-glossary", type=Path, metavar="FILE", help="only find the names and terms, and add them to this file"
    )
    add("--examples", type=Path, metavar="FILE", help="worked translations, in a glossary's formats")
    add("--template", type=Path, metavar="FILE", help="your own prompt")
    add("--preset", choices=get_args(Preset), help="the kind of prompt (default: auto, by the model's name)")
    add("--think", action="store_true", help="let a thinking model reason before each line")
    add(
        "--candidates",
        type=flags.bounded(int, 1, MOST_CANDIDATES),
        metavar="N",
        help="translate each line N times, and keep the consensus (default: 8 where requests are batched, else 1)",
    )
    add("--no-join", action="store_true", help="translate each bubble or subtitle by itself, even in mid-sentence")
    add("--no-meaning-check", action="store_true", help="do not flag the lines that the model was unsure of")
    flags.add_encoding_flag(parser)

    add = parser.add_argument_group("pages").add_argument
    add("--unit", choices=("line", "block"), help="block groups lines into bubbles (default for images and lettering)")
    add("--format", choices=tuple(OUTPUT_FORMATS), help="text alternates translations and polygons (default: json)")
    add("--translation", type=Path, metavar="JSON", help="where lettered pages' text is kept (default: OUTPUT.json)")
    add("--overlay", nargs="?", const=True, type=Path, metavar="HTML", help="also write a page to look at")
    add("--image", type=Path, metavar="FILE", help="the page's image, if it does not lie beside the OCR file")

    comic_flags.add_comic_flags(parser)

    add = parser.add_argument_group("subtitles and games").add_argument
    add("--text", action="store_true", help="the input is plain lines, or a folder of subtitles, scripts and lines")
    add("--placeholder", action="append", metavar="REGEX", help="a code of your game's that must come back; repeatable")
    add("--style", action="append", metavar="NAME", help="translate only this ASS style; repeatable")
    add("--wrap", type=flags.bounded(int, 0), metavar="N", help="RPG Maker's window, in characters; 0 never wraps")

    flags.add_ban_flags(parser)
    flags.add_model_flags(parser, remote=True)
    add = parser.add_argument_group("with --server http://HOST:PORT/v1, for any OpenAI-compatible server").add_argument
    add("--parallel", type=flags.bounded(int, 1, 256), metavar="N", help="requests at once (default: 4; else --slots)")
    add("--timeout", type=flags.bounded(float, 0.001), metavar="SECONDS", help="for one request (default: 300)")
    add(
        "--retries",
        type=flags.bounded(int, 0),
        metavar="N",
        help="for one that times out or is turned away (default: 5)",
    )


def run(args: argparse.Namespace) -> int:
    """The exit code is 1 if any page or file failed."""
    task = _task_options(args)
    _check_model_flags(args, task)
    with ExitStack() as stack:
        options = FileOptions(
            args.input,
            task,
            cache(partial(_open_model, args, stack)),
            [args.model, args.server],
            [path for path in (args.glossary, args.examples, args.template) if path],
            output=args.output,
            redo=args.redo or (),
            propose_glossary=args.propose_glossary,
            check_meaning=not args.no_meaning_check,
            join_sentences=not args.no_join,
            parallel=args.parallel or (_PARALLEL_REQUESTS if _is_openai(args) else args.slots or 1),
            encoding=args.encoding,
            text=args.text,
            placeholders=args.placeholder or (),
            styles=args.style or (),
            wrap=args.wrap,
            unit=args.unit,
            format=args.format,
            comics=comic_flags.comic_options(args) if comic_flags.given_flags(args) else None,
            translation=args.translation,
            overlay=args.overlay or False,
            image=args.image,
        )
        report = api.run(options)
    if report.content is not None:
        print(report.content, end="")
    return 1 if report.failed else 0


def _task_options(args: argparse.Namespace) -> Keywords:
    """The keywords for `translate_page`."""
    languages = {"source_language": args.source_language, "target_language": args.target_language}
    options = {**languages, **flags.ban_settings(args)}
    if args.preset:
        options["preset"] = args.preset
    if args.think:
        options["think"] = True
    if args.candidates:
        options["candidates"] = args.candidates
    if args.glossary:
        options["glossary"] = load_glossary(args.glossary, encoding=args.encoding, **languages)
    if args.examples:
        options["examples"] = load_glossary(args.examples, encoding=args.encoding, **languages)
    if args.template:
        with naming_the_file(args.template):
            options["template"] = read_text(args.template, args.encoding)
    return options


def _is_openai(args: argparse.Namespace) -> bool:
    return (args.server or "").lower().startswith(("http://", "https://"))


def _check_model_flags(args: argparse.Namespace, task: Keywords) -> None:
    unused = set(flags.model_arguments(args)) if args.server else set()
    if _is_openai(args):
        check_settings(task)
        unused -= {"model", "max_seq_len"}
    elif given := [name for name in ("timeout", "retries") if getattr(args, name) is not None]:
        raise InvalidRequest(f"--{given[0]} applies only with --server http://…/v1")
    if unused:
        raise InvalidRequest(f"{dashed(min(unused))} does not apply with --server, which has its own model")


def _open_model(args: argparse.Namespace, stack: ExitStack) -> Engine | Model:
    key = args.api_key or os.environ.get(flags.KEY_VARIABLE)
    if _is_openai(args):
        given = {
            name: value for name in ("max_seq_len", "timeout", "retries") if (value := getattr(args, name)) is not None
        }
        return stack.enter_context(OpenAIClient(args.server, args.model, api_key=key, **given))
    return _OurServer(args.server, key) if args.server else stack.enter_context(flags.engine_or_client(args))


@dataclass
class _OurServer:
    """A `Client` is for one thread, so each request has its own."""

    url: str
    api_key: str | None

    def translate(
        self, regions: Regions, source_language: str, target_language: str, **options: Any
    ) -> Iterator[Translation]:
        with Client(self.url, api_key=self.api_key) as client:
            yield from client.translate(regions, source_language, target_language, **options)
