"""Checks the ExLlamaV2 backend on a real card, with no download: python -m benchmarks.gpu_check [MODEL_FOLDER]

It makes a small model, quantises it to EXL2, runs the contract suite in each cache mode, and races
ExLlamaV2's own generator. With a folder, it checks that model instead. With no card, it runs what
emulated kernels can.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from exl_antislop import AntislopError, Engine, load_slop_list
from exl_antislop.backends.exllamav2.cuda import import_exllamav2
from exl_antislop.backends.registry import load_backend
from exl_antislop.cli import main as exl_antislop
from exl_antislop.models.options import LoadOptions

from ..common import PROMPTS, SAMPLING, TOKENS, Row, interleaved, ratio_row, timed
from ..models import english_text, make_small_model

_ROWS, _LENGTH = 8, 256


def main() -> int:
    """Run every part that this machine can, and say which it could not."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", type=Path, help="your own EXL2, GPTQ or FP16 folder")
    model, has_card = parser.parse_args().model, torch.cuda.is_available()
    exl_antislop(["doctor"])
    if has_card:
        import_exllamav2()
    elif model:
        parser.error("checking a model of your own needs a card")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        suites = (
            []
            if model
            else [["tests/sampling/test_samplers.py"], ["tests/backends/test_contract.py", "-k", "not llama_cpp"]]
        )
        if not model:
            sizes: dict[str, Any] = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64}
            plain = make_small_model(scratch / "plain", **sizes)
            command = quantise_command(plain, scratch)
            if has_card:
                subprocess.run(command, check=True)
                model = scratch / "exl2"
        if model:
            suites.append(["tests/backends/test_contract.py", "-k", "exllamav2", f"--gpu-model={model.resolve()}"])
        failed = [
            subprocess.run([sys.executable, "-m", "pytest", "-q", *suite], cwd=Path(__file__).parents[2]).returncode
            for suite in suites
        ]
        if model:
            print(" | ".join(race(model)))
        else:
            print("NOT RUN, for want of a card: quantising to EXL2, the CUDA kernels, and the race")
    return int(any(failed))


def quantise_command(plain: Path, scratch: Path) -> list[str]:
    """Write calibration text and a work folder, and return the command that fills `scratch`/exl2."""
    import pandas

    text = english_text()
    pandas.DataFrame({"text": [text[start : start + 2_000] for start in range(0, 60_000, 2_000)]}).to_parquet(
        scratch / "text.parquet"
    )
    (scratch / "work").mkdir()
    options = {"-i": plain, "-o": scratch / "work", "-cf": scratch / "exl2", "-c": scratch / "text.parquet", "-b": 6}
    options |= {"-r": _ROWS, "-mr": _ROWS, "-l": _LENGTH, "-ml": _LENGTH}
    return [
        sys.executable,
        "-m",
        "exllamav2.conversion.convert_exl2",
        *(str(part) for pair in options.items() for part in pair),
    ]


def race(model: Path) -> Row:
    """Tokens a second with the starter list as `banned_strings`, on one loaded model."""
    exllamav2, banned = import_exllamav2(), list(load_slop_list("builtin"))
    classes = sys.modules["exllamav2.generator"]
    backend: Any = load_backend(model, "exllamav2", LoadOptions(max_seq_len=1024, progress=False))
    with Engine(lambda: backend) as engine:
        tokenizer = exllamav2.ExLlamaV2Tokenizer(backend.model.config)
        generator = classes.ExLlamaV2StreamingGenerator(backend.model, backend.cache, tokenizer)
        generator.set_stop_conditions([])
        settings = classes.ExLlamaV2Sampler.Settings(
            temperature=1.0, top_k=0, top_p=0, min_p=0.1, token_repetition_penalty=1.0
        )
        settings.disallow_tokens(tokenizer, sorted(backend.tokenizer.eos_ids))

        def ours(number: int) -> None:
            engine.clear_prefix_cache()  # the two sides share the cache, and both start cold
            engine.generate(engine.tokenize(PROMPTS[number]), seed=number, banned_strings=banned, **SAMPLING)

        def theirs(number: int) -> None:
            prompt, generator.sequence_ids = torch.tensor([engine.tokenize(PROMPTS[number])]), None
            generator.begin_stream_ex(prompt, settings, banned_strings=banned)
            while generator.sequence_ids.shape[1] < prompt.shape[1] + TOKENS:
                generator.stream_ex()

        runs = interleaved(
            {"ours": lambda n: timed(lambda: ours(n))[0], "theirs": lambda n: timed(lambda: theirs(n))[0]}, len(PROMPTS)
        )
    detail = " against ".join(f"{TOKENS * len(side) / sum(side):.0f} tokens/s" for side in runs.values())
    return ratio_row(
        f"Tokens/s ÷ ExLlamaV2's generator, {len(banned)} banned strings", runs["theirs"], runs["ours"], detail
    )


if __name__ == "__main__":
    try:
        sys.exit(main())
    except AntislopError as error:
        sys.exit(str(error))
