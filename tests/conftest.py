import logging
import os
from types import SimpleNamespace

import pytest
import torch

from tests.scripted import ScriptedBackend, engine_on

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is first imported, which transformers may do


def pytest_addoption(parser):
    parser.addoption("--gpu-model", help="run the contract suite on this model folder, through ExLlamaV2 on a real GPU")


@pytest.fixture
def make_engine():
    """Builds engines on the scripted backend, and closes them."""
    engines = []

    def make(policy, draft=0, **options):
        engines.append(engine_on(ScriptedBackend(policy, **options), draft))
        return engines[-1]

    yield make
    for engine in engines:
        engine.close()


@pytest.fixture(scope="session")
def model_folder():
    from benchmarks.models import fetch

    return fetch()


@pytest.fixture(scope="session")
def small_folder(tmp_path_factory):
    from benchmarks.models import make_small_model

    return make_small_model(tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="session")
def real_engine(model_folder):
    from exl_antislop import Engine

    with Engine.load(model_folder, slots=8, progress=False) as engine:
        yield engine


@pytest.fixture
def page():
    from tests.browser import open_page

    yield from open_page()


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `exl-antislop` in this process and a scratch folder. With a `policy`, any model is the scripted one."""
    from exl_antislop.cli import main

    logger = logging.getLogger("exl_antislop")
    for name in ("handlers", "propagate"):  # the command replaces these
        monkeypatch.setattr(logger, name, getattr(logger, name))
    monkeypatch.chdir(tmp_path)

    def run(*arguments, policy=None):
        if policy:
            monkeypatch.setattr(
                "exl_antislop.engine.engine.load_backend",
                lambda *given: ScriptedBackend(policy, slots=given[2].active_slots),
            )
        code = main(list(map(str, arguments)))
        return SimpleNamespace(code=code, **capsys.readouterr()._asdict())

    yield run
    logger.setLevel(logging.NOTSET)
