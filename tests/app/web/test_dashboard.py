"""The dashboard, in a real browser and through its HTTP API."""

import csv
import json
import re
import shutil
import signal
import subprocess
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import duckdb
import pyarrow as pa
import pytest
import urllib3
from playwright.sync_api import expect

import remwatch
from remwatch.engine.model.effects import CATALOG, Family
from remwatch.engine.model.formula import parse_formula
from remwatch.formatting.effect_descriptions import CUSTOM_TERM_DESCRIPTION, describe_effect
from remwatch.monitoring.config import MonitorConfig
from remwatch.settings.server import DashboardSettings
from remwatch.web.property_lists import render_monitor_health
from remwatch.web.services import serve_store

from browser import MARKUP, PHONE, find_chart, get_hover_text, open_page
from monitor_process import EXIT_TIMEOUT_SECONDS
from support import REMWATCH_COMMAND, watch_until_end, write_events

START_TIME = 1.7e9
MODEL = "inertia(scaling='std') + reciprocity(scaling='std')"
INERTIA = "inertia(scaling='std')"
INSERT_ALERT = """
    INSERT INTO stored_alerts BY NAME
    SELECT 1 AS run, $1 AS number, $2 AS id, $3 AS state, $4 AS message, $5 AS time, $6 AS onset_time,
        'inertia' AS effect, 1 AS term, 'up' AS direction, 0 AS event, 0 AS onset_event,
        [{actor: $7, role: 'sender', share: 0.4}] AS actors, [{sender: 'ann', receiver: 'bo', share: 0.25}] AS dyads
"""
# The incident id, the state, the message, and the seconds from START_TIME to the alert and to its onset.
ALERTS = [
    ("a", "firing", "At first.", 2000, 1500),
    ("a", "updated", f"Later, {MARKUP}.", 2500, 1500),
    ("a", "resolved", "Steady again.", 3000, 1500),
    ("b", "firing", "Another.", 5000, 4800),
]


@pytest.fixture(scope="module")
def events():
    table = remwatch.simulate("constant", events=3000, seed=1).events
    microseconds = table["time"].to_numpy() * 1e6 + START_TIME * 1e6
    return table.set_column(0, "time", pa.array(microseconds.astype("datetime64[us]")))


@pytest.fixture(scope="module")
def template_store(events, tmp_path_factory):
    """Return a store with two streams. The stream 'mail' has two runs, the first of which has two incidents."""
    directory = tmp_path_factory.mktemp("dashboard")
    path = directory / "s.duckdb"
    for model in (MODEL, INERTIA):
        watch_until_end(events, model=model, store=path, stream="mail", width=1000)
    remwatch.load(write_events(directory / "e.csv", [(1, "=1+1", MARKUP), (2, "a", "b")]), path, stream=MARKUP)
    with duckdb.connect(path) as connection:
        connection.execute("DELETE FROM stored_alerts")
        for number, (incident_id, state, message, alert_seconds, onset_seconds) in enumerate(ALERTS):
            times = [START_TIME + alert_seconds, START_TIME + onset_seconds]
            connection.execute(INSERT_ALERT, [number, incident_id, state, message, *times, MARKUP])
    return path


@pytest.fixture
def store(template_store, tmp_path):
    return shutil.copy(template_store, tmp_path / "s.duckdb")


@pytest.fixture
def url(store):
    with serve_store(store, DashboardSettings.from_keywords()) as dashboard_url:
        yield dashboard_url


def send_request(url, method, path, fields=None, **headers):
    """Send `fields` as JSON to `path` of the dashboard at `url`. The token comes from `url` by default."""
    address = urlsplit(url)
    headers = {"Authorization": f"Bearer {address.fragment.removeprefix('token=')}"} | headers
    return urllib3.request(
        method, f"http://{address.netloc}{path}", json=fields or {}, headers=headers, retries=False, timeout=60
    )


def call_api(url, endpoint, **fields):
    response = send_request(url, "POST", f"/api/{endpoint}", fields)
    assert response.status == 200, response.data
    return response.json()


def find_logged_url(caplog):
    return re.findall(r"http\S+#token=\S+", caplog.text)[-1]


def get_x_range(chart):
    return chart.evaluate("plot => plot.layout.xaxis.range")


def drag_to_zoom(chart, begin_fraction, end_fraction):
    """Drag the mouse between two fractions of the width of `chart`."""
    chart.scroll_into_view_if_needed()
    box = chart.locator(".nsewdrag").first.bounding_box()
    middle_y = box["y"] + box["height"] / 2
    mouse = chart.page.mouse
    mouse.move(box["x"] + begin_fraction * box["width"], middle_y)
    mouse.down()
    mouse.move(box["x"] + end_fraction * box["width"], middle_y, steps=4)
    mouse.up()


def wait_for_render(page):
    """Wait until `page` has rendered the response to its latest request."""
    page.wait_for_function("() => renderedViewKey && !isRefreshRequested")


def submit_query(page, query):
    page.fill("#query", query)
    page.click("#ask")


@contextmanager
def serve_paused_monitor(caplog, events, **settings):
    """Run a monitor that is paused at its first update, and yield the URL of its dashboard."""
    with closing(remwatch.watch(events, MODEL, serve=True, width=1000, **settings)) as updates:
        next(updates)
        yield find_logged_url(caplog)


@contextmanager
def start_command(*arguments):
    """Run remwatch in a subprocess with piped output, and kill it at the end of the block."""
    command = [*REMWATCH_COMMAND, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_page_shows_effects_and_incidents_of_selected_run_and_stream(chromium, url):
    with open_page(chromium, url) as page:
        expect(page.locator(".js-plotly-plot")).to_have_count(4)  # of the newest run
        assert "token" not in page.url
        assert not page.context.cookies()
        page.reload()
        page.select_option("#run", "1")
        expect(page.locator(".js-plotly-plot")).to_have_count(5)
        expect(page.locator("figure", has_text=INERTIA)).to_contain_text("pairs repeat their past contacts")
        expect(find_chart(page, "baseline").locator(".js-fill")).to_have_count(1)
        expect(page.locator(".tile b")).to_have_text(["3,000", "0", re.compile(r"\d\d"), "1"])
        expect(page.locator(".incident > p")).to_have_text(["Another.", f"Later, {MARKUP}."])
        expect(page.locator(".incident .pill")).to_have_text(["open", "resolved"])
        expect(page.locator(".incident .ending")).to_have_text(["Steady again."])
        expect(page.locator("#incident-1 li")).to_have_text([f"{MARKUP} 40%", "ann → bo 25%"])
        expect(page.locator(".textpoint")).to_have_count(2 * 3)  # on the charts of the volume, the test and the effect
        wait_for_render(page)
        tooltip = get_hover_text(find_chart(page, INERTIA))
        assert tooltip == f"Later, {MARKUP}. Senders: {MARKUP} 40% Pairs: ann → bo 25%"

        page.click("#incident-1 .zoom-to")
        expect(page.locator("#incident-notes")).to_have_text("1 of 2 are in this stretch of time.")
        page.select_option("#stream", MARKUP)
        expect(page.locator("#notes")).to_contain_text("Nothing has been estimated")
        expect(page.locator(".js-plotly-plot")).to_have_count(1)
        expect(page.locator("#injected")).to_have_count(0)


def test_query_form_on_phone_is_read_only_and_exports_escaped_csv(chromium, url):
    with open_page(chromium, url, PHONE) as page:
        submit_query(page, "DELETE FROM stored_events")
        expect(page.locator("#error")).to_contain_text("must be a single SELECT")
        submit_query(page, "FROM range(100000000000)")
        expect(page.locator("#count")).to_contain_text("The first 500 rows")
        submit_query(page, """SELECT sender AS "@from", receiver, -1 AS n, weight FROM events WHERE time = 1;""")
        expect(page.locator("#result td")).to_have_text(["=1+1", MARKUP, "-1", "null"])
        with page.expect_download() as download:
            page.click("#export")
        rows = list(csv.reader(download.value.path().read_text().splitlines()))
        assert rows == [["'@from", "receiver", "n", "weight"], ["'=1+1", MARKUP, "-1", ""]]


def test_page_keeps_zoom_and_query_text_while_monitor_starts_and_stops(chromium, events, tmp_path):
    store = tmp_path / "s.duckdb"
    watch_until_end(events[:2000], model=MODEL, store=store, width=1000)
    with start_command("serve", store) as server, open_page(chromium, server.stdout.readline().split()[-1]) as page:
        chart = find_chart(page, INERTIA)
        wait_for_render(page)
        full_begin, full_end = get_x_range(chart)
        drag_to_zoom(find_chart(page, "Event volume"), 0.25, 0.5)
        expect(page.locator("#whole")).to_be_enabled()
        wait_for_render(page)
        zoomed_begin, zoomed_end = get_x_range(chart)
        assert full_begin < zoomed_begin < zoomed_end < full_end
        page.fill("#query", "SELECT count(*) FR")

        with closing(remwatch.watch(events, MODEL, store=store, width=1000)) as updates:
            next(updates)
            expect(page.locator("#status")).to_have_text("live")
            expect(page.locator(".tile b").first).to_have_text("3,000")
            expect(page.locator("#monitor")).to_contain_text("Status")
            wait_for_render(page)
            assert get_x_range(chart) == [zoomed_begin, zoomed_end]
            page.keyboard.type("OM events")
            page.keyboard.press("Control+Enter")
            expect(page.locator("#result td")).to_have_text(["3000"])
        expect(page.locator("#status")).to_have_text("no monitor running")
        page.click("#whole")
        wait_for_render(page)
        _, new_end = get_x_range(chart)
        assert new_end > full_end

        server.send_signal(signal.SIGINT)
        assert server.wait(EXIT_TIMEOUT_SECONDS) == 0
        assert server.stderr.read() == ""
        expect(page.locator("#problem")).to_contain_text("does not answer")


def test_monitor_without_store_serves_dashboard(events, caplog):
    with serve_paused_monitor(caplog, events) as url:
        state = call_api(url, "state")
        assert (state["store"], state["status"]) == (None, "ok")
        assert "(live)" in state["streams"][0]["runs"][0]["label"]
        view = call_api(url, "view", stream="default", run=1)
        assert [chart["title"] for chart in view["charts"]["effects"]] == ["baseline", *MODEL.split(" + ")]
        assert call_api(url, "rows", query="SELECT count(*) FROM events")["rows"] == [["3000"]]


@pytest.mark.slow
def test_view_shows_automatically_selected_width_and_half_life(caplog):
    events = {"time": list(range(1500)), "sender": list("abc") * 500, "receiver": list("bca") * 500}
    with remwatch.Monitor(serve=True) as monitor:
        monitor.feed(events)
        view = call_api(find_logged_url(caplog), "view", stream="default", run=1)
    assert re.search(r"half-life 50 \(chosen\).*>1000 \(chosen\)", json.dumps(view))


@pytest.mark.slow
def test_state_lists_live_run_first(events, store, caplog):
    for model in (MODEL, INERTIA):
        watch_until_end(events[:2000], model=model, store=store, stream="new", width=1000)
    with serve_paused_monitor(caplog, events, store=store, stream="new") as url:
        first_stream = call_api(url, "state")["streams"][0]
    assert first_stream["name"] == "new"
    assert [run["run"] for run in first_stream["runs"]] == [3, 4]


def fetch_figures(url, run):
    """Return the figures of `run` of the stream 'mail' by title."""
    chart_groups = call_api(url, "view", stream="mail", run=run)["charts"]
    return {chart["title"]: chart["figure"] for group in chart_groups.values() for chart in group}


@pytest.mark.slow
def test_view_of_fit_shows_estimates_and_is_marked_outdated_by_new_events(events, store, url):
    fit = remwatch.fit(store, INERTIA, stream="mail")
    parts = call_api(url, "view", stream="mail", run=fit.run)["parts"]
    assert f"{fit.table['estimate'][1].as_py():#.4g}" in parts["estimates"]
    assert "Pairs repeat their past contacts." in parts["estimates"]
    assert parts["notes"] == ""
    assert list(fetch_figures(url, fit.run)) == ["Event volume"]

    remwatch.load(events[:1].set_column(1, "sender", pa.array(["new actor"])), store, stream="mail")
    parts = call_api(url, "view", stream="mail", run=fit.run)["parts"]
    assert "The stream has changed since this run" in parts["notes"]


@pytest.mark.slow
def test_view_of_change_test_plots_joint_bayes_factors(store, url):
    result = remwatch.test(store, INERTIA, stream="mail", k="2..3")
    expected = [row["log_bf"] for row in result.table.to_pylist() if row["effect"] == "all"]
    assert fetch_figures(url, result.run)["Evidence of change, all effects together"]["data"][0]["y"] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("analysis", "settings"), [(remwatch.fit, {"by": "hour"}), (remwatch.windows, {"width": 2000})]
)
def test_view_of_grouped_or_windowed_fit_plots_estimates(store, url, analysis, settings):
    result = analysis(store, INERTIA, stream="mail", **settings)
    expected = [row["estimate"] for row in result.table.to_pylist() if row["effect"] == INERTIA]
    assert fetch_figures(url, result.run)[INERTIA]["data"][-1]["y"] == expected


def test_view_of_monitor_without_events_has_note_and_no_charts(caplog):
    with remwatch.Monitor(MODEL, serve=True):
        view = call_api(find_logged_url(caplog), "view", stream="default", run=1)
    assert "no events yet" in view["parts"]["notes"]
    assert view["charts"] == {"overview": [], "effects": []}


@pytest.mark.slow
def test_view_downsamples_100000_windows_keeps_spike_and_refines_on_zoom(store, url):
    columns_by_table = {
        "stored_estimates": "9 AS events, 'baseline' AS effect, 0 AS term, if(n = 77777, 5, 0) AS estimate, 0.1 AS se",
        "stored_tests": "3 AS k, 'all' AS effect, if(n = 77777, -30, 4) AS log_bf",
    }
    with duckdb.connect(store) as connection:
        for table, columns in columns_by_table.items():
            connection.execute(f"DELETE FROM {table} WHERE run = 1")
            connection.execute(f"""
                INSERT INTO {table} BY NAME
                SELECT 1 AS run, n AS window_index, {START_TIME} + n AS "begin", {START_TIME} + n + 1 AS "end",
                    'ok' AS status, {columns}
                FROM range(100000) AS t(n)
            """)

    def fetch_traces(**zoom):
        charts = call_api(url, "view", stream="mail", run=1, **zoom)["charts"]
        _, *estimate_traces = charts["effects"][0]["figure"]["data"]  # the first is the confidence band
        _, test_chart = charts["overview"]
        return estimate_traces, test_chart["figure"]["data"][0]["y"]

    (median, _, maximum), log_bfs = fetch_traces()
    assert 300 <= len(median["y"]) == len(log_bfs) <= 600
    assert max(median["y"]) == 0
    assert max(maximum["y"]) == 5
    assert min(log_bfs) == -30
    [estimates], _ = fetch_traces(range=[START_TIME + 77700.5, START_TIME + 77799.5])
    assert estimates["y"] == [5 if index == 77777 else 0 for index in range(77700, 77800)]
    assert estimates["x"][0] == "2023-11-15T19:48:20.500"


def test_api_requires_token_and_loopback_host_header(url):
    assert urlsplit(url).hostname == "127.0.0.1"
    for endpoint in ("state", "view", "rows", "csv"):
        response = send_request(url, "POST", f"/api/{endpoint}", {"query": "SELECT 1"}, Authorization="Bearer wrong")
        assert response.status == 401
    assert send_request(url, "POST", "/api/state", Host="elsewhere.example").status == 403
    assert send_request(url, "POST", "/api/state", Host="localhost:8000").status == 200  # as through an SSH tunnel


def test_page_without_token_has_no_data_and_sets_no_cookie(url):
    response = send_request(url, "GET", "/", Authorization="")
    assert response.status == 200
    assert b"mail" not in response.data
    assert "Set-Cookie" not in response.headers
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]


def test_token_from_environment_is_accepted_and_not_in_url(store, monkeypatch):
    monkeypatch.setenv("REMWATCH_TOKEN", "a-persistent-secret")
    with serve_store(store, DashboardSettings.from_keywords()) as url:
        assert "a-persistent-secret" not in url
        assert send_request(url, "POST", "/api/state", Authorization="Bearer a-persistent-secret").status == 200
        assert call_api(url, "state")["store"] == "s.duckdb"


@pytest.mark.parametrize(
    ("endpoint", "fields", "expected_message"),
    [
        ("view", {"stream": "nothing"}, r".* has no stream 'nothing'"),
        ("view", {"stream": "mail", "range": [2, 1]}, "A range is two numbers"),
        ("rows", {}, "Write a query"),
        ("rows", {"query": "SELECT nothing FROM events"}, "Binder Error"),
        (
            "csv",
            {"query": "COPY events TO 'e.csv'"},
            "Through a monitor or the dashboard, a query must be a single SELECT",
        ),
        ("rows", {"query": "SELECT DATE '100000-01-01'"}, "A value cannot be shown"),
    ],
)
def test_invalid_request_gives_400_with_cause(url, endpoint, fields, expected_message):
    response = send_request(url, "POST", f"/api/{endpoint}", fields)
    assert response.status == 400
    assert re.match(expected_message, response.data.decode())


def test_render_monitor_health_flattens_and_escapes_values():
    health = {"status": "ok", "problem": None, "still_learning": True, "sent": {"to": MARKUP, "n": 1200}}
    assert re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", render_monitor_health(health)) == [
        ("Status", "ok"),
        ("Still learning", "yes"),
        ("Sent: to", "&lt;/script&gt;&lt;b id=injected&gt;x"),
        ("Sent: n", "1,200"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"memory": "window:50"}, {"memory": "decay:50"}])
def test_caption_reflects_memory_of_run(tmp_path, settings):
    store = tmp_path / "s.duckdb"
    watch_until_end(remwatch.simulate(events=1200, actors=8), store=store, **settings)
    with serve_store(store, DashboardSettings.from_keywords()) as url:
        charts = call_api(url, "view", run=1)["charts"]["effects"]
    captions = {chart["title"]: chart["caption"] for chart in charts}
    assert "past contacts" in captions["inertia(scaling='log', memory='full')"]
    assert "recent contacts" in captions["inertia(scaling='log')"]


def test_describe_effect_gives_meaning_of_every_catalog_effect():
    for effect in CATALOG:
        arguments = {Family.ATTRIBUTE: "'a:b'", Family.COVARIATE: "'a'"}.get(effect.family, "")
        assert describe_effect(f"{effect.name}({arguments})") == effect.meaning


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("send('team', level='x')", "Actors with the value 'x' of the attribute send more."),
        ("difference('z', absolute=FALSE)", "Actors contact those with a lower value of the attribute."),
        ("otp():hour(9, 17)", parse_formula("otp():hour(9, 17)")[0].meaning),
        ("custom()", CUSTOM_TERM_DESCRIPTION),
    ],
)
def test_describe_effect_handles_arguments_interactions_and_custom_terms(label, expected):
    assert describe_effect(label) == expected


@pytest.mark.slow
def test_monitor_without_store_evicts_events_between_queries_and_keeps_estimates(events, caplog):
    config = MonitorConfig(
        memory_release_interval_events=100, maintenance_interval_seconds=0, deduplication_window_events=500
    )
    with remwatch.Monitor.with_config(config, MODEL, serve=True, width=1000) as monitor:
        url = find_logged_url(caplog)
        monitor.feed(events[:1000])
        with monitor._pipeline.sandbox._acquire_cursor() as cursor:  # a query that is still running
            cursor.execute("BEGIN TRANSACTION READ ONLY; FROM events")
            monitor.feed(events[1000:2000])
        monitor.feed(events[2000:])
        counts = call_api(url, "rows", query="SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM estimates)")
        assert counts["rows"] == [["501", str(len(monitor.results.estimates))]]


@pytest.mark.slow
def test_watch_command_serves_finished_replay_until_sigint(tmp_path):
    source = write_events(tmp_path / "e.csv", [(1, "a", "b"), (2, "b", "a")])
    with start_command("watch", source, "--serve") as process:
        url = next(line for line in process.stderr if "The source has ended" in line).split()[-1]
        assert call_api(url, "rows", query="SELECT count(*) FROM events")["rows"] == [["2"]]
        process.send_signal(signal.SIGINT)
        assert process.wait(EXIT_TIMEOUT_SECONDS) == 0
