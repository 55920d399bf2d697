"""Which servers a monitor and the `serve` command start, and with which routes and tokens."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event

from remwatch.monitoring.health import MonitorStatus
from remwatch.settings.monitor import WatchSettings
from remwatch.settings.server import DashboardSettings
from remwatch.sql.query_sandbox import QuerySandbox
from remwatch.sql.remote_store import MonitorAddress, open_query_runner, publish_address
from remwatch.web.auth import is_loopback
from remwatch.web.dashboard import Dashboard
from remwatch.web.dashboard_routes import DashboardBackend, create_api_routes, create_page_routes
from remwatch.web.monitor_routes import create_sql_route, create_status_routes
from remwatch.web.server import ANY_PORT, run_server
from remwatch.web.store_proxy import StoreProxy

TOKEN_VARIABLE = "REMWATCH_TOKEN"
_LOOPBACK_BY_WILDCARD_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}

logger = logging.getLogger(__name__)


@contextmanager
def serve_monitor(
    settings: WatchSettings, sandbox: QuerySandbox, status: MonitorStatus, stop: Event | None = None
) -> Iterator[None]:
    """Run the servers that a monitor's `settings` ask for.

    If the source ends by itself, the dashboard stays up until `stop` is set.
    """
    dashboard = Dashboard(settings.store, sandbox, status)
    status_routes = create_status_routes(status)
    with closing(sandbox), ExitStack() as servers:
        if settings.store:
            # Queries are served on loopback whatever `listen` says, because the token travels unencrypted.
            token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(32)
            routes = [*status_routes, create_sql_route(sandbox), *create_api_routes(dashboard)]
            address = servers.enter_context(run_server("127.0.0.1", ANY_PORT, private_routes=routes, tokens=[token]))
            servers.enter_context(publish_address(settings.store, MonitorAddress(address.host, address.port, token)))
        if settings.listen:
            host, port = settings.listen
            address = servers.enter_context(run_server(host, port, public_routes=status_routes))
            logger.info("Serving /health and /metrics at http://%s:%d.", host, address.port)
        if settings.serve:
            url = servers.enter_context(_serve_dashboard(settings, dashboard))
            logger.warning("The dashboard is at %s", url)  # A warning shows even where logging is not configured.
        yield
        if settings.serve and stop and not (stop.is_set() or settings.stop_at_end):
            logger.warning("The source has ended. Until Ctrl-C, the dashboard stays at %s", url)
            stop.wait()


@contextmanager
def serve_store(store_path: Path, settings: DashboardSettings) -> Iterator[str]:
    """Serve the dashboard of the store at `store_path`, and yield its URL."""
    with open_query_runner(store_path):  # Refuse a file that is not a store before serving it.
        pass
    with closing(StoreProxy(store_path)) as backend, _serve_dashboard(settings, backend) as url:
        yield url


@contextmanager
def _serve_dashboard(settings: DashboardSettings, backend: DashboardBackend) -> Iterator[str]:
    """Serve the dashboard of `backend`, and yield its URL.

    The token is in the URL's fragment, which browsers do not send. The page passes it in a header, because a cookie
    would go to every port of the host. It is new at each start, so that a configured token is never printed.
    """
    url_token = secrets.token_urlsafe(24)
    tokens = [url_token]
    if configured_token := os.environ.get(TOKEN_VARIABLE):
        tokens.append(configured_token)
    port = settings.port or ANY_PORT
    with run_server(settings.host, port, create_page_routes(), create_api_routes(backend), tokens) as address:
        if not is_loopback(address.host):
            logger.warning("The dashboard is open to the network, and its token and data travel unencrypted.")
        host = _LOOPBACK_BY_WILDCARD_ADDRESS.get(address.host, address.host)
        if ":" in host:
            host = f"[{host}]"
        yield f"http://{host}:{address.port}/#token={url_token}"
