"""The models that are used when the user gives no formula."""

from typing import NamedTuple

from remwatch.engine.data.events import DIRECTED, TWO_MODE, UNDIRECTED

# A monitor's default half-life is its window width divided by this.
HALF_LIVES_PER_WINDOW = 20

_BATCH_FORMULAS = {
    DIRECTED: "inertia(scaling='std') + reciprocity(scaling='std') + transitivity(scaling='std')",
    UNDIRECTED: "inertia(scaling='std') + shared_partners(scaling='std')",
    TWO_MODE: "inertia(scaling='log') + indegree_receiver(scaling='log')",
}


class MonitorDefaults(NamedTuple):
    """The formula and likelihood that a monitor uses for one network type."""

    formula: str
    likelihood: str


# A monitor's terms cover three time scales: a dyad's full history, the most recent partners, and recent events.
# The terms without a `memory` argument use the model's memory.
_LONG_TERM_INERTIA = "inertia(scaling='log', memory='full')"
_SHORT_TERM_INERTIA = "inertia(scaling='log')"
MONITOR_DEFAULTS = {
    DIRECTED: MonitorDefaults(
        f"{_LONG_TERM_INERTIA} + rank_sent() + rank_received() + {_SHORT_TERM_INERTIA} + reciprocity(scaling='log')",
        "choice",
    ),
    UNDIRECTED: MonitorDefaults(f"{_LONG_TERM_INERTIA} + {_SHORT_TERM_INERTIA}", "interval"),
    TWO_MODE: MonitorDefaults(
        f"{_LONG_TERM_INERTIA} + rank_sent() + {_SHORT_TERM_INERTIA} + indegree_receiver(scaling='log')",
        "choice",
    ),
}


def get_default_formula(network: str, likelihood: str) -> str:
    """Return the default formula of batch analyses for a `network` type and a `likelihood`."""
    if likelihood != "rate":
        return _BATCH_FORMULAS[network]
    if network == DIRECTED:
        return "outdegree_sender(scaling='log') + indegree_sender(scaling='log')"
    return "outdegree_sender(scaling='log')"
