"""Reports, opened in a real browser."""

from dataclasses import replace

import pyarrow as pa
import pytest
from playwright.sync_api import expect

import remwatch
from remwatch.batch.analysis_report import write_analysis_report
from remwatch.engine.data.period import Period
from remwatch.plotting import charts
from remwatch.plotting.traces import TimeAxis
from remwatch.results import Result

from browser import DESKTOP, MARKUP, PHONE, find_chart, get_hover_text, open_page
from support import parse_csv_rows, run_command


@pytest.fixture(scope="module")
def analysis():
    simulation = remwatch.simulate("gradual", events=6000)
    dates = pa.array((simulation.events["time"].to_numpy() * 1e6 + 1.7e15).astype("datetime64[us]"))
    actors = simulation.actors.append_column(MARKUP, pa.array([MARKUP, "plain"] * 15))
    model = f"send('z') + same('{MARKUP}') + inertia(scaling='std')"
    return remwatch.analyze(
        simulation.events.set_column(0, "time", dates), model, actors=actors, k="2..4", min_width="1h"
    )


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_report_shows_summary_and_all_charts(chromium, analysis, device, tmp_path):
    report_path = tmp_path / "report.html"
    write_analysis_report(analysis, report_path)
    with open_page(chromium, report_path.as_uri(), device) as page:
        summary = page.locator("section").first
        expect(summary).to_contain_text("The effects change over time, by 3 of 3 tests")
        expect(summary).to_contain_text("Pairs repeat their past contacts: over the whole period, inertia")
        # Events, two attributes, two types of test, four effects, the selected widths and the residuals
        expect(page.locator(".js-plotly-plot")).to_have_count(11)
        expect(page.locator("h2", has_text="Check: ")).to_have_count(5)
        expect(find_chart(page, "send('z')").locator(".js-fill")).to_have_count(3)
        expect(page.locator("figcaption", has_text="send('z')")).to_contain_text("of the attribute send more")
        expect(page.locator(".xtick", has_text=MARKUP)).to_have_count(1)
        expect(page.locator("#injected")).to_have_count(0)
        assert find_chart(page, "Each effect alone").locator(".nsewdrag").bounding_box()["height"] > 130
        # The first bar is in the first hour of the events, whatever the browser's time zone.
        bar = find_chart(page, "Events over time").evaluate("plot => plot.calcdata[0][0].p")
        assert 1.7e12 < bar < 1.7e12 + 3.6e6


def test_report_lists_and_marks_change_points(chromium, analysis, tmp_path):
    firing_alert = {
        "id": "a",
        "state": "firing",
        "effect": "send('z')",
        "term": 1,
        "direction": "up",
        "message": "At first.",
    }
    firing_alert |= {"onset_time": 1.7e9 + 3000, "time": 1.7e9 + 4000, "actors": [], "dyads": []}
    senders = [{"actor": MARKUP, "role": "sender", "share": 0.4}]
    alerts = [
        firing_alert,
        firing_alert | {"state": "updated", "time": 1.7e9 + 5000, "message": "Later.", "actors": senders},
    ]
    change_points = Result(pa.Table.from_pylist([alert | {"log_bf": -9.0} for alert in alerts]))
    report_path = tmp_path / "report.html"
    write_analysis_report(replace(analysis, change_points=change_points), report_path)
    with open_page(chromium, report_path.as_uri()) as page:
        expect(page.locator(".found")).to_contain_text("The history has 1 change point:")
        expect(page.locator(".incident > p")).to_have_text(["Later."])
        expect(page.locator(".incident li")).to_have_text([f"{MARKUP} 40%"])
        assert get_hover_text(find_chart(page, "send('z')")) == f"Later. Senders: {MARKUP} 40%"
        expect(page.locator(".textpoint")).to_have_count(2)  # on that effect, and on the events


def test_demo_prints_alert_and_writes_report(chromium, tmp_path):
    output = run_command("demo", "--out", tmp_path / "demo.html").stdout
    with open_page(chromium, (tmp_path / "demo.html").as_uri()) as page:
        expect(page.locator(".js-plotly-plot")).to_have_count(6)
        expect(page.locator(".incident header b")).to_have_text(["reciprocity(scaling='log') up"])
        expect(find_chart(page, "reciprocity(scaling='log')").locator(".textpoint")).to_have_count(1)
        sentence = page.locator(".found p").first.text_content()
        assert any(line.startswith("ALERT") and sentence in line for line in output.splitlines())


@pytest.mark.parametrize("name", ["events.csv", "events.duckdb"])
def test_report_does_not_overwrite_source(tmp_path, name):
    events = remwatch.simulate(events=300, out=tmp_path / "events.csv")
    remwatch.load(events, tmp_path / "events.duckdb")
    original_bytes = (tmp_path / name).read_bytes()
    with pytest.raises(remwatch.InputError, match="would be overwritten"):
        remwatch.analyze(tmp_path / name, out=tmp_path / name)
    assert (tmp_path / name).read_bytes() == original_bytes


def test_simulation_study_report_has_all_figures(chromium, tmp_path):
    process = run_command(
        "simulation-study", "--histories", 2, "--events", 5000, "--out", tmp_path / "s.html", "--format", "csv"
    )
    rows = parse_csv_rows(process.stdout)
    assert len(rows) == 4 * 5 * 6
    assert all(
        float(row["coverage"]) > 0.5 for row in rows if (row["scenario"], row["method"]) == ("constant", "small")
    )
    with open_page(chromium, (tmp_path / "s.html").as_uri()) as page:
        expect(page.locator(".js-plotly-plot")).to_have_count(4 + 20 + 3 * 4)
        expect(page.locator(".found")).to_contain_text("Where they are constant, 18 of 18 tests say so.")


def test_check_report_summary_names_changing_effect(tmp_path):
    simulation = remwatch.simulate("step", events=4000, step_term=2, step_size=-1.0, seed=1)
    remwatch.check(
        simulation.events, simulation.model, actors=simulation.actors, simulations=0, out=tmp_path / "c.html"
    )
    summary = (tmp_path / "c.html").read_text().partition("What was found")[2].partition("</section>")[0]
    assert "predicts who interacts better" in summary
    assert "difference" in summary.partition("it misses the effect of")[2]


def test_y_range_excludes_high_se_windows():
    rows = [{"begin": index, "end": index + 1, "status": "ok", "estimate": 0.0, "se": 0.1} for index in range(500)]
    rows[100] |= {"estimate": 3.0}
    rows[200] |= {"estimate": -40.0, "se": 500.0}
    figure = charts.plot_effect_over_time({"windows": rows}, TimeAxis(Period(0, 500), has_datetimes=False), None)
    low, high = figure["layout"]["yaxis"]["range"]
    assert -1 < low < -0.19
    assert 3.19 < high < 4
