"""`translate` for text without polygons: subtitles, visual-novel scripts and plain lines."""

import argparse
import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from ..errors import InvalidFile, InvalidRequest
from ..files import check_writable, files_under, suffix_of, write_atomically
from ..translate.revising import Revision
from ..translate.text_files import SUBTITLE_SUFFIXES, TEXT_SUFFIXES, is_text_file
from ..translate.text_job import TextJob
from ..translate.text_store import TextStore
from .translate_options import LazyModel, is_a_pipe, languages_of, option_files, target_label, task_options

logger = logging.getLogger("exl_antislop")

_FORMAT_SUFFIXES = (*SUBTITLE_SUFFIXES, ".vtt", ".json")


def handles(args: argparse.Namespace) -> bool:
    """Whether the input is text, and not pages."""
    return bool(args.text) or (args.input.is_file() and is_text_file(args.input, args.encoding))


def run(args: argparse.Namespace) -> int:
    """Translate a file, or each file of a folder. The exit code is 1 if one of those could not be read."""
    options = task_options(args)
    with LazyModel(args, options) as model:
        translate_file = partial(_translate_file, args, model, options.get("glossary", {}))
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


def _translate_file(
    args: argparse.Namespace, model: LazyModel, glossary: Mapping[str, str], source: Path, output: Path | None
) -> None:
    check_writable(output, [source, *option_files(args)])
    if output and suffix_of(output) in _FORMAT_SUFFIXES and suffix_of(output) != suffix_of(source):
        raise InvalidRequest(f"{output}: a translation has the format of its source, which is {source.name}")
    saved_in = None if output is None or is_a_pipe(output) else output
    if args.redo and saved_in is None:
        raise InvalidRequest("--redo needs a translation that was saved; name it with -o")
    store = TextStore(source, saved_in, languages_of(args), args.encoding)
    job = TextJob(store, Revision(args.redo or (), glossary), partial(model.translate, unit="line"))
    try:
        job.run(glossary)
    except BaseException:
        if saved_in and job.has_made_progress:
            store.save()
            logger.warning("%s is unfinished. The same command goes on from there", saved_in)
        raise
    if saved_in:
        store.save()
        flagged = sum(entry.result.flagged for entry in store.entries)
        logger.info("%s: %d flagged, %d kept as they were", saved_in, flagged, job.kept)
    elif output:
        write_atomically(output, store.content())
    else:
        print(store.content(), end="")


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
