"""The `exl-antislop` command. Nothing here imports torch until a model is needed."""

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import AntislopError
from . import batch, doctor, generate, quantize, serve, slop, translate


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    args = _parser().parse_args(arguments)
    _set_up_output(timestamps=args.run is serve.run)
    try:
        return int(args.run(args) or 0)
    except AntislopError as error:
        print(f"exl-antislop: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT  # as a shell reports it
    except BrokenPipeError:  # the reader has what it wanted; keep Python from failing on its own last flush
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _parser() -> argparse.ArgumentParser:
    """A command is a module with `add_arguments` and `run`. Its docstring is its help."""
    parser = argparse.ArgumentParser(
        prog="exl-antislop", description="Stream text from a local model, with stops that never leak and no slop."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (serve, generate, translate, slop, batch, quantize, doctor):
        name = module.__name__.rpartition(".")[2]
        # An abbreviated flag would break on the day that a second flag starts the same way.
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)  # looked up each time, since a progress bar replaces it


def _set_up_output(timestamps: bool) -> None:
    if hasattr(sys.stdout, "reconfigure"):  # a pipe on Windows would otherwise get a legacy code page
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    handler = _StandardError()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s" if timestamps else "%(message)s"))
    logger = logging.getLogger("exl_antislop")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.DEBUG if os.environ.get("EXL_ANTISLOP_DEBUG") else logging.INFO)
    logging.getLogger("websockets").setLevel(logging.CRITICAL)  # it logs a traceback for every port scan
