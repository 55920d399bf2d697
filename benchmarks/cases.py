"""The streams and models of wide.py. The formulas use remstats' names, so that R accepts them too."""

from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
from pyarrow import csv
from streams import generate_stream


def _join_standardized_terms(*names: str) -> str:
    return " + ".join(f"{name}(scaling='std')" for name in names)


COUNT_MODEL = _join_standardized_terms("inertia", "reciprocity", "otp")
DEGREE_MODEL = f"{COUNT_MODEL} + {_join_standardized_terms('outdegreeSender', 'indegreeReceiver')}"
FIFTEEN_TERM_MODEL = (
    f"{DEGREE_MODEL} + {_join_standardized_terms('itp', 'osp', 'isp', 'indegreeSender', 'outdegreeReceiver')}"
    " + rrankSend() + rrankReceive() + recencyContinue() + same('team') + difference('age')"
)
CHOICE_MODEL = f"{COUNT_MODEL} + {_join_standardized_terms('indegreeReceiver')}"
RATE_MODEL = _join_standardized_terms("outdegreeSender", "indegreeSender")


@dataclass(frozen=True)
class Case:
    """A synthetic stream, and the model and settings with which it is analyzed."""

    name: str
    event_count: int = 5000
    actor_count: int = 50
    model: str = COUNT_MODEL
    has_hubs: bool = False
    events_per_timestamp: int = 1
    settings: dict[str, object] = field(default_factory=dict)

    def write_files(self, directory: Path) -> dict[str, object]:
        """Write events.csv and actors.csv to `directory`, and return the settings of an analysis."""
        events = generate_stream(
            self.event_count, self.actor_count, self.has_hubs, self.events_per_timestamp, seed=self.event_count
        )
        csv.write_csv(events, directory / "events.csv")
        actor_ids = range(self.actor_count)
        teams = [actor_id % 4 for actor_id in actor_ids]
        ages = [actor_id * 7 % 40 for actor_id in actor_ids]
        csv.write_csv(pa.table({"actor": actor_ids, "team": teams, "age": ages}), directory / "actors.csv")
        return {"model": self.model, "actors": str(directory / "actors.csv"), **self.settings}


CASES = (
    Case("Three counts"),
    Case("Dense", event_count=20_000, actor_count=15),
    Case("Sparse", event_count=600, actor_count=200),
    Case("Five hubs", has_hubs=True),
    Case("Ten events a timestamp", event_count=20_000, events_per_timestamp=10),
    Case("With degrees", model=DEGREE_MODEL),
    Case("15 terms", event_count=2000, model=FIFTEEN_TERM_MODEL),
    Case("Window memory", settings={"memory": "window:500"}),
    Case("Decay", settings={"memory": "decay:500"}),
    Case("Ordinal", settings={"likelihood": "ordinal"}),
    Case("Choice", event_count=20_000, actor_count=200, model=CHOICE_MODEL, settings={"likelihood": "choice"}),
    Case("Rate", event_count=20_000, actor_count=200, model=RATE_MODEL, settings={"likelihood": "rate"}),
    Case("Undirected", model=_join_standardized_terms("inertia", "sp"), settings={"undirected": True}),
)
