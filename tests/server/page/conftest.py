import threading

import pytest

from tests.browser import page_in, window_of
from tests.server.page.steps import Translates, visit


@pytest.fixture(scope="package", params=["chromium"])
def window(request):
    with window_of(request.param) as window:
        yield window


@pytest.fixture
def page(window):
    with page_in(window) as page:
        yield page
        assert page.evaluate("window.broken") is None, "a user's text ran as markup"


@pytest.fixture
def model():
    return Translates()


@pytest.fixture
def server(page, serve, model):
    server = serve(model, {"max_seq_len": 8192})
    visit(page, server, "translate")
    page.get_by_label("Overlay").dispatch_event("input")  # few tests pay for lettering
    return server


@pytest.fixture
def hold_at(server, model):
    """Makes the model wait before it answers for a source. The result lets it go on."""
    may_go_on = threading.Event()

    def hold_at(source):
        def answer(prompt):
            text = unheld(prompt)
            assert text != model.english[source] or may_go_on.wait(30)
            return text

        unheld, model.answer = model.answer, answer
        return may_go_on.set

    yield hold_at
    may_go_on.set()
