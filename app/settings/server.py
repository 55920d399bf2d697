"""Settings of the dashboard and of the health and metrics endpoints."""

import re
from typing import Annotated

from pydantic import Field, PlainValidator

from remwatch.settings.base import Settings, define_setting

_DEFAULT_HOST = "127.0.0.1"
_MAX_PORT = 65_535
_ADDRESS = re.compile(r"(?:(?P<host>[\w.-]+)?:)?(?P<port>\d{1,5})")


def _parse_address(value: object) -> tuple[str, int]:
    """Return the host and the port of `value`, which has the form [HOST:]PORT."""
    match = _ADDRESS.fullmatch(str(value))
    if not match or int(match["port"]) > _MAX_PORT:
        raise ValueError("expected a port, or a host and a port such as 127.0.0.1:9464")
    return match["host"] or _DEFAULT_HOST, int(match["port"])


class DashboardSettings(Settings):
    """The address of the dashboard."""

    host: Annotated[str, Field(pattern=r"^[A-Za-z0-9:][A-Za-z0-9:.-]{0,62}$")] = define_setting(
        _DEFAULT_HOST,
        "ADDRESS",
        "The address on which the dashboard listens. On any but a loopback address, its access token crosses the "
        "network unencrypted.",
    )
    port: Annotated[int, Field(ge=0, le=_MAX_PORT)] | None = define_setting(
        None, "PORT", "The port on which the dashboard listens.", default_text="a free port"
    )


class ServingSettings(DashboardSettings):
    """The HTTP servers of a monitor."""

    serve: bool = define_setting(False, None, "Serve the monitor's dashboard, and print its URL.")
    listen: Annotated[tuple[str, int], PlainValidator(_parse_address)] | None = define_setting(
        None,
        "[HOST:]PORT",
        f"Serve /health and /metrics at this address, without authentication. The default host is {_DEFAULT_HOST}.",
    )
