"""Tests of the apprise sink, against an SMTP server and an HTTP server on loopback."""

import json
import re
import socket
import sys
from dataclasses import replace

import pytest
from apprise.plugins import N_MGR
from requests.adapters import HTTPAdapter

from remwatch.connectors.sinks.apprise_sink import AppriseSink
from remwatch.connectors.sinks.base import PartialDeliveryError
from remwatch.connectors.sinks.pagers import PAGERS
from remwatch.engine.errors import SettingsError

from fake_sinks import FAST_RETRY_POLICY, NO_DRAIN_POLICY, AlertStore, SmtpServer, create_notification
from monitor_process import wait_until

ACTOR = "<!channel> @here <a href='x'>*Zoë*</a> & [pay](https://example.org) ana@example.org"


@pytest.fixture(autouse=True)
def restrict_to_loopback(inbox, monkeypatch):
    """Send every HTTP request of apprise to `inbox`, and fail on a lookup of any host but 127.0.0.1.

    Most services have a fixed host. The header X-Original-Url tells which URL apprise has requested.
    """
    send = HTTPAdapter.send
    getaddrinfo = socket.getaddrinfo
    external_hosts = []

    def send_to_inbox(adapter, request, **options):
        request.headers["X-Original-Url"] = request.url
        request.url = inbox.url + request.path_url
        return send(adapter, request, **options | {"proxies": {}})

    def resolve_loopback_only(host, *arguments, **options):
        if host != "127.0.0.1":
            external_hosts.append(host)
            raise socket.gaierror(f"Tests must not resolve {host}.")
        return getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(HTTPAdapter, "send", send_to_inbox)
    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    yield
    assert not external_hosts


@pytest.mark.slow
def test_mail_escapes_names_in_plain_text_and_html(tmp_path):
    store = AlertStore(tmp_path, 'sales "é"\r\nBcc: <b>x</b>').add_alerts("a firing", message=f"Mostly {ACTOR}.")
    with SmtpServer() as smtp:
        store.deliver_alerts(
            apprise=[f"{smtp.url}&to=plain@example.org", f"{smtp.url}&to=html@example.org&format=html"]
        )
    (plain_mail,) = smtp.messages_by_recipient.pop("plain@example.org")
    (html_mail,) = smtp.messages_by_recipient.pop("html@example.org")
    assert smtp.messages_by_recipient == {}
    assert plain_mail["Bcc"] is None
    assert plain_mail["Subject"] == "remwatch alert a: firing, delayed"
    assert plain_mail.get_content_type() == "text/plain"
    assert plain_mail.get_content().strip() == rf'In sales "é"\r\nBcc: <b>x</b>: Mostly {ACTOR}.'
    markup = html_mail.get_body("html").get_content()
    assert "&lt;!channel&gt;" in markup
    assert "<" not in markup


@pytest.mark.parametrize(
    "url",
    [
        "slack://T000/B000/XXXX",
        "slack://T000/B000/XXXX?format=markdown",
        f"discord://{'1' * 18}/{'x' * 64}",
        f"discord://{'1' * 18}/{'x' * 64}?format=markdown",
        "mmost://127.0.0.1/token",
        "gchat://space/key/token",
        "workflows://127.0.0.1/flow/signature",
    ],
    ids=lambda url: url.partition(":")[0],
)
def test_chat_message_contains_no_mention_or_link(url, inbox):
    inbox.response_body = b"ok"
    AppriseSink(url, {}).send_notification(create_notification("firing", text=ACTOR))
    (request,) = inbox.requests
    body = json.dumps(json.loads(request.body), ensure_ascii=False)
    assert "Zoë" in body
    assert "ana@example" in body
    assert not re.search(r"<!|<a|@here|\]\(|://example", body)
    assert '"mrkdwn": false' in body or "*Zoë*" not in body


def list_mailed_states(smtp):
    """Return the states in the subjects of the mail that `smtp` has received, by the recipient's local part."""
    return {
        address.partition("@")[0]: [re.search(r": (\w+)", message["Subject"])[1] for message in messages]
        for address, messages in smtp.messages_by_recipient.items()
    }


def retry_failing_sink(store, urls):
    """Run a dispatcher until it has attempted both alerts of `store` repeatedly at the sink that fails."""
    with store.run_dispatcher(NO_DRAIN_POLICY, apprise=urls) as dispatcher:
        wait_until(lambda: any(worker.failure_count >= 6 for worker in dispatcher.outboxes))
        wait_until(lambda: all(worker.failure_count or not worker.pending for worker in dispatcher.outboxes))


@pytest.mark.slow
def test_rejected_mail_recipient_causes_no_duplicates_across_restarts(tmp_path):
    store = AlertStore(tmp_path).add_alerts("a firing", "a resolved")
    expected = ["firing", "resolved"]
    with SmtpServer(rejected_addresses=["bobb@example.org"]) as smtp:
        shared_url = f"{smtp.url}&to=ann@example.org,bobb@example.org,cem@example.org"
        urls = [shared_url, f"{smtp.url}&to=dan@example.org"]
        for _ in range(2):
            retry_failing_sink(store, urls)
            assert list_mailed_states(smtp) == {"ann": expected, "cem": expected, "dan": expected}
        status, problem = store.read_deliveries("status, problem")[0]
        assert status == "pending"
        assert problem.startswith("Only some recipients have accepted the alert.")

        store.deliver_alerts(apprise=[url.replace("bobb", "bob") for url in urls])
    assert list_mailed_states(smtp) == dict.fromkeys(["ann", "bob", "cem", "dan"], expected)
    assert set(store.read_deliveries("status")) == {("delivered",)}


def send_partially(url, notification):
    """Send `notification` with a new sink, which must fail in part. Return the notification for the next attempt."""
    with pytest.raises(PartialDeliveryError) as raised:
        AppriseSink(url, {}).send_notification(notification)
    return replace(notification, receipts=raised.value.receipts)


@pytest.mark.parametrize(
    "recipients",
    [
        "to=ann@example.org&cc=bob@example.org",
        "to=ann@example.org&bcc=bob@example.org",
        "to=bob@example.org&cc=ann@example.org",
        "to=ann@example.org,bob@example.org&retry=2&wait=0",
    ],
)
def test_retry_sends_mail_only_to_recipient_that_failed(recipients):
    with SmtpServer(rejected_addresses=["bob@example.org"]) as smtp:
        url = f"{smtp.url}&{recipients}"
        notification = send_partially(url, send_partially(url, create_notification("firing")))
        smtp.rejected_addresses.clear()
        AppriseSink(url, {}).send_notification(notification)
    assert list_mailed_states(smtp) == {"ann": ["firing"], "bob": ["firing"]}


@pytest.mark.parametrize(
    "url",
    [
        "slack://T000/B000/XXXX/%23working/%23failing",
        "mmost://127.0.0.1/token?channels=working,failing",
        "ntfy://127.0.0.1/working/failing?mode=private",
    ],
    ids=lambda url: url.partition(":")[0],
)
def test_retry_sends_chat_message_only_to_channel_that_failed(url, inbox):
    inbox.response_body = b"ok"
    inbox.status_by_substring[b"failing"] = 404
    notification = send_partially(url, send_partially(url, create_notification("firing")))
    inbox.status_by_substring.clear()
    AppriseSink(url, {}).send_notification(notification)
    assert [request.status for request in inbox.requests if b"working" in request.body] == [200]
    assert [request.status for request in inbox.requests if b"failing" in request.body] == [404, 404, 200]


@pytest.mark.parametrize("separator", [" ", ",", "\n"])
def test_several_urls_in_one_value_are_rejected(separator):
    with pytest.raises(SettingsError, match="One value contains 2 URLs"):
        AppriseSink(f"json://127.0.0.1/a{separator}json://127.0.0.1/b", {})


# A URL, the JSON fields for the page's key and for the action, and the actions that open and resolve the page.
RESOLVING_PAGERS = [
    ("amonit://token@instance", "alias", "action", "trigger", "resolve"),
    ("firehydrant://token", "idempotency_key", "status", "OPEN", "CLOSED"),
    ("goalert://127.0.0.1/ab12cd34-ab12-4c5d-8e9f-0123456789ab", "dedup", "action", None, "close"),
    ("ilert://key", "alertKey", "eventType", "ALERT", "RESOLVE"),
    ("incidentio://source/token", "deduplication_key", "status", "firing", "resolved"),
    ("opsimate://key@127.0.0.1", "id", "status", "firing", "resolved"),
    ("pagerduty://key@token", "dedup_key", "event_action", "trigger", "resolve"),
    ("pagerduty://key@token?action=trigger&dedup=team", "dedup_key", "event_action", "trigger", "resolve"),
    ("pagertree://int_1234567", "id", "event_type", "create", "resolve"),
    ("signl4://secret", "X-S4-ExternalID", "X-S4-Status", None, "resolved"),
    ("signl4://secret?status=new", "X-S4-ExternalID", "X-S4-Status", "new", "resolved"),
    ("splunk://route@key", "entity_id", "message_type", "CRITICAL", "RECOVERY"),
    ("squadcast://key", "event_id", "status", "trigger", "resolve"),
    ("teampager://1234567890/tpwh_secret", "dedupKey", "status", "firing", "resolved"),
]


def send_with_restarts(url, *alerts):
    """Send each of `alerts`, such as 'a firing', with a new sink, unless the sink omits its state."""
    for alert in alerts:
        incident_id, state = alert.split()
        sink = AppriseSink(url, {})
        if sink.accepts_state(state):
            sink.send_notification(create_notification(state, text=f"Text of {alert}.", incident_id=incident_id))


def list_pagerduty_events(inbox):
    payloads = [json.loads(request.body) for request in inbox.requests if request.status == 200]
    return [(payload["event_action"], payload["dedup_key"]) for payload in payloads]


@pytest.mark.parametrize(("url", "key_field", "action_field", "trigger", "resolve"), RESOLVING_PAGERS)
def test_pager_opens_and_resolves_one_page_per_incident(inbox, url, key_field, action_field, trigger, resolve):
    inbox.response_body = b"{}"
    send_with_restarts(url, "a firing", "b firing", "a updated", "a resolved", "b resolved")
    payloads = [json.loads(request.body) for request in inbox.requests]
    assert [payload.get(action_field) for payload in payloads] == [trigger, trigger, resolve, resolve]
    keys = [payload[key_field] for payload in payloads]
    assert keys[0] != keys[1]
    assert keys[2:] == keys[:2]


@pytest.mark.parametrize(
    ("url", "api_url"),
    [
        ("opsgenie://key/@ann/@bob", "https://api.opsgenie.com/v2/alerts"),
        ("opsgenie://key/@ann/@bob?region=eu", "https://api.eu.opsgenie.com/v2/alerts"),
        ("jira://key/@ann/@bob", "https://api.atlassian.com/jsm/ops/integration/v2/alerts"),
    ],
)
def test_opsgenie_alert_is_closed_by_alias(inbox, url, api_url):
    inbox.status = 202
    inbox.response_body = b'{"requestId": "not-the-alert-id"}'
    send_with_restarts(url, "a firing", "a updated", "a resolved")
    create_request, close_request = inbox.requests
    alert = json.loads(create_request.body)
    assert create_request.headers["x-original-url"] == api_url
    assert alert["alias"] == "remwatch-a"
    assert [responder["username"] for responder in alert["responders"]] == ["ann", "bob"]
    assert close_request.headers["x-original-url"] == f"{api_url}/remwatch-a/close?identifierType=alias"
    assert close_request.headers["authorization"] == "GenieKey key"
    assert json.loads(close_request.body)["note"] == "Text of a resolved."


@pytest.mark.parametrize(
    ("url", "expected_count"),
    [
        ("betterstack://token/ann@example.org", 1),
        (f"spike://{'a' * 32}", 1),
        ("xmatters://key@127.0.0.1/integration", 1),
        ("betterstack://token@127.0.0.1", 3),  # logs, not pages
    ],
)
def test_pager_without_resolution_gets_only_firing_alert(inbox, url, expected_count):
    send_with_restarts(url, "a firing", "a updated", "a resolved")
    assert len(inbox.requests) == expected_count


def test_pager_table_has_every_plugin_with_deduplication_key():
    plugins = {plugin.__name__: plugin for plugin in N_MGR.plugins()}
    keyed_plugins = {name for name, plugin in plugins.items() if {"dedup", "alias"} & plugin.template_args.keys()}
    assert keyed_plugins <= PAGERS.keys() <= plugins.keys()


@pytest.mark.slow
def test_page_is_resolved_after_monitor_restart(inbox, tmp_path):
    store = AlertStore(tmp_path)
    for alerts in (["a firing", "a updated"], ["a resolved"]):
        store.add_alerts(*alerts).deliver_alerts(apprise="pagerduty://key@token")
    assert list_pagerduty_events(inbox) == [("trigger", "remwatch-a"), ("resolve", "remwatch-a")]
    assert store.read_deliveries("status, attempts") == [("delivered", 1), ("omitted", 0), ("delivered", 1)]


@pytest.mark.slow
def test_page_is_resolved_again_if_resolution_bypassed_trigger(inbox, tmp_path):
    inbox.responses = [400] * FAST_RETRY_POLICY.rejected_attempts_before_bypass
    AlertStore(tmp_path).add_alerts("a firing", "a resolved").deliver_alerts(apprise="pagerduty://key@token")
    assert [action for action, _ in list_pagerduty_events(inbox)] == ["resolve", "trigger", "resolve"]


@pytest.mark.slow
def test_missing_apprise_error_names_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    monkeypatch.delitem(sys.modules, AppriseSink.__module__)
    with pytest.raises(SettingsError, match=r"pip install 'remwatch\[apprise\]'"):
        AlertStore(tmp_path).deliver_alerts(apprise="json://127.0.0.1")
