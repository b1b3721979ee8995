"""Checks, tunes and times this project on a real GPU in ten minutes, with no download.

Each result is saved as it comes. Run it again to go on with whatever there was no time for.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from exl_antislop.backends.exllamav2.cuda import import_exllamav2
from exl_antislop.errors import first_line

from . import speed
from .converter import convert_small_model
from .large_model import as_exl2, write_large_model
from .speed import Results

HAS_GPU = torch.cuda.is_available()
_CONTRACT, _LORA_AND_ROPE = "tests/backends/test_contract.py", "tests/backends/test_lora_and_rope.py"
_DONE = "done"


class Step(NamedTuple):
    """It runs in a process of its own, since a fault in a kernel spoils every later call. It gets a model folder."""

    part: str
    run: Callable[[Path], Results]
    most_seconds: float
    needs_gpu: bool = True


def _tests(arguments: list[str], _: Path) -> Results:
    """With no GPU, they run under emulation."""
    command = [sys.executable, "-u", "-m", "pytest", "-v", "--tb=short", *arguments]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True) as tests:
        for line in tests.stdout or ():
            print(line, end="", flush=True)
            name, _space, outcome = line.partition(" ")
            if "::" in name and outcome.startswith(("PASSED", "FAILED", "ERROR")):
                yield name, outcome.startswith("PASSED")
    yield "all pass" if HAS_GPU else "all pass under emulation", tests.returncode == 0


def _exllamav2_tests(folder: Path) -> Results:
    if HAS_GPU:
        import_exllamav2()  # if it must compile, it says so here, and no test times out
    files = [f"tests/backends/test_{name}.py" for name in ("exllamav2", "exllamav2_logits", "upstream_folder")]
    chosen = "exllamav2 or ((adapter or scaled_rope) and (streaming or paged))"
    yield from _tests([*files, _LORA_AND_ROPE, _CONTRACT, "-k", chosen], folder)


def _model_tests(folder: Path | None, scratch: Path) -> Results:
    """ExLlamaV2 against the CPU, on the user's folder or on one from ExLlamaV2's converter."""
    import_exllamav2()
    folder = folder or convert_small_model(scratch.parent)
    yield from _tests([_CONTRACT, "-k", "exllamav2-exl2", f"--gpu-model={folder}"], folder)


def _compile(_: Path) -> Results:
    command = [sys.executable, "-m", "benchmarks.gpu_check.compiling"]
    yield "no step spills", subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "0"}).returncode == 0


def _steps(model: Path | None) -> dict[str, Step]:
    """Those that say most come first."""
    kernels = ["tests/runtime/test_gpu_kernels.py", "-k", "not compiles"]
    models = ["tests/runtime/test_offload.py", _LORA_AND_ROPE, "-k", "gpu or test_offload"]
    return {
        "machine": Step("speed", speed.machine, 30),
        "native": Step("speed", speed.native, 240),
        "ExLlamaV2": Step("speed", speed.exllamav2, 90),
        "ExLlamaV2's generator": Step("speed", speed.exllamav2_generator, 60),
        "float16": Step("speed", speed.float16, 45),
        "kernels": Step("layers", partial(_tests, kernels), 180, needs_gpu=False),
        "ExLlamaV2's checks": Step("exllamav2", _exllamav2_tests, 240, needs_gpu=False),
        "native, offloaded": Step("speed", speed.native_offloaded, 90),
        "native, EXL3": Step("speed", speed.native_exl3, 120),
        "families": Step("layers", partial(_tests, models), 570, needs_gpu=False),
        "a real folder": Step("model", partial(_model_tests, model), 300),
        "other GPUs": Step("compile", _compile, 570, needs_gpu=False),
    }


class Record:
    """A file of JSON lines, each a step, a name and a value."""

    def __init__(self, file: Path) -> None:
        self.file = file

    def add(self, step: str, name: str, value: object) -> None:
        """It is on disk when this returns."""
        with self.file.open("a", encoding="utf-8") as lines:
            print(json.dumps({"step": step, "name": name, "value": value}), file=lines)

    def read(self) -> dict[tuple[str, str], object]:
        """The latest of each."""
        lines = self.file.read_text("utf-8").splitlines() if self.file.exists() else []
        return {(line["step"], line["name"]): line["value"] for line in map(json.loads, lines)}

    def report(self) -> Iterator[str]:
        """All but the single tests that passed."""
        for (step, name), value in self.read().items():
            if value is not True or ("::" not in name and name != _DONE):
                shown = format(value, ",.0f" if value > 100 else ".3g") if isinstance(value, float) else value
                yield f"{step:<24}{name:<38} {shown}"


def run_step(name: str, step: Step, folder: Path, record: Record, seconds: float) -> None:
    """Whatever happens to it, the next can run."""
    process = multiprocessing.get_context("spawn").Process(target=_save_results, args=(name, step, folder, record))
    record.add(name, _DONE, "it crashed")
    process.start()
    process.join(seconds)
    if process.is_alive():
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        process.kill()
        process.join()
        record.add(name, _DONE, "it ran out of time")


def _save_results(name: str, step: Step, folder: Path, record: Record) -> None:
    try:
        for measure, value in step.run(folder):
            record.add(name, measure, value)
    except Exception as error:
        record.add(name, _DONE, first_line(error))
        raise
    record.add(name, _DONE, True)


def main() -> int:
    """Run the steps that the results lack, and end with all the results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="your own EXL2, GPTQ or FP16 folder, for the model part")
    parser.add_argument(
        "--part", choices=sorted({step.part for step in _steps(None).values()}), help="run only this one, anew"
    )
    parser.add_argument("--results", type=Path, default=Path("gpu-check.jsonl"), help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=570, help="for all steps (default: %(default)s)")
    args = parser.parse_args()
    if args.model and not HAS_GPU:
        parser.error("checking a model of your own needs a GPU")
    if args.model and args.part not in (None, "model"):
        parser.error(f"the part {args.part} takes no model")
    deadline, record, only = time.monotonic() + args.seconds, Record(args.results), "model" if args.model else args.part
    steps = {
        name: step for name, step in _steps(args.model and args.model.resolve()).items() if only in (None, step.part)
    }

    with tempfile.TemporaryDirectory() as scratch:
        folder, saved = Path(scratch, "exl2"), {} if only else record.read()
        for name, step in steps.items():
            if saved.get((name, _DONE)) is True:
                continue
            if step.needs_gpu and not HAS_GPU:
                record.add(name, _DONE, "it needs a GPU")
                continue
            if step.part == "speed" and not folder.exists():
                write_large_model(folder, as_exl2)
            if (left := deadline - time.monotonic()) < 10:
                record.add(name, _DONE, "there was no time for it")
                continue
            print(f"== {name}", flush=True)
            run_step(name, step, folder, record, min(left, step.most_seconds if HAS_GPU else left))
    print(*record.report(), sep="\n")
    results = {key: value for key, value in record.read().items() if key[0] in steps}
    undone = [name for name in steps if results[name, _DONE] not in (True, "it needs a GPU")]
    return int(bool(undone) or any(value is False for value in results.values()))


if __name__ == "__main__":
    sys.exit(main())
