import pytest

from tests.browser import page_in, window_of


@pytest.fixture(scope="package", params=["chromium"])
def window(request):
    with window_of(request.param) as window:
        yield window


@pytest.fixture
def page(window):
    with page_in(window) as page:
        yield page
        assert page.evaluate("window.broken") is None, "a user's text ran as markup"
