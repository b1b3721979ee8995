from contextlib import ExitStack

import pytest

from tests.server.harness import Server


@pytest.fixture
def serve(make_engine):
    """Starts servers on the scripted backend, and stops them."""
    with ExitStack() as stack:
        yield lambda policy, backend=None, **config: stack.enter_context(
            Server(make_engine(policy, **backend or {}), **config)
        )
