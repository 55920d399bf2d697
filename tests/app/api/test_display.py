"""Results display as text, HTML and figures, and convert to data frames."""

import inspect
import pydoc
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import remwatch

from support import build_table_from_events, generate_events

MARKUP = "<img src=x onerror=alert(1)>"
NAMES = [MARKUP, *"bcdef"]
EVENTS = build_table_from_events(generate_events(np.random.default_rng(1), NAMES, 400))
SETTINGS = {
    "model": f"inertia(scaling='log') + send('{MARKUP}')",
    "actors": pa.table({"actor": NAMES, MARKUP: [0, 1, 2, 0, 1, 3]}),
}


def run_monitor():
    with remwatch.Monitor(width=150, stream=MARKUP, **SETTINGS) as monitor:
        monitor.feed(EVENTS)
    return monitor


RESULT_FACTORIES = {
    "fit": lambda: remwatch.fit(EVENTS, **SETTINGS),
    "groups": lambda: remwatch.fit(EVENTS, by="300", **SETTINGS),
    "test": lambda: remwatch.test(EVENTS, k="2..3", **SETTINGS),
    "windows": lambda: remwatch.windows(EVENTS, width=150, **SETTINGS),
    "analysis": lambda: remwatch.analyze(EVENTS, width=150, min_width=200, k=2, simulations=0, **SETTINGS),
    "checks": lambda: remwatch.check(EVENTS, simulations=1, **SETTINGS),
    "simulation": lambda: remwatch.simulate(events=50, parameters=[0, 0.1, 0.1], **SETTINGS),
    "monitor": run_monitor,
    "news": lambda: next(remwatch.watch(EVENTS, width=150, **SETTINGS)),
}


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", RESULT_FACTORIES)
def test_display_and_plot_escape_user_text(name):
    result = RESULT_FACTORIES[name]()
    page = ParsedHtml(result._repr_html_())
    assert page.tags == {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert MARKUP in page.text
    assert MARKUP in repr(result)
    figure = result.plot()
    assert all(len(trace.x) for trace in figure.data)
    labels = [note.text for note in figure.layout.annotations] + [trace.name for trace in figure.data]
    assert not any("<img" in str(text) for text in [*labels, *(trace.y for trace in figure.data)])


def test_plot_contains_estimates():
    fit = RESULT_FACTORIES["fit"]()
    windows = RESULT_FACTORIES["windows"]()
    assert list(fit.plot().data[0].x) == fit.table["estimate"].to_pylist()[1:]
    baseline = [row["estimate"] for row in windows.table.to_pylist() if row["effect"] == "baseline"]
    assert baseline in [list(trace.y) for trace in windows.plot("baseline").data]
    with pytest.raises(remwatch.InputError, match="Did you mean 'baseline'"):
        windows.plot("basline")
    with pytest.raises(remwatch.InputError, match="has no plot"):
        remwatch.effects().plot()


def test_long_result_is_truncated_in_repr_but_not_in_text():
    result = remwatch.windows(EVENTS, "1", width=5)
    assert f"The first 40 of {len(result.table)} rows." in result._repr_html_()
    assert len(repr(result).splitlines()) < 50 < len(result.text().splitlines())


@pytest.mark.parametrize("convert", [pa.Table.to_pandas, pl.DataFrame])
def test_fit_accepts_and_converts_to_data_frames(convert):
    result = remwatch.fit(convert(EVENTS), SETTINGS["model"], actors=convert(SETTINGS["actors"]))
    assert result.to_arrow().equals(RESULT_FACTORIES["fit"]().table)
    frames = result.to_pandas(), result.to_polars(), pd.DataFrame.from_arrow(result), pl.DataFrame(result)
    assert [list(frame["estimate"]) for frame in frames] == [result.table["estimate"].to_pylist()] * 4


def test_help_lists_settings():
    assert inspect.signature(remwatch.windows).parameters["overlap"].default == "2/3"
    assert "width" in inspect.signature(remwatch.Monitor).parameters
    assert "min_width: Use data-driven windows" in pydoc.plain(pydoc.render_doc(remwatch.windows))
    assert all(hasattr(remwatch, name) for name in dir(remwatch))
