"""Turns `serve`'s options into the models that it may load, and the one that it starts with."""

import os
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

from exl_antislop_server.config.options import ModelOptions
from exl_antislop_server.config.sources import Sources
from exl_antislop_server.models.catalog import Catalog, ModelSpec, models_in

from ...errors import InvalidRequest, shown
from ...fields import Keywords, suggestion
from .. import flags

_WHICH_MODEL = ("model", "revision")  # at the top level, these are about the first model alone


@dataclass(frozen=True)
class ServedModels:
    """`first` is None for a server that starts empty."""

    catalog: Catalog
    first: ModelSpec | None


def served_models(sources: Sources) -> ServedModels:
    """Check the models' options, without loading any."""
    options = sources.merged
    folder = _models_folder(options.get("models_dir"))
    paths = models_in(folder)
    sections: dict[str, Keywords] = options.get("models", {})
    given: str = options.get("model", "")
    first_name = _name_of(given, paths, sections) if given else None

    named: dict[str, ModelSpec] = {}
    for name, section in sections.items():
        if section.get("model"):
            named[name] = _spec(name, {}, section, sources, paths)
        elif name in paths:
            named[name] = _spec(name, {"model": paths[name]}, section, sources, paths)
        elif name != first_name:
            raise InvalidRequest(
                f"models: {shown(name)} is not in models_dir, and its section has no model{suggestion(name, paths)}"
            )
    catalog = Catalog(folder, _spec(None, {}, {}, sources, paths), named)

    if given in named or (not given and (folder or named)):
        if "revision" in options:
            raise InvalidRequest("revision needs a hub id as the model; or else put it in that model's section")
        return ServedModels(catalog, named.get(given))
    section = sections.get(first_name or "", {})
    if section.get("model"):
        raise InvalidRequest(f"{given} would be called {shown(first_name)}, but models gives that name to another")
    which = {"model": paths.get(given, options.get("model")), "revision": options.get("revision")}
    return ServedModels(catalog, _spec(first_name, which, section, sources, paths))


def _models_folder(given: str | None) -> Path | None:
    if given is None:
        return None
    folder = Path(given).expanduser().absolute()
    if not folder.is_dir():
        raise InvalidRequest(f"--models-dir {given} is not a folder")
    return folder


def _name_of(model: str, paths: dict[str, Path], sections: dict[str, Keywords]) -> str:
    """What clients call a model: its name in the folder or the file, or else its own."""
    path = Path(os.path.abspath(os.path.expanduser(model)))
    if model in paths or model in sections or not path.exists():
        return model
    return next((name for name, other in paths.items() if other.samefile(path)), path.name)


def _spec(name: str | None, which: Keywords, section: Keywords, sources: Sources, paths: dict[str, Path]) -> ModelSpec:
    """A model's options, layer over layer. `which` says where the model is, unless its section does."""
    options: Keywords = dict.fromkeys([*ModelOptions.model_fields, "encoding"]) | which
    defaults: Keywords = {}
    forced: Keywords = {}
    for layer in (_for_every_model(sources.file), section, _for_every_model(sources.overrides)):
        options |= layer
        defaults |= layer.get("defaults") or {}
        forced |= layer.get("forced") or {}
    options["draft_model"] = paths.get(options["draft_model"], options["draft_model"])
    load_options = flags.model_arguments(Namespace(**options))
    return ModelSpec(name, load_options, _without_unset(defaults), _without_unset(forced))


def _for_every_model(options: Keywords) -> Keywords:
    return {name: value for name, value in options.items() if name not in _WHICH_MODEL}


def _without_unset(settings: Keywords) -> Keywords:
    return {name: value for name, value in settings.items() if value is not None}
