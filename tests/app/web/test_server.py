"""The HTTP server's error responses, limits and shutdown."""

import socket

import pytest
import urllib3
from starlette.responses import JSONResponse
from starlette.routing import Route

from remwatch.engine.errors import InputError, SettingsError
from remwatch.web.application import MAX_BODY_BYTES, read_json_object
from remwatch.web.server import ANY_PORT, run_server


async def echo_body(request):
    return JSONResponse(await read_json_object(request))


def raise_input_error(request):
    raise InputError("Cannot read '\ud800'.")


def raise_unexpected_error(request):
    raise ZeroDivisionError("internal detail")


ROUTES = [
    Route("/echo", echo_body, methods=["POST"]),
    Route("/invalid", raise_input_error),
    Route("/broken", raise_unexpected_error),
]


@pytest.fixture(scope="module")
def send_request():
    with run_server("127.0.0.1", ANY_PORT, private_routes=ROUTES, tokens=["secret"]) as address:

        def send(method, path, body=None, token="secret"):
            headers = {"Authorization": f"Bearer {token}"}
            with urllib3.PoolManager() as pool:  # a new connection, because uvicorn closes one after status 500
                return pool.request(method, f"http://127.0.0.1:{address.port}{path}", body=body, headers=headers)

        yield send


def test_input_error_gives_400_with_its_message(send_request):
    response = send_request("GET", "/invalid")
    assert (response.status, response.data) == (400, b"Cannot read '?'.")


def test_unexpected_error_gives_500_without_details(send_request):
    response = send_request("GET", "/broken")
    assert (response.status, response.data) == (500, b"Internal Server Error")
    assert response.headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize("body", [b"", b"[1]", b"{", b"\xff", b"[" * 100_000], ids=len)
def test_body_that_is_no_json_object_gives_400(send_request, body):
    response = send_request("POST", "/echo", body)
    assert response.status == 400
    assert response.data.startswith(b"Send a JSON object")


def test_body_over_the_limit_gives_413(send_request):
    assert send_request("POST", "/echo", b"{}".ljust(MAX_BODY_BYTES)).status == 200
    assert send_request("POST", "/echo", b"{}".ljust(MAX_BODY_BYTES + 1)).status == 413


def test_unknown_path_lists_routes_only_with_the_token(send_request):
    assert send_request("GET", "/nothing", token="wrong").status == 401
    response = send_request("GET", "/nothing")
    assert response.status == 404
    assert b"/echo" in response.data


def test_fixed_port_is_refused_while_in_use_and_free_after_exit():
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        port = other_server.getsockname()[1]
        with pytest.raises(SettingsError, match=f"Cannot listen at 127.0.0.1:{port}"), run_server("127.0.0.1", port):
            pass
    for _ in range(2):
        with run_server("127.0.0.1", port):
            assert urllib3.request("GET", f"http://127.0.0.1:{port}/").status == 404
