import pytest

from tests.support.browser import chromium, tab


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, cluster):
    with tab(browser, cluster) as page:
        yield page
