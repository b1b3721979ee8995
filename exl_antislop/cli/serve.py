"""Serve the websocket, the OpenAI-compatible API and the page."""

import argparse
import os

from ..engine.engine import Engine
from ..errors import InvalidRequest
from ..text.phrase_list import phrase_list
from . import flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    port = flags.bounded(int, 0, 65535)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--ws-port", type=port, default=8080, metavar="N", help="for websockets; 0 takes a free one (default: 8080)")
    add("--port", type=port, default=8000, metavar="N", help="for HTTP and the page (default: 8000)")
    add("--api-key", metavar="KEY", help=f"require this key (default: ${flags.KEY_VARIABLE})")
    add("--allow-no-key", action="store_true", help="listen beyond loopback without a key")
    add("--allow-origin", action="append", default=[], metavar="URL", help="let this site's pages in; repeatable")
    add("--allow-host", action="append", default=[], metavar="NAME", help="answer to this host name; repeatable")
    add(
        "--max-queue",
        type=flags.bounded(int, 0),
        default=256,
        metavar="N",
        help="requests that may wait (default: 256)",
    )
    add("--grace", type=flags.bounded(float, 0), default=30, metavar="SECONDS", help="after SIGTERM (default: 30)")
    add("--log-prompts", action="store_true", help="write prompts to the log")
    flags.add_encoding_flag(parser)
    flags.add_ban_flags(parser)
    flags.add_model_flags(parser)


def run(args: argparse.Namespace) -> None:
    """Serve until stopped."""
    from exl_antislop_server.config import Config
    from exl_antislop_server.run import run as serve

    key = os.environ.get(flags.KEY_VARIABLE) or None if args.api_key is None else args.api_key
    if key is not None and not (key and key.isascii() and key.isprintable() and key == key.strip()):
        raise InvalidRequest("the API key must be printable ASCII, not empty, and without spaces at its ends")
    defaults, arguments = flags.ban_settings(args), flags.model_arguments(args)
    if "slop_phrases" in defaults:  # compiled now, so that the first request does not wait for it
        phrase_list(defaults["slop_phrases"]).matchers(args.match or "word")
    config = Config(
        host=args.host,
        ws_port=args.ws_port,
        port=args.port,
        api_key=key,
        allow_no_key=args.allow_no_key,
        allowed_origins=tuple(args.allow_origin),
        allowed_hosts=tuple(args.allow_host),
        max_queue=args.max_queue,
        grace_seconds=args.grace,
        log_prompts=args.log_prompts,
        defaults=defaults,
    )
    serve(config, lambda: Engine.load(**arguments))
