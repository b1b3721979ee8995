"""Translates text without polygons: one file, or all the files of a folder as one job."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from ..errors import InvalidFile, InvalidRequest
from ..files import check_writable, files_under, locked, naming_the_file, read_bytes, suffix_of, write_atomically
from .languages import language
from .options import FileOptions, is_a_pipe
from .proposal import propose_glossary
from .runner import Report, Runner, ask_to_check
from .segments import TranslatedPage
from .store.store import Store
from .store.texts import TextOutput, fresh_segment, pages_of, translated_content
from .text.files import READERS, has_rpg_makers_name, is_text_file, parse_text_file
from .text.markup import GAMES, Syntax
from .text.texts import ReadOptions, TextFile

logger = logging.getLogger("exl_antislop")


def translate_texts(options: FileOptions) -> Report:
    """In a folder, a file that cannot be read costs only itself."""
    page_flags = ("unit", "format", "translation", "overlay", "image")
    reason = f"is for pages, and {options.input} is text without polygons"
    options.refuse(reason, **{name: getattr(options, name) for name in page_flags}, **options.comic_flags)
    GAMES.with_placeholders(options.placeholders)
    if options.propose_glossary:
        sources = sources_in(options) if options.input.is_dir() else [options.input]
        texts = (text for source in sources for text in read_source(options, source).texts)
        return propose_glossary(options, options.propose_glossary, map(fresh_segment, texts))
    if options.input.is_dir():
        return _translate_folder(options)
    _check_flags(options, [options.input])
    output = options.output
    check_writable(output, [options.input, *options.other_inputs])
    suffixes = {suffix_of(options.input), suffix_of(output or options.input)}
    if output and suffix_of(output) in READERS and len(suffixes) > 1 and suffixes != {".po", ".pot"}:
        raise InvalidRequest(f"{output}: a translation has the format of its source, which is {options.input.name}")
    if output and not is_a_pipe(output):
        with locked(output):
            return replace(_translate_outputs(options, [_opened(options, options.input, output)]), output=output)

    options.refuse("needs a translation that was saved; name it with -o", redo=options.redo)
    source = read_source(options, options.input)
    pages = pages_of(source.texts, list(map(fresh_segment, source.texts)), options.input.name)
    report = _translate(options, pages, [])
    if output:
        write_atomically(output, translated_content(source, pages))
        return report
    return replace(report, content=translated_content(source, pages))


def _translate_folder(options: FileOptions) -> Report:
    folder = options.output_folder
    sources = sources_in(options)
    _check_flags(options, sources)
    with locked(folder, is_folder=True):
        outputs = []
        for source in sources:
            output = folder / source.relative_to(options.input)
            output = output.with_suffix(".po") if suffix_of(output) == ".pot" else output
            try:
                if suffix_of(source) == ".pot" and source.with_suffix(".po") in sources:
                    raise InvalidFile(f"{source}: its translation would have the name of {output.name}'s")
                check_writable(output, [source, *options.other_inputs])
                outputs.append(_opened(options, source, output))
            except InvalidFile as error:
                logger.error("%s", error)
        report = _translate_outputs(options, outputs)
    return replace(report, failed=report.failed + len(sources) - len(outputs), output=folder)


def sources_in(options: FileOptions) -> list[Path]:
    """A folder's text files. Beside a game's data, JSON of other kinds is its plugins', and is passed over."""
    others = [path.resolve() for path in (*options.other_inputs, options.output_folder)]
    suffixes = (*READERS, ".txt") if options.text else tuple(READERS)
    files = [
        path
        for path in files_under(options.input)
        if suffix_of(path) in suffixes and not any(map(path.resolve().is_relative_to, others))
    ]
    if not files:
        raise InvalidFile(f"{options.input} has no {', '.join(suffixes)} file outside the output folder")
    if not any(map(has_rpg_makers_name, files)):
        return files
    sources = []
    for path in files:
        with suppress(InvalidFile):  # it is reported when it is read
            if suffix_of(path) == ".json" and not is_text_file(path, options.encoding):
                logger.info("%s is none of RPG Maker's own files, and is passed over", path)
                continue
        sources.append(path)
    return sources


def _check_flags(options: FileOptions, sources: Sequence[Path]) -> None:
    suffixes = set(map(suffix_of, sources))
    if suffixes.isdisjoint((".ass", ".ssa")):
        options.refuse("is for ASS subtitles", style=options.styles)
    if ".json" not in suffixes:
        options.refuse("is for RPG Maker's data", wrap=options.wrap)


def _parse(options: FileOptions, suffix: str, data: bytes) -> TextFile:
    source, target = (language(options.task[name]) for name in ("source_language", "target_language"))
    return parse_text_file(data, suffix, ReadOptions(source, target, options.styles, options.wrap), options.encoding)


def read_source(options: FileOptions, path: Path) -> TextFile:
    """A file's texts, with the user's own placeholders."""
    with naming_the_file(path):
        source = _parse(options, suffix_of(path), read_bytes(path))
    for warning in source.warnings:
        logger.warning("%s: %s", path, warning)
    if options.placeholders:
        extended = cache(partial(Syntax.with_placeholders, patterns=options.placeholders))
        source.texts = [
            replace(text, origin=text.origin._replace(syntax=extended(text.origin.syntax))) for text in source.texts
        ]
    return source


def _opened(options: FileOptions, source: Path, output: Path) -> TextOutput:
    parse = partial(_parse, options, suffix_of(source))
    return TextOutput(output, source, read_source(options, source), options.languages, parse)


def _translate_outputs(options: FileOptions, outputs: Sequence[TextOutput]) -> Report:
    pages = [page for output in outputs for page in output.pages]
    report = _translate(options, pages, outputs)
    kept = sum(map(len, report.pages)) - report.translated
    place = options.output_folder if options.input.is_dir() else options.output
    logger.info(
        "%s: %d translated, %d flagged, %d kept as they were", place, report.translated, len(report.flagged), kept
    )
    return report


def _translate(options: FileOptions, pages: list[TranslatedPage], outputs: Sequence[TextOutput]) -> Report:
    """Every flagged text is listed, those of earlier runs too."""
    job = options.job(pages)
    for page in pages:
        for segment in page.segments:
            if segment.needs_checking and not job.is_due(segment):
                ask_to_check(page, segment)
    store = Store(job, outputs)
    runner = Runner(job, store, options.open_model, options.task, options.parallel)
    try:
        with runner:
            runner.run()
    except BaseException:
        if outputs and runner.translated:
            logger.warning(
                "%s is unfinished. The same command goes on from there", options.output or options.output_folder
            )
        raise
    store.create_missing()
    translated = sum(segment.result.status != "skipped" for segment in runner.translated)
    return Report([page.regions for page in pages], translated, len(runner.failed))
