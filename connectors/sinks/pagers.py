"""The paging services of apprise, and how each is told to open and to resolve the page of one incident.

A page's key depends only on the incident id, so resolving it needs no state and works after a restart.
"""

from copy import copy
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import requests
from apprise import NotifyBase, NotifyType
from apprise.plugins.jira import JIRA_API_LOOKUP
from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

from remwatch.connectors.sinks.base import DeliveryError, HttpStatusError


@dataclass(frozen=True)
class Pager:
    """Describes a service on which each message would open a page unless it has the key of an existing one."""

    key_attribute: str | None  # the plugin's attribute for that key; None if apprise cannot resolve a page
    trigger_type: NotifyType = NotifyType.WARNING
    opsgenie_urls: dict[str, str] | None = None  # by region, for a service with the Opsgenie alert API

    def configure_trigger(self, service: NotifyBase, incident_id: str) -> NotifyBase:
        """Return a copy of `service` that opens the page of `incident_id`. A key in the URL becomes a prefix."""
        plugin: Any = copy(service)
        if self.key_attribute:
            prefix = getattr(plugin, self.key_attribute) or "remwatch"
            setattr(plugin, self.key_attribute, f"{prefix}-{incident_id}")
        if self.opsgenie_urls:
            # A second request with the same alias is deduplicated, so the first must name all responders.
            plugin.batch_size = plugin.default_batch_size
        configured: NotifyBase = plugin
        return configured

    def configure_resolution(self, service: NotifyBase, incident_id: str) -> NotifyBase:
        """Return a copy of `service` that resolves the page of `incident_id` when it is sent `NotifyType.SUCCESS`."""
        configured = self.configure_trigger(service, incident_id)
        plugin: Any = configured
        plugin.action = "map"
        plugin.status = None  # SIGNL4 prefers a status in the URL to the action
        return configured

    def close_opsgenie_alert(self, plugin: Any, note: str) -> None:
        """Close the alert with the alias of `plugin`, and attach `note`.

        apprise closes an alert by the id of the request that created it. That is not the id of the alert, and apprise
        keeps it only in memory.
        """
        assert self.opsgenie_urls
        payload = {"source": plugin.app_desc, "note": note}
        if plugin.user:
            payload["user"] = plugin.user
        try:
            response = requests.post(
                f"{self.opsgenie_urls[plugin.region_name]}/{quote(plugin.alias, safe='')}/close",
                params={"identifierType": "alias"},
                json=payload,
                headers={"Authorization": f"GenieKey {plugin.apikey}", "User-Agent": plugin.app_id},
                verify=plugin.verify_certificate,
                timeout=plugin.request_timeout,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            raise DeliveryError(f"Closing the alert failed with {type(error).__name__}.") from None
        if not 200 <= response.status_code < 300:
            raise HttpStatusError(response.status_code)


# By the class name of the apprise plugin.
PAGERS = {
    "NotifyAmonit": Pager("alias"),
    "NotifyBetterStack": Pager(None),
    "NotifyFireHydrant": Pager("dedup"),
    "NotifyGoAlert": Pager("dedup"),
    "NotifyILert": Pager("dedup"),
    "NotifyIncidentIO": Pager("dedup"),
    "NotifyJira": Pager("alias", opsgenie_urls=JIRA_API_LOOKUP),
    "NotifyOpsgenie": Pager("alias", opsgenie_urls=OPSGENIE_API_LOOKUP),
    "NotifyOpsiMate": Pager("dedup"),
    "NotifyPagerDuty": Pager("dedup"),
    "NotifyPagerTree": Pager("thirdparty"),
    "NotifySIGNL4": Pager("external_id"),
    "NotifySpike": Pager(None),
    "NotifySplunk": Pager("entity_id", NotifyType.FAILURE),  # only its type CRITICAL is certain to open an incident
    "NotifySquadcast": Pager("dedup"),
    "NotifyTeamPager": Pager("dedup"),
    "NotifyXMatters": Pager(None),
}


def find_pager(service: NotifyBase) -> Pager | None:
    """Return the entry of `PAGERS` for `service`, or None if it does not page."""
    class_name = type(service).__name__
    if class_name == "NotifyBetterStack" and service.host:  # a URL with a host sends to its log service
        return None
    return PAGERS.get(class_name)
