"""Tests of the sinks' HTTP client: URLs, redirects, timeouts, proxies, TLS and logging."""

import logging
import os
import ssl
from base64 import b64encode

import pytest
import trustme
import urllib3

from remwatch.connectors.sinks.base import DeliveryError
from remwatch.connectors.sinks.http_client import HttpEndpoint
from remwatch.engine.errors import SettingsError

from fake_sinks import RecordingHttpServer

TIMEOUT_SECONDS = 30


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def post_to(url, timeout_seconds=TIMEOUT_SECONDS):
    HttpEndpoint(url, timeout_seconds).post_json(b"{}")


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1/s3cret",
        "ftp://127.0.0.1/s3cret",
        "http:///s3cret",
        "http://127.0.0.1:s3cret/",
        "http://127.0.0.1:0/s3cret",
        "http://127.0.0.1:99999/s3cret",
        "http://127.0.0.1/s3cret s3cret",
        "http://127.0.0.1/s3cret/é",
        "http://127.0.0..1/s3cret",
        "http://[s3cret/",
    ],
)
def test_invalid_url_is_rejected_without_being_quoted(url):
    with pytest.raises(SettingsError, match="Expected a URL") as raised:
        HttpEndpoint(url, TIMEOUT_SECONDS)
    assert "s3cret" not in str(raised.value)


def test_request_keeps_path_and_query_and_sends_credentials_as_basic_auth(inbox):
    post_to(f"http://zo%C3%AB:p%40ss@127.0.0.1:{inbox.server_port}/a%2Fb?sig=x%2By&v=1#fragment")
    (request,) = inbox.requests
    assert request.path == "/a%2Fb?sig=x%2By&v=1"
    assert request.headers["authorization"] == "Basic " + b64encode("zoë:p@ss".encode()).decode()


@pytest.mark.parametrize("status", [302, 307])
def test_redirect_fails_and_is_not_followed(inbox, status):
    with RecordingHttpServer((status, {"Location": inbox.url})) as redirecting:
        with pytest.raises(DeliveryError, match="redirects are not followed"):
            post_to(redirecting.url)
        assert len(redirecting.requests) == 1
    assert not inbox.requests


def test_unresponsive_server_fails_after_timeout(inbox):
    inbox.responding.clear()
    with pytest.raises(DeliveryError, match=r"^No response within 0\.05 s\.$"):
        post_to(inbox.url, timeout_seconds=0.05)


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_proxy_variable_routes_request_through_proxy(inbox, monkeypatch, scheme):
    with RecordingHttpServer() as proxy:
        monkeypatch.setenv("http_proxy", f"{scheme}me:p%40ss@127.0.0.1:{proxy.server_port}")
        post_to(f"{inbox.url}/hook")
    (request,) = proxy.requests
    assert request.path == f"{inbox.url}/hook"
    assert request.headers["proxy-authorization"] == "Basic " + b64encode(b"me:p@ss").decode()
    assert not inbox.requests


def test_no_proxy_variable_bypasses_proxy(inbox, monkeypatch):
    with RecordingHttpServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        post_to(inbox.url)
    assert not proxy.requests
    assert len(inbox.requests) == 1


def test_https_requires_trusted_certificate(inbox, tmp_path, monkeypatch):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    inbox.socket = context.wrap_socket(inbox.socket, server_side=True)
    url = inbox.url.replace("http", "https")
    with pytest.raises(DeliveryError, match="CERTIFICATE_VERIFY_FAILED"):
        post_to(url)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    post_to(url)
    assert len(inbox.requests) == 1


def test_urllib3_logs_requests_of_other_callers_only(inbox, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("urllib3"), "propagate", True)  # an apprise sink turns it off
    with caplog.at_level("DEBUG", "urllib3"):
        post_to(f"{inbox.url}/s3cret")
        urllib3.request("GET", f"{inbox.url}/public")
    assert "/public" in caplog.text
    assert "s3cret" not in caplog.text
