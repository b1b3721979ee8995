"""Runs the benchmarks, and writes their tables and chart into docs/benchmarks.md."""

import argparse
import os
import platform
import re
from pathlib import Path

import torch
import transformers

from exl_antislop.chart import bar_chart

from . import scaling, serving, shortcuts, step, stories, structured, translation
from .common import Lists

BENCHMARKS = {
    "stories": stories.run,
    "gguf": serving.gguf,
    "clients": serving.clients,
    "shortcuts": shortcuts.run,
    "step": step.run,
    "translation": translation.large,
    "translation-small": translation.small,
    "structured": structured.run,
    "scaling": scaling.run,
}
PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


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
    lists = Lists(args.lists)
    versions = f"Python {platform.python_version()}, torch {torch.__version__}, transformers {transformers.__version__}"
    for name in args.names or BENCHMARKS:
        lines = []
        for row in BENCHMARKS[name](lists):
            lines.append(f"| {row.measure} | {row.result} | {row.detail} |")
            print(lines[-1], flush=True)
        if lines:
            _replace(name, "\n".join(["| Measure | Result | Detail |", "| --- | --- | --- |", *lines]))
            _replace(
                "machine", f"Last run on {os.cpu_count()} cores of {_processor()}, with {versions}, and {lists.source}."
            )
    speeds = re.findall(r"(?m)^\| ([^|]*[Tt]okens/s[^|]*) \| \*\*([\d.]+)×", PAGE.read_text("utf-8"))
    chart = bar_chart(
        "Speed, as a multiple of each baseline (dashed)", [(label, float(x)) for label, x in speeds], mark=1
    )
    PAGE.with_name("speed.svg").write_text(chart, "utf-8")


def _replace(name: str, text: str) -> None:
    before, opening, rest = PAGE.read_text("utf-8").partition(f"<!-- {name} -->\n")
    PAGE.write_text(f"{before}{opening}{text}\n{rest[rest.index('<!-- end -->') :]}", "utf-8")


def _processor() -> str:
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    found = re.search(r"model name\s*: (.*)", described)
    return found[1] if found else platform.machine()


if __name__ == "__main__":
    main()
