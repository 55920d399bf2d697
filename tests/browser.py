"""Helpers that open and inspect pages in a real Chromium."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

DESKTOP = {"viewport": {"width": 1400, "height": 900}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
MARKUP = "</script><b id=injected>x"
TIMEOUT_MILLISECONDS = 60_000

expect.set_options(timeout=TIMEOUT_MILLISECONDS)


@contextmanager
def launch_chromium(executable_path):
    """Run the Chromium at `executable_path`, which can resolve no host but 127.0.0.1."""
    arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=arguments)


@contextmanager
def open_page(chromium, url, device=DESKTOP):
    """Open `url` on `device`, in a time zone far from UTC.

    On exit, assert that the page raised no error, requested nothing outside `url`, and fits the screen's width.
    """
    base_url = url.partition("#")[0]
    errors = []

    def record_policy_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def record_external_request(request):
        if not request.url.startswith(base_url):
            errors.append(request.url)

    with chromium.new_context(timezone_id="Asia/Tokyo", **device) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.on("pageerror", lambda error: errors.append(error))  # Playwright cannot wrap a built-in method
        page.on("console", record_policy_violation)
        page.on("request", record_external_request)
        page.goto(url)
        yield page
        assert errors == []
        assert page.evaluate("document.documentElement.scrollWidth") <= device["viewport"]["width"]


def find_chart(page, title):
    """Return the locator of the chart on `page` whose caption has exactly this `title`."""
    caption = page.locator("figcaption b").get_by_text(title, exact=True)
    return page.locator("figure", has=caption).locator(".chart")


def get_hover_text(chart):
    """Move the mouse over the first incident marker of `chart`, and return the tooltip's text."""
    chart.scroll_into_view_if_needed()
    box = chart.locator(".textpoint").first.bounding_box()
    chart.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] * 0.7, steps=3)
    chart.locator(".hovertext").wait_for()
    return " ".join(chart.locator(".hovertext .line").all_text_contents())
