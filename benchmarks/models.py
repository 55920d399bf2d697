"""Timings of the tutorial's fits, and of every effect, memory and likelihood, as a Markdown table.

Usage: models.py [calls] [terms] [settings]
"""

import csv
from functools import partial

import pyarrow as pa
from measure import (
    DATA_DIRECTORY,
    SHARED_DIRECTORY,
    build_options,
    measure_command,
    measure_seconds,
    print_timing,
    print_timing_header,
    run_selected,
)

import remwatch
from remwatch.connectors.parsing.column_mapping import ParseOptions
from remwatch.connectors.sources.table_source import read_events
from remwatch.engine.data.events import DIRECTED
from remwatch.engine.model.effects import CATALOG, Family

CALL_EVENTS = DATA_DIRECTORY / "calls" / "events.csv"
CALL_ACTORS = DATA_DIRECTORY / "calls" / "actors.csv"
CALLS_BEGIN_TIME = 1220733469
MANUFACTURING_ACTOR_COUNT = 167
COUNT_MODEL = "inertia(scaling='log') + reciprocity(scaling='log') + transitivity(scaling='log')"
ARGUMENTS_BY_FAMILY = {Family.ATTRIBUTE: "'z'", Family.COVARIATE: "'z'", Family.COUNT: "scaling='log'"}
SETTING_VALUES = {
    "memory": ("full", "window:7d", "decay:7d", "decay:10m"),
    "likelihood": ("ordinal", "choice"),
    "cluster": ("sender", "message"),
    "ties": ("order",),
    "risk_set": ("active",),
    "longest_gap": ("2h",),
    "by": ("weekday",),
}


def benchmark_calls() -> None:
    """Time the tutorial's models of the phone calls, in Python and as commands."""
    reference_path = SHARED_DIRECTORY / "reference" / "calls" / "fits.csv"
    reference_rows = list(csv.DictReader(reference_path.read_text().splitlines()))
    for case in dict.fromkeys(row["case"] for row in reference_rows):
        rows = [row for row in reference_rows if row["case"] == case]
        settings = {
            "model": " + ".join(row["term"] for row in rows if row["term"] != "baseline"),
            "likelihood": rows[0]["likelihood"],
            "memory": rows[0]["memory"],
            "actors": CALL_ACTORS,
            "begin": CALLS_BEGIN_TIME,
            "as_published": True,
        }
        fit = partial(remwatch.fit, CALL_EVENTS, **settings)
        fit()
        command_cost = measure_command("fit", CALL_EVENTS, *build_options(settings))
        note = f"{command_cost.seconds:.2g} s as a command"
        print_timing(f"Calls, `{case}`: `remwatch.fit`", measure_seconds(fit, run_count=9), note=note)
    print_timing("Calls: `check`", *measure_command("check", CALL_EVENTS, "--actors", CALL_ACTORS))


def benchmark_terms() -> None:
    """Time a fit of each directed effect alone."""
    fit = _create_manufacturing_fit()
    for effect in CATALOG:
        if DIRECTED in effect.networks:
            model = f"{effect.name}({ARGUMENTS_BY_FAMILY.get(effect.family, '')})"
            print_timing(f"`{model}`", measure_seconds(partial(fit, model)))


def benchmark_settings() -> None:
    """Time one model under each setting that changes how it is computed, and two-mode fits."""
    fit = _create_manufacturing_fit()
    for name, values in SETTING_VALUES.items():
        for value in values:
            print_timing(f"`{name} {value}`", measure_seconds(partial(fit, COUNT_MODEL, **{name: value})))
    print_timing("`likelihood rate`, default model", measure_seconds(partial(fit, likelihood="rate")))
    forum_path = DATA_DIRECTORY / "forum" / "fb-forum.edges"
    forum_options = build_options({"sender": 1, "receiver": 2, "time": 3, "two_mode": True})
    for unique in ("TRUE", "FALSE"):
        model = f"inertia(scaling='log') + four_cycle(scaling='log', unique={unique})"
        cost = measure_command("fit", forum_path, *forum_options, "--model", model)
        print_timing(f"Forum: `fit` with `four_cycle(unique={unique})`", *cost)


def _create_manufacturing_fit() -> partial[object]:
    """Return `fit` on the manufacturing e-mail in memory, with a synthetic actor attribute and dyad covariate z."""
    path = DATA_DIRECTORY / "manufacturing" / "out.radoslaw_email_email"
    table = read_events(path, ParseOptions(sender="1", receiver="2", time="4")).table
    events = table.select(["time", "sender", "receiver"])
    actor_indices = range(MANUFACTURING_ACTOR_COUNT)
    actors = pa.table({"actor": [index + 1 for index in actor_indices], "z": [index % 7 for index in actor_indices]})
    dyads = events[::20]
    dyads = dyads.append_column("z", pa.repeat(1, len(dyads)))
    return partial(remwatch.fit, events, actors=actors, dyads=dyads)


if __name__ == "__main__":
    print_timing_header()
    run_selected({"calls": benchmark_calls, "terms": benchmark_terms, "settings": benchmark_settings})
