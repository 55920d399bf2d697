"""The webhook sink, which follows the Standard Webhooks specification."""

import hmac
import time
from base64 import b64decode, b64encode
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, override

from remwatch.connectors.credentials import read_secret
from remwatch.connectors.sinks.base import (
    DEFAULT_TIMEOUT_SECONDS,
    AlertSink,
    DeliveryError,
    FailureType,
    HttpStatusError,
    Notification,
    encode_json,
)
from remwatch.connectors.sinks.http_client import HttpEndpoint
from remwatch.engine.errors import SettingsError

SECRET_VARIABLE = "REMWATCH_WEBHOOK_SECRET"


class WebhookSink(AlertSink):
    """Posts each notification as signed JSON."""

    def __init__(self, url: str, settings: Mapping[str, Any], timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self._endpoint = HttpEndpoint(url, timeout_seconds)
        self._signing_keys = _parse_signing_keys(read_secret(SECRET_VARIABLE, settings["webhook_secret_file"]))
        self.target = self._endpoint.host

    @override
    def send_notification(self, notification: Notification) -> None:
        body = encode_json(
            {
                "type": f"alert.{notification.state}",
                "timestamp": notification.queued_at,
                "data": notification.build_payload(),
            }
        )
        try:
            self._endpoint.post_json(body, self._build_headers(notification.id, body))
        except HttpStatusError as error:
            if error.status == HTTPStatus.GONE:
                raise DeliveryError("Disabled after HTTP status 410.", FailureType.GONE) from None
            raise

    def _build_headers(self, delivery_id: str, body: bytes) -> dict[str, str]:
        """Return the headers that sign `body` with each key. The timestamp is that of this attempt."""
        timestamp = str(int(time.time()))
        signed_content = f"{delivery_id}.{timestamp}.".encode() + body
        digests = [hmac.digest(key, signed_content, "sha256") for key in self._signing_keys]
        signatures = " ".join(f"v1,{b64encode(digest).decode()}" for digest in digests)
        return {"webhook-id": delivery_id, "webhook-timestamp": timestamp, "webhook-signature": signatures}


def _parse_signing_keys(secrets: str) -> list[bytes]:
    """Decode the space-separated base64 `secrets`. There is more than one during a key rotation."""
    try:
        keys = [_decode_secret(secret) for secret in secrets.split()]
    except ValueError:
        keys = []
    if not (keys and all(keys)):
        raise SettingsError(
            f"A base64 secret is required, in {SECRET_VARIABLE} or `webhook_secret_file`. "
            "Generate one with: echo whsec_$(openssl rand -base64 32)"
        )
    return keys


def _decode_secret(secret: str) -> bytes:
    encoded = secret.removeprefix("whsec_")
    padding_length = -len(encoded) % 4
    return b64decode(encoded + "=" * padding_length, validate=True)
