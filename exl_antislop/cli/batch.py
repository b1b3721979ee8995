"""Run a file of prompts. Run it again to resume."""

import argparse
import logging
from functools import partial
from pathlib import Path

from ..batch.ray_cluster import Placement, ray_workers
from ..batch.run import run_batch
from ..batch.workers import local_workers
from ..errors import InvalidRequest
from . import flags

logger = logging.getLogger("exl_antislop")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    add = parser.add_argument
    add(
        "input",
        type=Path,
        metavar="IN.jsonl",
        help='on each line, {"prompt": ...} or {"messages": ...}, and any settings',
    )
    add("-o", "--output", type=Path, required=True, metavar="OUT.jsonl")
    add("--ray", metavar="ADDRESS", help='run on this Ray cluster, such as "auto" or HOST:6379')
    add("--workers", type=flags.bounded(int, 1), metavar="N", help="engines on Ray (default: one a GPU, or one a node)")
    add("--worker-gpus", type=flags.bounded(float, 0), metavar="X", help="GPUs for each (default: 1 if there are any)")
    flags.add_encoding_flag(parser)
    flags.add_generation_flags(parser)
    flags.add_model_flags(parser)


def run(args: argparse.Namespace) -> None:
    """Run the rows that are not in the output yet."""
    if not args.ray and (args.workers or args.worker_gpus is not None):
        raise InvalidRequest("--workers and --worker-gpus apply only with --ray")
    defaults = flags.generation_settings(args)
    load_options = flags.model_arguments(args)
    if "logprobs" in defaults or "prompt_logprobs" in defaults:
        raise InvalidRequest("batch output has no place for logprobs")
    seed = defaults.pop("seed", 0)
    if args.ray:
        if args.model and Path(args.model).exists():  # a worker starts in another folder
            load_options["model"] = str(Path(args.model).resolve())
        workers = partial(ray_workers, args.ray, Placement(args.workers, args.worker_gpus), load_options, defaults)
    else:
        workers = partial(local_workers, load_options, defaults)
    journal = run_batch(args.input, args.output, workers, seed=seed, chat=args.chat, encoding=args.encoding)
    logger.info("%s has %d rows, of which %d are errors", args.output, len(journal.done), journal.failed)
