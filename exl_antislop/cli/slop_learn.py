"""`slop learn`: has a model write, bans what it overuses, and has it write again, so that its dodges are found too."""

import argparse
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from ..batch.run import run_batch, run_settings
from ..batch.workers import local_workers
from ..errors import AntislopError, InvalidRequest
from ..fields import Keywords
from ..files import check_writable, to_json, write_atomically
from ..slop.corpus import Document, read_documents
from ..slop.lists import list_as_json, load_slop_list
from ..slop.public_score import PublicScore
from ..slop.score import count_words, repetition, score
from ..slop.story_prompts import story_prompts
from ..text.phrase_list import MatchMode, PhraseList
from . import flags

logger = logging.getLogger("exl_antislop")

SAMPLING: Keywords = {"max_tokens": 500, "min_p": 0.1, "split_reasoning": True}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this action's flags."""
    add = parser.add_argument
    positive = flags.bounded(int, 1)
    add("-o", "--output", type=Path, required=True, metavar="FOLDER", help="for the list, the page and the stories")
    add("--rounds", type=positive, default=3, metavar="N", help="default: 3")
    add("--stories", type=flags.bounded(int, 3), default=100, metavar="N", help="in each round (default: 100)")
    add("--test-stories", type=positive, default=20, metavar="N", help="to write before and after (default: 20)")
    add("--prompts", type=Path, metavar="FILE", help="batch input to take the prompts from (default: story prompts)")
    add("--human", action="append", type=Path, metavar="FILE", help="compare with this text, not wordfreq; repeatable")
    add("--language", default="en", help="for word frequencies and stop words (default: en)")
    add("--judge", default="builtin", metavar="FILE", help="another list, to measure the result by (default: builtin)")
    add("--public", type=Path, metavar="FOLDER", help="also give the Slop Score, from a copy of sam-paech/slop-score")
    flags.add_encoding_flag(parser)
    flags.add_generation_flags(parser)
    flags.add_model_flags(parser)


def run(args: argparse.Namespace) -> None:
    """Every story is saved as batch output, so the same command goes on where it was stopped."""
    from ..slop.build import HumanText, check_language  # wordfreq is slow to import
    from ..slop.learning import Learner
    from ..slop.report import report_page

    settings = SAMPLING | flags.generation_settings(args)
    weights = settings.pop("slop_phrases", {})  # a list from --slop is the one to improve on
    match: MatchMode = settings.pop("match", "forms" if args.language == "en" else "word")
    check_language(args.language, in_forms=match == "forms")
    check_writable(args.output / "list.json", [Path(args.slop or "")])
    human = [document for path in args.human or () for document in read_documents(path, encoding=args.encoding)]
    judge, public = load_slop_list(args.judge, encoding=args.encoding), args.public and PublicScore(args.public)
    if not human:
        logger.info("Without --human, plain story words such as 'smile' count as overused. A few novels fix that")
    test_prompts, prompts = _prompts(args)
    write = partial(write_stories, args.output, flags.model_arguments(args), settings)
    learner = Learner(weights, match, HumanText(human) if human else None, args.language)

    for number in range(args.rounds):
        own = [prompts[index % len(prompts)] for index in range(number * args.stories, (number + 1) * args.stories)]
        learner.learn(write(f"round-{number + 1}", own, learner.phrases, seed=(number + 1) * args.stories))
        logger.info("Round %d of %d: the list has %d phrases", number + 1, args.rounds, len(learner.phrases))
        write_atomically(args.output / "list.json", list_as_json(learner.final_phrases.items()))

    phrases = learner.final_phrases
    before, after = write("before", test_prompts, None, seed=0), write("after", test_prompts, phrases, seed=0)
    measured = [_figures([story.text for story in stories], phrases, judge, public) for stories in (before, after)]
    figures = {name: (measured[0][name], measured[1][name]) for name in measured[0]}
    write_atomically(args.output / "report.html", report_page(before, after, phrases, figures))
    for name, (without, with_list) in figures.items():
        print(f"{name}: {without:.1f} before, {with_list:.1f} after")
    print(f"The stories are in {args.output / 'report.html'}")
    print(f"Use the list with: --slop {args.output / 'list.json'} --match {match}")


def _prompts(args: argparse.Namespace) -> tuple[list[str], list[str]]:
    """Those that are kept for the test, and those to learn from."""
    prompts = story_prompts()
    if args.prompts:
        documents = read_documents(args.prompts, encoding=args.encoding, needs_text=False)
        prompts = list(dict.fromkeys(filter(None, (document.prompt or document.text for document in documents))))
    if len(prompts) <= args.test_stories:
        raise InvalidRequest(f"--test-stories takes {args.test_stories} of the {len(prompts)} prompts, and leaves none")
    return prompts[: args.test_stories], prompts[args.test_stories :]


def write_stories(
    folder: Path,
    load_options: Keywords,
    settings: Keywords,
    name: str,
    prompts: Sequence[str],
    phrases: PhraseList | None,
    seed: int,
) -> list[Document]:
    """A story for each prompt. The model is loaded only if some are not in the folder yet."""
    source, target = folder / "prompts" / f"{name}.jsonl", folder / f"{name}.jsonl"
    write_atomically(source, "".join(to_json({"prompt": prompt}) + "\n" for prompt in prompts))
    defaults = dict(settings)
    if phrases:
        defaults |= {"slop_phrases": phrases, "match": phrases.match}
    seed += defaults.pop("seed", 0)
    record = run_settings({**defaults, "seed": seed, "chat": True}, load_options)
    workers = partial(local_workers, load_options, defaults)
    run_batch(source, target, workers, seed=seed, chat=True, encoding=None, settings=record, mix_settings=False)
    stories = [story for story in read_documents(target) if story.text.strip()]
    if 2 * len(stories) < len(prompts):
        advice = "If the model only thinks, add --set reasoning_effort=none"
        raise AntislopError(f"most rows of {target} are errors or have no text. {advice}")
    return stories


def _figures(
    texts: Sequence[str], phrases: PhraseList, judge: Mapping[str, float], public: PublicScore | None
) -> dict[str, float]:
    figures = {"Slop index by the judge's list": score(texts, judge).slop_index}
    if public:
        figures["Public Slop Score"] = public.score(public.rates(texts))
    return figures | {
        "Slop index by the banned list itself": score(texts, phrases).slop_index,
        "Words in a story": sum(map(count_words, texts)) / len(texts),
        "Percent of a story's trigrams that are repeats": 100 * sum(map(repetition, texts)) / len(texts),
    }
