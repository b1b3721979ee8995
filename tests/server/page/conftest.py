import pytest

from tests.browser import chromium, page_in


@pytest.fixture(scope="package")
def window():
    with chromium() as window:
        yield window


@pytest.fixture
def page(window):
    with page_in(window) as page:
        yield page
        assert page.evaluate("window.broken") is None, "a user's text ran as markup"
