"""`translate` for text without polygons: subtitles, visual-novel scripts and plain lines."""

import argparse
import logging
from functools import partial
from pathlib import Path

from ..errors import InvalidFile
from ..files import check_writable, files_under, suffix_of
from ..translate.text_files import TEXT_SUFFIXES, is_text_file
from ..translate.text_store import TextJob
from .translate_options import LazyModel, option_files, target_label, task_options

logger = logging.getLogger("exl_antislop")


def handles(args: argparse.Namespace) -> bool:
    """Whether the input is text, and not pages."""
    return bool(args.text) or (args.input.is_file() and is_text_file(args.input, args.encoding))


def run(args: argparse.Namespace) -> int:
    """Translate a file, or each file of a folder. The exit code is 1 if one of those could not be read."""
    options = task_options(args)
    with LazyModel(args, options) as model:

        def translate_file(source: Path, output: Path | None) -> None:
            check_writable(output, [source, *option_files(args)])
            job = TextJob(source, output, args.encoding)
            job.run(partial(model.translate, unit="line"), options.get("glossary", {}))
            if output:
                logger.info("%s: %d flagged, %d kept as they were", output, job.flagged, job.kept)
            else:
                print(job.content(), end="")

        if not args.input.is_dir():
            translate_file(args.input, args.output)
            return 0
        folder = args.output or Path(f"{args.input.resolve()}-{target_label(args)}")
        exit_code = 0
        for source in _sources(args, folder):
            try:
                translate_file(source, folder / source.relative_to(args.input))
            except InvalidFile as error:
                logger.error("%s", error)
                exit_code = 1
        return exit_code


def _sources(args: argparse.Namespace, output_folder: Path) -> list[Path]:
    others = [path.resolve() for path in (*option_files(args), output_folder)]
    sources = [
        path
        for path in files_under(args.input)
        if suffix_of(path) in TEXT_SUFFIXES and not any(map(path.resolve().is_relative_to, others))
    ]
    if not sources:
        raise InvalidFile(f"{args.input} has no {', '.join(TEXT_SUFFIXES)} file outside the output folder")
    return sources
