"""Settings of simulated histories and of the simulation study."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from remwatch.settings.analyses import ClusterSettings, ModelSettings
from remwatch.settings.base import Settings, TimestampText, define_setting

_AS_PUBLISHED_DESCRIPTION = "Use the signed difference in the attribute z, as the results of the paper's authors do."
_SEED_DESCRIPTION = "The random seed of the simulation."


def _copy_model_setting(name: str) -> Any:
    """Return a field with the default and the documentation of the model setting `name`, but not its validators."""
    field = ModelSettings.model_fields[name]
    return define_setting(field.default, field.title, str(field.description))


class SimulationSettings(Settings):
    """The settings of `simulate`."""

    scenario: Literal["constant", "cyclic", "gradual", "mixed", "step"] | None = define_setting(
        None,
        None,
        "How the effects change over time: one of the paper's four scenarios, or a 'step' in one effect.",
        default_text="constant",
    )
    model: str | None = define_setting(
        None, "FORMULA", "The model formula to simulate. It requires `parameters`.", default_text="the paper's model"
    )
    parameters: Any = define_setting(
        None,
        "VALUES",
        "The coefficients: comma-separated numbers with the baseline first, or a CSV file of estimates from fit or "
        "windows.",
    )
    events: Annotated[int, Field(ge=1, le=100_000_000)] = define_setting(
        10_000, "N", "The number of events to simulate."
    )
    seed: Annotated[int, Field(ge=0)] = define_setting(0, "N", _SEED_DESCRIPTION)
    actors: Any = define_setting(
        None, "FILE|N", "An actor table, or a number of actors with a random attribute z.", default_text="30"
    )
    step_term: Annotated[int, Field(ge=0)] | None = define_setting(
        None,
        "N",
        "The position of the term whose effect changes in the step scenario, or 0 for the baseline.",
        default_text="the last term",
    )
    step_size: Annotated[float, Field(allow_inf_nan=False)] = define_setting(
        0.3, "X", "The amount that the step scenario adds to the effect."
    )
    step_at: Annotated[int, Field(ge=1)] | None = define_setting(
        None,
        "N",
        "The number of the first event with the changed effect in the step scenario.",
        default_text="after 60% of the events",
    )
    as_published: bool = define_setting(False, None, _AS_PUBLISHED_DESCRIPTION)
    begin: TimestampText | None = define_setting(
        None, "TIME", "The time at which the simulated history starts.", default_text="0"
    )
    likelihood: Literal["interval", "ordinal", "choice", "rate"] = _copy_model_setting("likelihood")
    memory: str = _copy_model_setting("memory")
    terms: Any = _copy_model_setting("terms")
    dyads: Any = _copy_model_setting("dyads")
    allowed: Any = _copy_model_setting("allowed")
    timezone: str = _copy_model_setting("timezone")
    undirected: bool = _copy_model_setting("undirected")
    two_mode: bool = _copy_model_setting("two_mode")
    outcome: str | None = define_setting(
        None, "TYPE", "The type of the simulated events, for terms that count only one type."
    )
    out: Path | None = define_setting(
        None, "FILE", "Write the simulated events to this CSV or Parquet file. Without it, the command prints them."
    )


class SimulationStudySettings(ClusterSettings):
    """The settings of `simulation_study`."""

    histories: Annotated[int, Field(ge=2, le=10_000)] = define_setting(
        200, "N", "The number of histories to simulate for each of the four scenarios."
    )
    events: Annotated[int, Field(ge=2000, le=100_000)] = define_setting(
        10_000, "N", "The number of events in each simulated history."
    )
    seed: Annotated[int, Field(ge=0)] = define_setting(0, "N", _SEED_DESCRIPTION)
    actors: Any = define_setting(
        None, "FILE", "An actor table with a numeric column z.", default_text="30 actors with a random z"
    )
    as_published: bool = define_setting(False, None, _AS_PUBLISHED_DESCRIPTION)
    out: Path | None = define_setting(
        None, "FILE", "The path of the HTML report with the figures.", default_text="study.html on the command line"
    )
