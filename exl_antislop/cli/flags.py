"""The flags that several commands share."""

import argparse
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..client import Client
from ..engine.engine import Engine
from ..errors import InvalidRequest
from ..files import naming_the_file, read_text
from ..generation.settings import parse_settings
from ..models.options import BACKENDS, CACHE_MODES, DEFAULT_MODEL, DTYPES
from ..slop.lists import load_regex_list, load_slop_list

KEY_VARIABLE = "EXL_ANTISLOP_API_KEY"

_SWITCH: dict[str, Any] = {"action": "store_const", "const": True}
_MODEL_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "model": (f"a folder, a GGUF file or a Hugging Face id (default: {DEFAULT_MODEL})", {}),
    "revision": ("a hub id's branch; EXL2 repositories keep each bitrate on one", {}),
    "backend": ("chosen from the model and the machine unless given", {"choices": BACKENDS}),
    "max_seq_len": ("tokens of context (default: 4096, or the model's own if less)", {"type": int, "metavar": "N"}),
    "slots": ("requests that run at once (default: 1)", {"type": int, "metavar": "N"}),
    "chunk_size": ("prompt tokens a pass; lower it to save memory", {"type": int, "metavar": "N"}),
    "prefix_cache": ("memory for idle conversations (default: 1024, or 0 on a GPU)", {"type": int, "metavar": "MIB"}),
    "draft": (
        "guess up to N tokens a pass from the prompt; 8 suits copying (default: 0)",
        {"type": int, "metavar": "N"},
    ),
    "chat_template": ("a Jinja file to use instead of the model's template", {"metavar": "FILE"}),
    "cache_mode": ("exllamav2: the cache's precision (default: fp16)", {"choices": CACHE_MODES}),
    "gpu_split": ("exllamav2: GiB of weights for each card (default: auto)", {"metavar": "6,8"}),
    "reserve_vram": ("exllamav2: what autosplit leaves free on each card", {"type": int, "metavar": "MIB"}),
    "device": ("transformers: cpu, cuda:N, mps or auto", {}),
    "dtype": ("transformers: float32 on a CPU, and the model's own on a GPU, unless given", {"choices": DTYPES}),
    "load_in_4bit": ("transformers: quantise with bitsandbytes", _SWITCH),
    "load_in_8bit": ("transformers: quantise with bitsandbytes", _SWITCH),
    "gpu_layers": ("llama_cpp: layers on the GPU (default: all)", {"type": int, "metavar": "N"}),
    "threads": ("transformers, llama_cpp: CPU threads", {"type": int, "metavar": "N"}),
}
_SAMPLING_FLAGS = {
    "max_tokens": int,
    "temperature": float,
    "top_k": int,
    "top_p": float,
    "min_p": float,
    "repetition_penalty": float,
    "seed": int,
}


def bounded(kind: type, low: float, high: float = 2**31) -> Callable[[str], Any]:
    """An argparse type for a number within a range."""

    def number(text: str) -> Any:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"must be between {low} and {high}, got {text}")
        return value

    return number


def _dashed(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_model_flags(parser: argparse.ArgumentParser, remote: bool = False) -> None:
    """Flags for loading a model, and with `remote` for using a server's instead."""
    group = parser.add_argument_group("model")
    for name, (meaning, extra) in _MODEL_FLAGS.items():
        aliases = [f"--{name}"] if name.startswith("load_in") else []  # as antislop-sampler spells them
        group.add_argument(_dashed(name), *aliases, help=meaning, **extra)
    group.add_argument("--gpu", type=int, metavar="N", help="transformers: the same as --device cuda:N")
    if remote:
        group.add_argument("--server", metavar="ws://HOST:PORT", help="use a running server instead of loading a model")
        group.add_argument("--api-key", help=f"that server's key (default: ${KEY_VARIABLE})")


def model_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `Engine.load`."""
    arguments = {name: getattr(args, name) for name in _MODEL_FLAGS if getattr(args, name) is not None}
    if args.gpu is not None:
        if args.device:
            raise InvalidRequest("give --gpu or --device, not both")
        arguments["device"] = f"cuda:{args.gpu}"
    if args.chat_template:
        with naming_the_file(args.chat_template):
            arguments["chat_template"] = read_text(args.chat_template)
    return arguments


@contextmanager
def engine_or_client(args: argparse.Namespace) -> Iterator[Engine | Client]:
    """The server that `--server` names, or else a model loaded here."""
    arguments = model_arguments(args)
    if args.server and arguments:
        raise InvalidRequest(f"{_dashed(next(iter(arguments)))} does not apply with --server, which has its own model")
    if args.api_key and not args.server:
        raise InvalidRequest("--api-key applies only with --server")
    key = args.api_key or os.environ.get(KEY_VARIABLE)
    with Client(args.server, api_key=key) if args.server else Engine.load(**arguments) as source:
        yield source


def add_ban_flags(parser: argparse.ArgumentParser) -> None:
    """Flags for slop lists and regexes."""
    group = parser.add_argument_group("bans")
    group.add_argument("--slop", "--slop_adjustments_file", metavar="FILE", help='a slop list, or "builtin"')
    group.add_argument("--adjustment-strength", type=float, metavar="X", help="how hard weights bite (default: 20)")
    group.add_argument("--match", choices=("word", "substring"), help="how the list matches (default: word)")
    group.add_argument("--ban", action="append", metavar="TEXT", help="a string that must never appear; repeatable")
    group.add_argument("--regex", action="append", metavar="PATTERN", help="a regex that must never match; repeatable")
    group.add_argument("--regex-file", metavar="FILE", help="a list of such regexes")


def ban_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that the ban flags give, checked before any model is loaded."""
    settings = {
        "slop_phrases": None if args.slop is None else load_slop_list(args.slop),
        "adjustment_strength": args.adjustment_strength,
        "match": args.match,
        "banned_strings": args.ban,
        "regex_bans": [*(args.regex or ()), *(load_regex_list(args.regex_file) if args.regex_file else ())] or None,
    }
    return _checked(settings)


def add_generation_flags(parser: argparse.ArgumentParser) -> None:
    """Flags for sampling, stops and bans."""
    group = parser.add_argument_group("generation")
    group.add_argument(
        "--chat", action="store_true", help="send a prompt as a user's message, through the chat template"
    )
    for name, kind in _SAMPLING_FLAGS.items():
        group.add_argument(_dashed(name), type=kind, metavar="N" if kind is int else "X")
    group.add_argument("--stop", action="append", metavar="TEXT", help="end before this text; repeatable")
    group.add_argument(
        "--set", action="append", metavar="NAME=JSON", help="any other setting, such as xtc_probability=0.5"
    )
    add_ban_flags(parser)


def generation_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that the generation flags give, checked before any model is loaded."""
    settings = {name: getattr(args, name) for name in (*_SAMPLING_FLAGS, "stop")} | ban_settings(args)
    for name, _, text in (item.partition("=") for item in args.set or ()):
        try:
            settings[name] = json.loads(text)
        except ValueError:
            settings[name] = text
    return _checked(settings)


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    parse_settings({"prompt": "", **settings})
    return {name: value for name, value in settings.items() if value is not None}
