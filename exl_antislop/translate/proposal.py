"""Proposes a glossary for a work: its names and terms, each rendered once by the model, in a file to edit."""

import logging
from collections.abc import Iterable
from pathlib import Path

from ..errors import InvalidFile
from ..files import TABLE_SUFFIXES, check_writable, naming_the_file, read_text, suffix_of, write_atomically
from ..ocr.pages import Region
from ..progress import progress_bar
from .glossary.discovery import Candidate, find_terms
from .glossary.files import load_glossary
from .glossary.terms import Term, terms_of
from .languages import language
from .models import translate_page
from .options import FileOptions
from .runner import Report
from .segments import NAMES, NOWHERE, Segment
from .text.markup import MARKER, passages
from .validation.measures import needs_translation

logger = logging.getLogger("exl_antislop")


def check_proposal(options: FileOptions, path: Path) -> None:
    """Refuse, before any page is read, what could not be done after."""
    options.refuse(
        "has no effect with --propose-glossary", output=options.output, redo=options.redo, overlay=options.overlay
    )
    if suffix_of(path) in (".json", ".json5", *TABLE_SUFFIXES):
        raise InvalidFile(f"{path}: a proposed glossary has source->target lines; name a .txt file")
    check_writable(path, [options.input])


def propose_glossary(options: FileOptions, path: Path, segments: Iterable[Segment]) -> Report:
    """Add the terms that the file and `--glossary` lack. One that is commented out there is not proposed again."""
    with naming_the_file(path):
        old = read_text(path, options.encoding) if path.exists() else ""
    known = {term.source for term in terms_of(options.task.get("glossary") or {})}
    known |= set(load_glossary(path, encoding=options.encoding) if old else ())
    new = [
        found
        for found in _candidates(options, segments)
        if found.source not in known and f"{found.source}->" not in old
    ]
    report = Report(output=path)
    if not new:
        logger.info("No names or terms were found to add to %s", path)
        if not old.strip():
            write_atomically(path, "// One term a line: source->target #note\n")  # so that --glossary can name it
        return report
    lines = [old.rstrip()] if old.strip() else []
    model = options.open_model()
    try:
        with progress_bar("Naming") as progress:
            for found in new:
                regions = [Region(found.example, NOWHERE), Region(found.source, NOWHERE)]
                *_, result = translate_page(model, regions, keep=["", None], **options.task)
                line = Term(found.source, result.translation.strip(".!? ")).as_line()
                lines += [f"// {found.texts}×: {found.example[:80]}", f"// {line}" if result.flagged else line]
                report.pages.append([result])
                report.translated += 1
                progress(report.translated, len(new))
    finally:
        if report.translated:
            write_atomically(path, "\n".join(lines) + "\n")
    logger.info("%d terms were added to %s. Correct them, and translate with --glossary", report.translated, path)
    return report


def _candidates(options: FileOptions, segments: Iterable[Segment]) -> list[Candidate]:
    """Speakers' names, and then what is found in the texts."""
    names: dict[str, Candidate] = {}
    texts = []
    for segment in segments:
        parts = passages(segment.result.source, segment.origin.syntax)
        words = " ".join(MARKER.sub(" ", " ".join(part.words for part in parts)).split())
        if segment.origin.group != NAMES:
            texts.append(words)
        elif needs_translation(words) and "->" not in words:
            names[words] = Candidate(words, names[words].texts + 1 if words in names else 1, words)
    found = find_terms(texts, language(options.task["source_language"]))
    return [*names.values(), *(term for term in found if term.source not in names)]
