"""Runs the benchmarks, and writes their tables and chart into the docs."""

import argparse
import os
import platform
import re
from pathlib import Path

import torch
import transformers

from . import (
    chapter,
    draft,
    hybrid,
    native,
    operating,
    pages,
    quality,
    scaling,
    serving,
    shortcuts,
    step,
    stories,
    structured,
    translation,
    translation_checks,
    writing,
)
from .common import Lists

BENCHMARKS = {
    "native": native.run,
    "same-quality": native.same_quality,
    "kinds": native.kinds,
    "exl3": native.exl3,
    "start": native.start,
    "quality": quality.run,
    "quality-3b": quality.larger,
    "stories": stories.run,
    "writing": writing.run,
    "writing-speed": writing.speed,
    "gguf": serving.gguf,
    "clients": serving.clients,
    "busy": operating.busy,
    "switching": operating.switching,
    "shortcuts": shortcuts.run,
    "hybrid": hybrid.run,
    "draft": draft.run,
    "embeddings": serving.embeddings,
    "saved-cache": operating.saved_cache,
    "step": step.run,
    "translation": translation.large,
    "translation-small": translation.small,
    "translation_checks": translation_checks.run,
    "chapter": chapter.run,
    "structured": structured.run,
    "scaling": scaling.run,
}


def main() -> None:
    """Each benchmark replaces its own table, so that one can be rerun alone."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--lists", type=Path, help="a folder with antislop-sampler's list files")
    args = parser.parse_args()
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in args.names or BENCHMARKS:
        page = pages.page_of(name)
        lists = Lists(args.lists)
        rows = []
        for row in BENCHMARKS[name](lists):
            rows.append(row)
            print(pages.table_line(row), flush=True)
        if rows:
            pages.replace_table(page, name, rows, _caption(lists))
            pages.draw_chart()


def _caption(lists: Lists) -> str:
    """Sections are run at different times, so each says what it ran on."""
    parts = [
        f"{os.cpu_count()} cores of {_processor()}",
        f"Python {platform.python_version()}",
        f"torch {torch.__version__}",
        f"transformers {transformers.__version__}",
    ]
    if lists.were_used:
        parts.append(lists.source)
    return ", ".join(parts) + "."


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    pattern = r"cpu family\s*: (\d+)\nmodel\s*: (\d+)\nmodel name\s*: (.*)"
    if cpuinfo.exists() and (found := re.search(pattern, cpuinfo.read_text())):
        return f"{found[3]} (family {found[1]}, model {found[2]})"  # a virtual machine's name often lacks these
    return platform.machine()


if __name__ == "__main__":
    main()
