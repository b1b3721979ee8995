"""Checks this project on a real card, with no download. With no card, it runs what emulation can."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from exl_antislop import AntislopError
from exl_antislop.backends.exllamav2.cuda import import_exllamav2
from exl_antislop.cli import main as exl_antislop

from .converter import convert_small_model
from .race import race
from .speed import compare_speeds

HAS_CARD = torch.cuda.is_available()
_CONTRACT = "tests/backends/test_contract.py"
_LORA_AND_ROPE = "tests/backends/test_lora_and_rope.py"


def check_layers(model: Path | None, scratch: Path) -> bool:
    """Our kernels, offload, a draft model, adapters, RoPE scaling, plain weights and the sampler. No ExLlamaV2."""
    return _passes(
        "tests/runtime/test_card_kernels.py",
        "tests/runtime/test_offload.py",
        "tests/sampling/test_samplers.py",
        "tests/backends/test_upstream_folder.py",
        _LORA_AND_ROPE,
        _CONTRACT,
        "-k",
        "not (exllamav2 or llama_cpp or compile) and (card or not test_lora_and_rope)",
    )


def check_exllamav2(model: Path | None, scratch: Path) -> bool:
    """Each mend, each cache mode, adapters, RoPE scaling, GPTQ, and folders from `exl-antislop quantize`."""
    if HAS_CARD:
        import_exllamav2()  # if it must compile, it says so here, and no test times out
    return _passes(
        "tests/backends/test_exllamav2.py",
        "tests/backends/test_exllamav2_logits.py",
        "tests/backends/test_upstream_folder.py::test_exllamav2_reads_it",
        "tests/runtime/test_quantize.py",
        _LORA_AND_ROPE,
        _CONTRACT,
        "-k",
        "exllamav2 or both_readers or ((adapter or scaled_rope) and (streaming or paged))",
    )


def check_model(model: Path | None, scratch: Path) -> bool:
    """Your folder, or one from ExLlamaV2's converter: ExLlamaV2 against the CPU kernel, and then the race."""
    import_exllamav2()
    model = model or convert_small_model(scratch)
    passed = _passes(_CONTRACT, "-k", "exllamav2-exl2", f"--gpu-model={model.resolve()}")
    print(" | ".join(race(model)))
    return passed


def check_speed(model: Path | None, scratch: Path) -> bool:
    """A 7B model on our layers, on ExLlamaV2 and in float16."""
    return compare_speeds(scratch)


PARTS: dict[str, Callable[[Path | None, Path], bool]] = {
    "layers": check_layers,
    "exllamav2": check_exllamav2,
    "model": check_model,
    "speed": check_speed,
}
_NEED_A_CARD = ("model", "speed")


def main() -> int:
    """Run the parts, and end with a line for each."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="your own EXL2, GPTQ or FP16 folder, for the model part")
    parser.add_argument("--part", choices=PARTS, help="run only this one")
    args = parser.parse_args()
    if args.model and not HAS_CARD:
        parser.error("checking a model of your own needs a card")
    if args.model and args.part not in (None, "model"):
        parser.error(f"the part {args.part} takes no model")
    only = "model" if args.model else args.part

    exl_antislop(["doctor"])
    outcomes = {name: _run(name, args.model) for name in ([only] if only else PARTS)}
    for name, outcome in outcomes.items():
        print(f"{name:<11}{outcome}")
    return int(any(outcome.startswith("FAILED") for outcome in outcomes.values()))


def _run(name: str, model: Path | None) -> str:
    if not HAS_CARD and name in _NEED_A_CARD:
        return "NOT RUN, for want of a card"
    print(f"\n== {name}: {PARTS[name].__doc__}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            passed = PARTS[name](model, Path(scratch))
        except (AntislopError, subprocess.CalledProcessError) as error:
            return f"FAILED: {error}"
    if not passed:
        return "FAILED"
    return "passed" if HAS_CARD else "passed under emulation; no CUDA code ran"


def _passes(*arguments: str) -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == 0


if __name__ == "__main__":
    sys.exit(main())
