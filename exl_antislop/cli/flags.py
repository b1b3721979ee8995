"""The flags that several commands share."""

import argparse
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar, get_args

from ..client import Client
from ..engine.engine import Engine
from ..errors import InvalidRequest, shown
from ..fields import MAX_WHOLE, Keywords
from ..files import codec_name, naming_the_file, read_text
from ..generation.request.settings import Exemption, parse_settings
from ..slop.lists import load_slop_list
from ..slop.regex_lists import load_regex_list
from ..slop.stems import stems_in
from ..text.patterns import with_flags
from ..text.phrase_list import MatchMode
from .load_options import add_load_option_flags, dashed, given_load_options

logger = logging.getLogger("exl_antislop")

KEY_VARIABLE = "EXL_ANTISLOP_API_KEY"

Numeric = TypeVar("Numeric", int, float)

_SAMPLING_FLAGS = {
    "max_tokens": int,
    "temperature": float,
    "top_k": int,
    "top_p": float,
    "min_p": float,
    "repetition_penalty": float,
    "seed": int,
}


def bounded(kind: type[Numeric], low: float, high: float = MAX_WHOLE) -> Callable[[str], Numeric]:
    """An argparse type for a number within a range."""

    def number(text: str) -> Numeric:
        value = kind(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"must be between {low} and {high}, got {text}")
        return value

    return number


def add_encoding_flag(parser: argparse.ArgumentParser) -> None:
    """The flag of every command that reads text."""

    def encoding(name: str) -> str:
        try:
            codec_name(name)
        except InvalidRequest as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        return name

    meaning = "of any input that is not UTF-8, UTF-16 or UTF-32, such as cp932, gbk or cp1252"
    parser.add_argument("--encoding", type=encoding, metavar="NAME", help=meaning)


def add_model_flags(parser: argparse.ArgumentParser, remote: bool = False) -> None:
    """Flags for loading a model, and with `remote` for using a server's instead."""
    group = parser.add_argument_group("model")
    add_load_option_flags(group.add_argument)
    group.add_argument("--gpu", type=int, metavar="N", help="the same as --device cuda:N")
    if remote:
        group.add_argument("--server", metavar="ws://HOST:PORT", help="use a running server instead of loading a model")
        group.add_argument("--api-key", help=f"that server's key (default: ${KEY_VARIABLE})")


def model_arguments(args: argparse.Namespace) -> Keywords:
    """The keywords for `Engine.load`."""
    arguments = given_load_options(args)
    if args.gpu is not None:
        if args.device:
            raise InvalidRequest("give --gpu or --device, not both")
        arguments["device"] = f"cuda:{args.gpu}"
    if args.chat_template:
        with naming_the_file(args.chat_template):
            arguments["chat_template"] = read_text(args.chat_template, args.encoding)
    return arguments


@contextmanager
def engine_or_client(args: argparse.Namespace) -> Iterator[Engine | Client]:
    """The server that `--server` names, or else a model loaded here."""
    arguments = model_arguments(args)
    if args.server:
        if arguments:
            first_flag = dashed(next(iter(arguments)))
            raise InvalidRequest(f"{first_flag} does not apply with --server, which has its own model")
        with Client(args.server, api_key=args.api_key or os.environ.get(KEY_VARIABLE)) as client:
            yield client
    else:
        if args.api_key:
            raise InvalidRequest("--api-key applies only with --server")
        with Engine.load(**arguments) as engine:
            yield engine


def add_ban_flags(parser: argparse.ArgumentParser) -> None:
    """Flags for slop lists and regexes."""
    group = parser.add_argument_group("bans")
    group.add_argument("--slop", "--slop_adjustments_file", metavar="FILE", help='a slop list, or "builtin"')
    group.add_argument("--adjustment-strength", type=float, metavar="X", help="how hard weights bite (default: 20)")
    group.add_argument("--match", choices=get_args(MatchMode), help="default: word; forms for builtin")
    group.add_argument("--allow", action="append", metavar="TEXT", help="a phrase that the list exempts; repeatable")
    group.add_argument(
        "--slop-exempt",
        metavar="KINDS",
        help=f'what the list exempts, with commas between, or "none" (default: {",".join(get_args(Exemption))})',
    )
    group.add_argument("--ban", action="append", metavar="TEXT", help="a string that must never appear; repeatable")
    group.add_argument("--regex", action="append", metavar="PATTERN", help="a regex that must never match; repeatable")
    group.add_argument("--regex-file", metavar="FILE", help='a list of such regexes, or "builtin" for "not X, but Y"')
    group.add_argument("--regex-flags", metavar="FLAGS", help="flags that the regexes assume, such as ims")


def ban_settings(args: argparse.Namespace) -> Keywords:
    """The settings that the ban flags give, checked before any model is loaded."""
    regex_flags = args.regex_flags or ""
    regexes = [with_flags(source, regex_flags) for source in args.regex or ()]
    if args.regex_file:
        regexes += load_regex_list(args.regex_file, encoding=args.encoding, flags=regex_flags)
    if args.regex_flags and not regexes:
        raise InvalidRequest("--regex-flags applies only with --regex or --regex-file")
    settings = {
        "slop_phrases": None if args.slop is None else _slop_list(args),
        "adjustment_strength": args.adjustment_strength,
        "match": args.match,
        "allowed_phrases": args.allow,
        "slop_exempt": _exemptions(args),
        "banned_strings": args.ban,
        "regex_bans": regexes or None,
    }
    return _checked(settings)


def _slop_list(args: argparse.Namespace) -> Mapping[str, float]:
    phrases = load_slop_list(args.slop, encoding=args.encoding)
    if args.match is None and args.slop != "builtin" and (stems := stems_in(phrases)):
        advice = "They match only as whole words, unless you give --match prefix"
        logger.warning("%s seems to hold stems, such as %s. %s", args.slop, shown(stems[0]), advice)
    return phrases


def _exemptions(args: argparse.Namespace) -> list[str] | None:
    """A list that a flag gives is a house style, so it exempts all that is the user's own."""
    if args.slop_exempt is None:
        return None if args.slop is None else list(get_args(Exemption))
    if args.slop_exempt == "none":
        return []
    return [kind.strip() for kind in args.slop_exempt.split(",")]


def add_generation_flags(parser: argparse.ArgumentParser) -> None:
    """Flags for sampling, stops and bans."""
    group = parser.add_argument_group("generation")
    group.add_argument(
        "--chat", action="store_true", help="send a prompt as a user's message, through the chat template"
    )
    for name, kind in _SAMPLING_FLAGS.items():
        group.add_argument(dashed(name), type=kind, metavar="N" if kind is int else "X")
    group.add_argument("--stop", action="append", metavar="TEXT", help="end before this text; repeatable")
    group.add_argument(
        "--set", action="append", metavar="NAME=JSON", help="any other setting, such as xtc_probability=0.5"
    )
    add_ban_flags(parser)


def generation_settings(args: argparse.Namespace) -> Keywords:
    """The settings that the generation flags give, checked before any model is loaded."""
    settings = {name: getattr(args, name) for name in _SAMPLING_FLAGS}
    settings["stop"] = args.stop
    settings.update(ban_settings(args))
    if args.slop == "builtin":  # a server is sent only its phrases
        settings.setdefault("match", settings["slop_phrases"].match)
    for assignment in args.set or ():
        name, _, text = assignment.partition("=")
        settings[name] = _json_or_text(text)
    return _checked(settings)


def _json_or_text(text: str) -> object:
    """A string needs no quotes, as in `--set match=substring`."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _checked(settings: Keywords) -> Keywords:
    """The settings that were given, or InvalidRequest."""
    parse_settings({"prompt": "", **settings})
    return {name: value for name, value in settings.items() if value is not None}
