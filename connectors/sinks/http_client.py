"""The HTTP client of the sinks: one attempt per request, no redirects, and no URL in errors or logs."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from contextvars import ContextVar
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, LocationParseError, ReadTimeoutError
from urllib3.util import Url, parse_url

from remwatch.connectors.sinks.base import DeliveryError, HttpStatusError
from remwatch.engine.errors import SettingsError

_PRINTABLE_ASCII = re.compile("[!-~]+")
_HOST = re.compile(r"[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[\da-f:.]+\]")

# These loggers quote the path and the query. Only the records of requests made by this module are dropped.
_is_request_active = ContextVar("is_request_active", default=False)
for _name in ("urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager", "urllib3.util.retry"):
    logging.getLogger(_name).addFilter(lambda _: not _is_request_active.get())


class HttpEndpoint:
    """An HTTP or HTTPS URL that accepts JSON. A user and password in the URL are sent as basic authentication."""

    def __init__(self, url: str, timeout_seconds: float) -> None:
        parsed_url = _parse_http_url(url)
        self.host = str(parsed_url.netloc)  # with the port
        self._url = parsed_url._replace(auth=None, fragment=None)
        self._timeout_seconds = timeout_seconds
        self._headers = {"Content-Type": "application/json", "User-Agent": "remwatch"}
        self._headers |= urllib3.make_headers(basic_auth=_decode_credentials(parsed_url))

    @property
    def path(self) -> str:
        """The path of the URL, or an empty string."""
        return self._url.path or ""

    def post_json(self, body: bytes, headers: Mapping[str, str] | None = None, path: str | None = None) -> None:
        """Post `body` with the additional `headers`, and raise `DeliveryError` unless the status is 2xx.

        `path` replaces the path of the URL. The response body is not read.
        """
        with self._send_request("POST", path, body, headers or {}):
            pass

    def read_body(self, path: str, max_bytes: int) -> bytes:
        """Return up to `max_bytes` of the response to a GET of `path`. Raise `DeliveryError` unless it is 2xx."""
        with self._send_request("GET", path, None, {}) as response:
            return response.read(max_bytes)

    @contextmanager
    def _send_request(
        self, method: str, path: str | None, body: bytes | None, headers: Mapping[str, str]
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        url = self._url._replace(path=path or self.path).url
        try:
            with _is_request_active.set(True), self._create_pool() as pool:
                # A redirect would forward the signature and the credentials, or turn the POST into a GET.
                response = pool.request(
                    method, url, body, headers={**self._headers, **headers}, redirect=False, preload_content=False
                )
                with closing(response):
                    if not 200 <= response.status < 300:
                        raise HttpStatusError(response.status, _parse_retry_after(response))
                    yield response
        except HTTPError as error:  # its message may quote the URL
            raise DeliveryError(self._describe_failure(error)) from None

    def _create_pool(self) -> urllib3.PoolManager:
        """Return a new pool, which honours the variables `http_proxy`, `https_proxy` and `no_proxy`.

        Alerts are too infrequent to keep a connection open.
        """
        proxy = getproxies().get(str(self._url.scheme))
        if not proxy or proxy_bypass(self.host):
            return urllib3.PoolManager(timeout=self._timeout_seconds, retries=False)
        proxy_url = parse_url(proxy if "://" in proxy else f"http://{proxy}")
        return urllib3.ProxyManager(
            proxy_url._replace(auth=None).url,
            proxy_headers=urllib3.make_headers(proxy_basic_auth=_decode_credentials(proxy_url)),
            timeout=self._timeout_seconds,
            retries=False,
        )

    def _describe_failure(self, error: BaseException) -> str:
        """Return the operating system's description of the root cause of `error`."""
        cause: BaseException | None = error
        while cause:
            if isinstance(cause, ReadTimeoutError | TimeoutError):
                return f"No response within {self._timeout_seconds:g} s."
            if isinstance(cause, OSError) and cause.strerror:
                return f"{cause.strerror}."
            cause = cause.__cause__ or cause.__context__
        return "The connection failed."


def _parse_http_url(url: str) -> Url:
    error = SettingsError("Expected a URL such as https://HOST/PATH, with spaces and accents percent-encoded.")
    try:
        parsed_url = parse_url(url)
    except LocationParseError:  # its message quotes the URL
        raise error from None
    has_valid_address = _HOST.fullmatch(parsed_url.host or "") and parsed_url.port != 0
    if not (_PRINTABLE_ASCII.fullmatch(url) and parsed_url.scheme in ("http", "https") and has_valid_address):
        raise error
    return parsed_url


def _decode_credentials(url: Url) -> str | None:
    """Return 'user:password' in Latin-1, which `make_headers` encodes back to the percent-encoded bytes of `url`."""
    return unquote(url.auth, "latin-1") if url.auth else None


def _parse_retry_after(response: urllib3.BaseHTTPResponse) -> float:
    """Return the seconds that the Retry-After header of `response` requests, or 0 if it is missing or invalid."""
    try:
        return urllib3.Retry().get_retry_after(response) or 0.0
    except InvalidHeader:
        return 0.0
