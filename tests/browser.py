import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def in_browser(path):
    """A page in a real browser. It must raise no error, and ask for nothing but itself."""
    browser_path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert browser_path, "This test needs Chromium or Chrome on the PATH."
    requests, errors = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri())
        yield page
    assert not errors
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
