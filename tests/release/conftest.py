import io
import logging
import os
import runpy
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

import exl_antislop
from exl_antislop import Engine
from exl_antislop.backends import native

pytest.register_assert_rewrite("tests.release.recordings")

from tests.release import recordings  # noqa: E402
from tests.release.tiny_model import write_model  # noqa: E402


@pytest.fixture(autouse=True)
def float32_logits(monkeypatch):
    """The recordings are of seeded samples, which need the same logits. The native backend's cache is float16."""
    monkeypatch.setattr(native.NativeLoader, "reason_to_skip", lambda *_: "the recordings were made in float32")


@pytest.fixture
def as_released(request):
    """Asserts that an answer is what the release gave in this test. A second answer in a test needs a label."""

    def check(answer, label=""):
        suite = request.path.stem.removeprefix("test_")
        recordings.check(suite, f"{request.node.name} {label}".strip(), answer)

    return check


@pytest.fixture(scope="package")
def tiny(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("release") / "tiny")


@pytest.fixture(scope="package")
def engine(tiny):
    with Engine.load(tiny, backend="transformers", device="cpu", progress=False) as engine:
        yield engine


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Makes a copy of the release's files the working folder."""
    folder = shutil.copytree(recordings.STORED, tmp_path / "stored")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def run(stored, monkeypatch, capsys):
    """Runs `python -m exl_antislop` among the stored files. It stays in this process, where torch is imported."""
    logger = logging.getLogger("exl_antislop")
    for name in ("handlers", "propagate"):  # a command replaces these
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.delenv("EXL_ANTISLOP_API_KEY", raising=False)

    def run(*arguments, stdin="", code=0):
        monkeypatch.setattr(sys, "argv", ["exl-antislop", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()), "utf-8"))
        with pytest.raises(SystemExit) as ending:
            runpy.run_module("exl_antislop", run_name="__main__")
        output = capsys.readouterr()
        assert ending.value.code == code, output.err
        return output

    yield run
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="package")
def start_server(tiny, tmp_path_factory):
    """Starts `exl-antislop serve` as a process, on free loopback ports."""
    source = Path(exl_antislop.__file__).parents[1]
    inherited = {name: value for name, value in os.environ.items() if name != "EXL_ANTISLOP_API_KEY"}
    inherited["PYTHONPATH"] = os.pathsep.join([str(source), str(source / "server")])
    command = [sys.executable, "-m", "exl_antislop", "serve", "--model", tiny, "--device", "cpu", "--threads", "1"]

    def start(*flags, **environment):
        log = tmp_path_factory.mktemp("server") / "log"
        process = subprocess.Popen(
            [*command, "--backend", "transformers", "--port", "0", "--ws-port", "0", *flags],
            stdout=subprocess.PIPE,
            stderr=stack.enter_context(log.open("w")),
            cwd=recordings.STORED,
            env=inherited | environment,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        line = process.stdout.readline()
        assert line, log.read_text()
        ws, http = line.split()[-2:]
        return SimpleNamespace(ws=ws, http=http, log=log, process=process)

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="package")
def server(start_server):
    return start_server()
