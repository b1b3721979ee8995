import argparse
import json
import os
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from exl_antislop.cli import serve as serve_command
from exl_antislop.errors import LoadError
from exl_antislop.progress import progress_bar
from tests.families import backend_that_says
from tests.scripted import ScriptedBackend, Wants, engine_on
from tests.server.harness import RunningService, Server, without_giving_back_memory


@pytest.fixture
def serve(make_engine):
    """Starts servers on the scripted backend, and stops them."""
    with ExitStack() as stack:
        yield lambda policy, backend=None, **config: stack.enter_context(
            Server(make_engine(policy, **backend or {}), **config)
        )


THOUGHT = "Let me see."
WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture
def forecaster():
    """A server whose model thinks, and then answers or calls a tool. `chats` are the messages that it was given."""

    def call(name, **arguments):
        return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}</tool_call>"

    answers = {
        "Weather?": [call("weather", city="Łódź")],
        "Sky?": [call("mcp__sky__weather", city="Łódź")],
        "Patch": [call("patch", input="+a\n-b")],
        "Where?": ['{"city": "Łódź"}'],
        "28 C": ["It is balmy.", "It is mild."],
        "Hello": ["Good day."],
    }

    def replies(prompt):
        return [f"<think>{THOUGHT}</think>{answer}" for answer in answers[max(answers, key=prompt.rfind)]]

    with engine_on(backend_that_says(replies)) as engine, Server(engine, {"slop_phrases": ["balmy"]}) as server:
        server.chats, prepare = [], engine.prepare
        engine.prepare = lambda settings: server.chats.append(settings["messages"]) or prepare(settings)
        yield server


class Zoo:
    """Stands in for loading a model. Each answers with its folder's name, or else with "other"."""

    def __init__(self):
        self.loads, self.paths, self.backends, self.broken = [], [], [], {"broken"}
        self.may_load = threading.Event()
        self.may_load.set()

    def backend_for(self, name, **shape):
        return ScriptedBackend(Wants(name, "other"), **shape)

    def load(self, model, backend, options):
        self.loads.append(options)
        self.paths.append(Path(model))
        name = Path(model).name
        with progress_bar("Loading") as report:
            report(1, 2)
            assert self.may_load.wait(20)
        if name in self.broken:
            raise LoadError("its weights are cut short")
        self.backends.append(self.backend_for(name, max_seq_len=options.context(2048), slots=options.slots or 1))
        return self.backends[-1]


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    """The models `one`, `two` and `broken`, in the folder `models` of a scratch working folder."""
    for name in ("one", "two", "broken"):
        (tmp_path / "models" / name).mkdir(parents=True)
        (tmp_path / "models" / name / "config.json").touch()
    monkeypatch.chdir(tmp_path)
    zoo = Zoo()
    monkeypatch.setattr("exl_antislop.engine.engine.load_backend", zoo.load)
    monkeypatch.setattr(
        "exl_antislop.engine.engine.load_draft_backend", lambda model, options, *_: zoo.load(model, None, options)
    )
    return zoo


def serve_arguments(*flags):
    parser = argparse.ArgumentParser()
    serve_command.add_arguments(parser)
    return parser.parse_args(flags)


@pytest.fixture
def start(zoo, monkeypatch):
    """Starts servers from `serve`'s flags, on the zoo's models."""
    for variable in [name for name in os.environ if name.startswith("EXL_ANTISLOP_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setattr("exl_antislop_server.service.UPKEEP_SECONDS", 0.02)

    def start(*flags):
        service, first_model = serve_command.build_service(serve_arguments(*flags))
        stack.callback(service.models.close)
        service.load_embedding_model()
        if first_model:
            service.load_first(first_model)
        return stack.enter_context(RunningService(service))

    with without_giving_back_memory(), ExitStack() as stack:
        yield start
