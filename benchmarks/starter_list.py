"""Makes the starter list: `slop learn`'s rounds, in which two models take turns.

    python -m benchmarks.starter_list NOVELS WORK [--threads N]

NOVELS is a folder of public-domain fiction as text. The stories are kept in WORK, so a stopped run goes on.
"""

import argparse
from itertools import islice
from pathlib import Path

from exl_antislop.cli.slop_learn import SAMPLING, write_stories
from exl_antislop.files import write_atomically
from exl_antislop.models.resolve import quantised_copy
from exl_antislop.slop.build import HumanText
from exl_antislop.slop.corpus import read_documents
from exl_antislop.slop.learning import Learner
from exl_antislop.slop.lists import BUILTIN
from exl_antislop.slop.story_prompts import story_prompts

from .writing import MODELS

_HEADING = """\
# The starter list: what SmolLM2-1.7B and SmolLM3-3B overuse in stories, beside public-domain fiction, worst first.
# `python -m benchmarks.starter_list` writes it. A phrase matches in all its forms, and a name only as it is.
"""
_STORIES = 100
_TEST_PROMPTS = 20  # `slop learn` keeps the first for its test
# Each round's model and settings. Shorter stories show more names and openings for the time that they take.
# A fifth round adds mostly plain words: more rewinds, and no better a score.
_SMALL, _LARGE = MODELS
_SHORT = {"max_tokens": 300}
_LONG = {"max_tokens": 500}
_ROUNDS = ((_SMALL, _LONG), (_LARGE, _SHORT), (_SMALL, _SHORT), (_LARGE, _SHORT))


def main() -> None:
    """The list is written over the package's own."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("novels", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    human = HumanText(read_documents(args.novels))
    learner = Learner({}, "forms", human, "en")
    prompts = iter(story_prompts()[_TEST_PROMPTS:])
    for number, (model, settings) in enumerate(_ROUNDS, 1):
        options = {"model": str(quantised_copy(model, 6, True)), "slots": 25, "max_seq_len": 640}
        stories = write_stories(
            args.work,
            options | {"threads": args.threads},
            SAMPLING | {"reasoning_effort": "none"} | settings,
            f"round-{number}",
            list(islice(prompts, _STORIES)),
            learner.phrases,
            seed=number * _STORIES,
        )
        learner.learn(stories)
        lines = (f"{phrase}, {weight}\n" for phrase, weight in learner.final_phrases.items())
        write_atomically(BUILTIN, _HEADING + "".join(lines))
        print(f"Round {number}: {len(learner.phrases)} phrases", flush=True)


if __name__ == "__main__":
    main()
