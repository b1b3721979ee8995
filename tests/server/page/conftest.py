import pytest

from tests.browser import chromium, page_in


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with page_in(browser) as page:
        yield page
        assert page.evaluate("window.broken") is None, "a user's text ran as markup"
