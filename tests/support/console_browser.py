"""The console in Chromium, against a real `flow serve` or `flow ui`.

`PYTHONPATH=tests python -m support.console_browser` makes docs/console.png again. Shrink it with
`pngquant` before it is committed.
"""

import re

from support.console_desk import start, token, write_desk
from support.driver import ROOT, wait_for
from support.page_browser import chromium, scratch_flow
from support.served import Served


class Tabs:
    """Opens pages, and notes script errors, policy violations, alerts and outside requests."""

    def __init__(self, browser):
        self._browser, self._contexts, self.problems = browser, [], []

    def open(self, url, caller=None, width=1280, **options):
        """In a browser of its own, which has signed in as `caller`."""
        origin = re.match(r"http://[^/]+", url)[0]
        size = {"width": width, "height": 800}
        context = self._browser.new_context(viewport=size, base_url=origin, **options)
        self._contexts.append(context)
        context.on("weberror", lambda error: self.problems.append(error.error.stack))
        context.on("dialog", lambda dialog: self.problems.append(dialog.message))
        context.on("console", self._note_message)
        context.on("request", lambda request: self._note_request(request, origin))
        if caller:
            assert context.request.post("/ui/session", data={"token": token(caller)}).ok
        page = context.new_page()
        page.goto(url)
        return page

    def _note_message(self, message):
        if not message.text.startswith(("Failed to load resource", "[DOM]")):
            self.problems.append(message.text)

    def _note_request(self, request, origin):
        if not request.url.startswith((f"{origin}/", "data:")) or "token-of" in request.url:
            self.problems.append(request.url)

    def close(self):
        for context in self._contexts:
            context.close()


class Ui:
    """A `flow ui` process."""

    def __init__(self, flow, *arguments, **streams):
        self._log = flow.folder / f"ui{len(flow.children)}.log"
        with self._log.open("wb") as log:
            self.process = flow.start("ui", *arguments, stderr=log, **streams)
        self.link = wait_for(self.links, 60)[0]
        self.url = self.link.partition("/ui")[0]

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def links(self):
        assert self.process.poll() is None, self.log
        return re.findall(r"(http://\S+#link=\S+)\n", self.log)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(30) == 0 and "Traceback" not in self.log, self.log


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def take_screenshot():
    with scratch_flow() as flow, chromium() as browser:
        server = Served(flow, *write_desk(flow), "--tokens", "tokens.yaml")
        start(server, "support", "My order never arrived. Can I get a refund?", customer="C-3391")
        start(server, "notice", topic="late deliveries in the storm")
        start(server, "support", "Two hours, and the pizza never arrived.", customer="C-2210")
        page = Tabs(browser).open(f"{server.url}/ui/inbox", "support-lead")
        page.wait_for_selector(".exact")
        page.screenshot(path=ROOT / "docs" / "console.png")
        server.stop()


if __name__ == "__main__":
    take_screenshot()
