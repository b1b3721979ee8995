"""Serve the websocket, the OpenAI-compatible API and the page."""

import argparse
from functools import partial
from pathlib import Path

from exl_antislop_server.ban_lists import BanList, BanLists
from exl_antislop_server.config.options import Config
from exl_antislop_server.config.sources import read_sources
from exl_antislop_server.models.catalog import ModelSpec
from exl_antislop_server.models.host import ModelHost
from exl_antislop_server.service import Service

from ...fields import Keywords
from ...text.phrase_list import phrase_list
from .. import flags
from ..load_options import dashed, value_keywords
from .models import served_models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags. None has a default, so that the other sources can tell which were given."""
    add = parser.add_argument
    add(
        "--config", metavar="FILE", help="a YAML file of these options. Flags, and then $EXL_ANTISLOP_NAME, override it"
    )
    for name, field in Config.model_fields.items():
        if field.description:
            add(dashed(name), help=field.description, **value_keywords(field))
    add("--list", dest="lists", action="append", metavar="NAME=FILE", help="a slop list that requests may ask for")
    flags.add_encoding_flag(parser)
    flags.add_ban_flags(parser)
    flags.add_model_flags(parser)


def run(args: argparse.Namespace) -> None:
    """Serve until stopped."""
    from exl_antislop_server.run import run as serve  # the web framework takes a while to import

    service, first_model = build_service(args)
    serve(service, first_model)


def build_service(args: argparse.Namespace) -> tuple[Service, ModelSpec | None]:
    """Read and check every option. Returns the service with no model loaded, and the model to start with."""
    given = {name: value for name, value in vars(args).items() if value is not None and name not in ("run", "config")}
    sources = read_sources(given, args.config)
    options = sources.merged
    config = Config(**{name: value for name, value in options.items() if name in Config.model_fields})
    models = served_models(sources)
    return Service(config, ModelHost(), models.catalog, _ban_lists(vars(args) | options)), models.first


def _ban_lists(options: Keywords) -> BanLists:
    """A named list stands in for `--slop`, and keeps the other ban flags."""
    files = {"builtin": "builtin", **(options["lists"] or {})}
    return BanLists(_ban_list(options), {name: _ban_list(options | {"slop": file}) for name, file in files.items()})


def _ban_list(options: Keywords) -> BanList:
    files = [Path(options[name]) for name in ("slop", "regex_file") if options[name] not in (None, "builtin")]
    return BanList(partial(_compiled_bans, argparse.Namespace(**options)), files)


def _compiled_bans(args: argparse.Namespace) -> Keywords:
    """Compiled now, so that no request waits for it."""
    settings = flags.ban_settings(args)
    if "slop_phrases" in settings:
        phrases = phrase_list(settings["slop_phrases"])
        phrases.matchers(settings.get("match", phrases.match))
    return settings
