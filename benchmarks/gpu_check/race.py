"""Our generation loop against ExLlamaV2's own, on one loaded model."""

import sys
from pathlib import Path
from typing import cast

import torch

from exl_antislop import Engine, load_slop_list
from exl_antislop.backends.exllamav2.cuda import import_exllamav2
from exl_antislop.backends.exllamav2.streaming import StreamingBackend
from exl_antislop.backends.registry import load_backend
from exl_antislop.models.options import LoadOptions

from ..common import PROMPTS, SAMPLING, TOKENS, Row, interleaved, ratio_row, timed


def race(model: Path) -> Row:
    """Tokens a second with the starter list as `banned_strings`. The folder needs a tokenizer.json."""
    exllamav2, banned = import_exllamav2(), list(load_slop_list("builtin"))
    classes = sys.modules["exllamav2.generator"]
    backend = cast(StreamingBackend, load_backend(model, "exllamav2", LoadOptions(max_seq_len=1024, progress=False)))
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
