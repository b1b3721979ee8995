"""Run a file of prompts. Run it again to resume."""

import argparse
import logging
import os
from functools import partial
from pathlib import Path

from ..batch.ray_cluster import Placement, ray_workers
from ..batch.run import run_batch, run_settings
from ..batch.workers import local_workers
from ..errors import InvalidRequest
from ..fields import Keywords
from ..files import check_writable
from ..slop.ftpo import export_preferences
from . import flags

logger = logging.getLogger("exl_antislop")

_PATHS_OR_IDS = ("model", "draft_model", "lora")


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
    add("--ftpo", type=Path, metavar="FILE", help="also write each rewind as an example for auto-antislop's trainer")
    add("--mix-settings", action="store_true", help="resume although the settings or the model have changed")
    add("--ray", metavar="ADDRESS", help='run on this Ray cluster: HOST:6379, "auto", or "local" for a new one')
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
    if args.ftpo:
        if args.ftpo.resolve() == args.output.resolve():
            raise InvalidRequest("--ftpo and --output must be two files")
        check_writable(args.ftpo, [args.input, args.output])
        defaults["record_rewinds"] = True
    seed = defaults.pop("seed", 0)
    load_options |= _absolute_paths(load_options)
    settings = run_settings({**defaults, "seed": seed, "chat": args.chat}, load_options)
    if args.ray:
        workers = partial(ray_workers, args.ray, Placement(args.workers, args.worker_gpus), load_options, defaults)
    else:
        workers = partial(local_workers, load_options, defaults)
    journal = run_batch(
        args.input,
        args.output,
        workers,
        seed=seed,
        chat=args.chat,
        encoding=args.encoding,
        settings=settings,
        mix_settings=args.mix_settings,
    )
    logger.info("%s has %d rows, of which %d are errors", args.output, len(journal.done), journal.failed)
    if args.ftpo:
        logger.info("%s has %d examples", args.ftpo, export_preferences(args.output, args.ftpo))


def _absolute_paths(options: Keywords) -> Keywords:
    """A Ray worker starts in another folder, and so may a rerun. A model or an adapter that is no path is a hub id."""
    paths = {name: Path(options[name]).expanduser() for name in (*_PATHS_OR_IDS, "cache_dir") if options.get(name)}
    return {name: os.path.abspath(path) for name, path in paths.items() if name not in _PATHS_OR_IDS or path.exists()}
