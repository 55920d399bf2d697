"""Servers on loopback that stand in for alert sinks, and a store of alerts to send to them."""

import io
import json
import logging
import shutil
import subprocess
import threading
import time
from base64 import b64encode
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.request import urlopen

import pyarrow as pa
from aiosmtpd.controller import Controller
from standardwebhooks import Webhook

import remwatch
from remwatch.connectors.sinks.base import Notification
from remwatch.delivery.dispatcher import AlertDispatcher
from remwatch.delivery.retry_policy import RetryPolicy
from remwatch.settings.monitor import WatchSettings
from remwatch.sql.database import open_for_writing

from broker import find_free_port
from monitor_process import wait_until
from support import get_row_tuples, skip_or_fail_test

WEBHOOK_SECRET = "whsec_" + b64encode(b"a secret that only tests use....").decode()
FAST_RETRY_POLICY = RetryPolicy(initial_backoff_seconds=0.02, max_backoff_seconds=0.05)
NO_DRAIN_POLICY = replace(FAST_RETRY_POLICY, drain_timeout_seconds=0)


class RecordedRequest(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    status: int
    received_at: float


class RecordingHttpServer(ThreadingHTTPServer):
    """An HTTP server that records requests.

    It sends `responses` in order, each a status or a pair of a status and headers, and after them `status`. It
    withholds its responses while the event `responding` is cleared.
    """

    def __init__(self, *responses, status=200):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.responses = list(responses)
        self.status = status
        self.status_by_substring = {}  # overrides the status of a request whose body contains the key
        self.response_body = None  # by default the path, so that tests notice if a client quotes the response
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.responding = threading.Event()
        self.responding.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.responding.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Ignore clients that disconnect before the response."""

    def choose_response(self, body):
        """Return the status and the headers of the response to a request with `body`."""
        response = self.responses.pop(0) if self.responses else self.status
        for substring, status in self.status_by_substring.items():
            if substring in body:
                response = status
        return response if isinstance(response, tuple) else (response, {})

    def get_verified_alerts(self, secret=WEBHOOK_SECRET):
        """Return the `data` of each accepted webhook, verified with `secret` by the reference library."""
        accepted = [request for request in self.requests if request.status == 200]
        return [Webhook(secret).verify(request.body, request.headers)["data"] for request in accepted]


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, response_headers = server.choose_response(body)
        request_headers = {name.lower(): value for name, value in self.headers.items()}
        server.requests.append(RecordedRequest(self.command, self.path, request_headers, body, status, time.time()))
        server.responding.wait()
        self.send_response(status, f"About {self.path}")
        for name, value in response_headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(server.response_body or self.path.encode())

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass


class SmtpServer:
    """A real SMTP server that records mail, and responds with 550 to the addresses in `rejected_addresses`."""

    def __init__(self, rejected_addresses=()):
        self.rejected_addresses = set(rejected_addresses)
        self.messages_by_recipient = {}
        self._controller = Controller(
            self, "127.0.0.1", find_free_port(), server_hostname="localhost", ready_timeout=60
        )
        self.url = f"mailto://127.0.0.1:{self._controller.port}?from=remwatch@example.org"

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802 - named by aiosmtpd
        if address in self.rejected_addresses:
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802 - named by aiosmtpd
        message = message_from_bytes(envelope.content, policy=policy.default)
        for address in envelope.rcpt_tos:
            self.messages_by_recipient.setdefault(address, []).append(message)
        return "250 OK"


class AlertmanagerProcess:
    """A real Alertmanager, which sends its notifications to the HTTP server `inbox`.

    `route_options` override those of its root route.
    """

    def __init__(self, directory, inbox, **route_options):
        program = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
        if not program:
            skip_or_fail_test("This test requires Alertmanager (apt install prometheus-alertmanager).")
        self._inbox = inbox
        address = f"127.0.0.1:{find_free_port()}"
        self.url = f"http://{address}"
        route = {"receiver": "inbox", "group_by": ["incident"], "group_wait": "200ms", "group_interval": "200ms"}
        receiver = {"name": "inbox", "webhook_configs": [{"url": inbox.url}]}
        config_path = directory / "alertmanager.yml"
        config_path.write_text(json.dumps({"route": route | route_options, "receivers": [receiver]}))
        self._command = [
            program,
            f"--config.file={config_path}",
            f"--storage.path={directory}/alertmanager",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
            "--log.level=error",
        ]

    def __enter__(self):
        self._process = subprocess.Popen(self._command)
        try:
            wait_until(lambda: self.get_active_alerts() is not None)
        except AssertionError:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def get_active_alerts(self):
        with urlopen(f"{self.url}/api/v2/alerts") as response:
            return json.load(response)

    def get_notified_alerts(self):
        return [alert for request in self._inbox.requests for alert in json.loads(request.body)["alerts"]]


class AlertStore:
    """A store with one run, whose alerts are inserted by the test and so do not depend on the detector."""

    def __init__(self, directory, stream="default"):
        self.path = directory / "alerts.duckdb"
        self._alert_count = 0
        with open_for_writing(self.path) as database:
            database.execute("INSERT INTO stored_streams (stream_id, name, dated) VALUES (1, ?, false)", stream)
            database.execute(
                "INSERT INTO stored_runs (run, stream_id, model, settings, version) VALUES (1, 1, '', '{}', '')"
            )

    def add_alerts(self, *alerts, **columns):
        """Insert `alerts`, each an incident id and a state such as 'a firing', with the values in `columns`."""
        defaults = {
            "effect": "inertia()",
            "term": 1,
            "direction": "up",
            "event": 3,
            "onset_time": 1.0,
            "onset_event": 2,
            "message": "Repeats are up.",
            "actors": [],
            "dyads": [],
            "log_bf": float("-inf"),
            "announced": True,
        }
        rows = []
        for number, alert in enumerate(alerts, self._alert_count):
            incident_id, state = alert.split()
            rows.append(
                {"number": number, "id": incident_id, "state": state, "time": float(number)} | defaults | columns
            )
        self._alert_count += len(rows)
        with open_for_writing(self.path) as database:
            database.insert_rows("stored_alerts", pa.Table.from_pylist(rows), run=1)
        return self

    @contextmanager
    def run_dispatcher(self, retry_policy=FAST_RETRY_POLICY, **settings):
        """Run a new dispatcher with `settings` for the duration of the block, as a start of the monitor does."""
        watch_settings = WatchSettings.from_keywords(**{"store": self.path, "deliver_history": True} | settings)
        with open_for_writing(self.path) as database:
            with database.transaction():
                dispatcher = AlertDispatcher(database, watch_settings, lambda: [1], retry_policy)
            with dispatcher.run_workers(threading.Event()):
                yield dispatcher

    def deliver_alerts(self, retry_policy=FAST_RETRY_POLICY, **settings):
        """Start a dispatcher with `settings` and drain its queues. Return the health of each sink by name."""
        with self.run_dispatcher(retry_policy, **settings) as dispatcher:
            pass
        return {worker.name: worker.get_health() for worker in dispatcher.outboxes}

    def deliver_alerts_until(self, is_finished, **settings):
        """Run a dispatcher with `settings` until `is_finished(worker)` holds for all workers, without a drain."""
        with self.run_dispatcher(NO_DRAIN_POLICY, **settings) as dispatcher:
            wait_until(lambda: all(map(is_finished, dispatcher.outboxes)))

    def read_deliveries(self, columns):
        return read_deliveries(self.path, columns)


def read_deliveries(store_path, columns):
    """Return the SQL expressions `columns` for each row of the view `deliveries`."""
    return get_row_tuples(remwatch.query(store_path, f"SELECT {columns} FROM deliveries ORDER BY receiver, position"))


@contextmanager
def capture_root_log():
    """Capture all records that reach the root logger. Unlike caplog, this excludes loggers that do not propagate."""
    root = logging.getLogger()
    handler = logging.StreamHandler(io.StringIO())
    previous_level = root.level
    root.addHandler(handler)
    root.setLevel(logging.DEBUG)
    try:
        yield handler.stream
    finally:
        root.removeHandler(handler)
        root.setLevel(previous_level)


def create_notification(state, effect="inertia()", text="Repeats are up.", incident_id="a"):
    now = datetime.now(UTC)
    alert = {"id": incident_id, "state": state, "stream": "default", "effect": effect, "message": text}
    firing_alert = alert | {"state": "firing", "effect": "inertia()", "direction": "up"}
    return Notification(f"{incident_id}-{state}", alert, now, firing_alert, now, text, delayed=False)


def format_states(alerts):
    """Return the incident id and the state of each of `alerts`, as in 'a firing'."""
    return [f"{alert['id']} {alert['state']}" for alert in alerts]
