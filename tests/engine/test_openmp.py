import os

import pytest

from exl_antislop import Engine
from tests.scripted import ScriptedBackend, Wants


@pytest.mark.parametrize(
    ("given", "spins"), [({}, "20000"), ({"GOMP_SPINCOUNT": "5"}, "5"), ({"OMP_WAIT_POLICY": "passive"}, None)]
)
def test_spinning_is_limited_before_a_backend_loads_unless_the_user_has_chosen(monkeypatch, given, spins):
    seen = []

    def load_backend(*_):
        seen.append(os.environ.get("GOMP_SPINCOUNT"))
        return ScriptedBackend(Wants("ok"))

    monkeypatch.setattr(os, "environ", dict(given))
    monkeypatch.setattr("exl_antislop.engine.engine.load_backend", load_backend)
    Engine.load("any").close()
    assert seen == [spins]
