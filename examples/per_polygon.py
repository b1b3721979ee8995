"""A script in the old style, with only its import changed: python examples/per_polygon.py [MODEL]"""

import sys
from pathlib import Path

from exl_antislop.compat import generate_response_stream, load_model, per_polygon_translate

config, tokenizer, cache, generator = load_model(
    sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"
)
settings = None  # or an ExLlamaV2Sampler.Settings


def generate(prompt: str, stop_sequences: list[str]) -> str:
    return "".join(generate_response_stream(prompt, tokenizer, generator, settings, 40, stop_sequences))


print(per_polygon_translate(generate, Path(__file__).with_name("page.txt").read_text(encoding="utf-8")))
