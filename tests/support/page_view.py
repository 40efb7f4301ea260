"""The fixture `view`, which opens a page. It fails a test on a script error or a request."""

import pytest

from support.driver import wait_for
from support.page_browser import chromium


def expect(target):
    from playwright.sync_api import expect

    expect.set_options(timeout=20_000)
    return expect(target)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def view(browser, flow):
    errors, pages = [], []

    def note_request(request):
        if not (request.is_navigation_request() or request.url.startswith("data:")):
            errors.append(request.url)

    def open_page(*runs, at="", width=1440, html=None, **options):
        path = flow.folder / f"page{len(pages)}.html"
        if html:
            path.write_text(html, encoding="utf-8")
        else:
            flow("trace", "view", *runs, "-o", path)
        pages.append(page := browser.new_page(viewport={"width": width, "height": 900}, **options))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", note_request)
        page.goto(path.as_uri() + at)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not errors


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def row(page, at):
    return page.locator(f'.row[data-at="{at}"]')


def expect_selected(page, at):
    expect(page.locator(".row[aria-selected=true]")).to_have_attribute("data-at", at)


def box_of(locator):
    """A chart is drawn again as its width settles, and what was replaced has no box."""
    return wait_for(locator.bounding_box)
