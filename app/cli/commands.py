"""The commands. Each defers its imports, so that --help loads neither numba, NumPy, DuckDB nor Arrow."""

import io
import signal
import sys
from pathlib import Path
from threading import Event
from typing import Any, override

import click

import remwatch
from remwatch.cli.messages import CommandError, configure_logging, spell_settings_as_options
from remwatch.cli.options import SectionedCommand, add_format_option, add_setting_options
from remwatch.cli.process_setup import prepare_process
from remwatch.engine.errors import InputError
from remwatch.progress import clear_progress
from remwatch.settings.analyses import (
    AnalysisSettings,
    CheckSettings,
    FitSettings,
    StatsSettings,
    TestSettings,
    WindowSettings,
)
from remwatch.settings.monitor import WatchSettings
from remwatch.settings.server import DashboardSettings
from remwatch.settings.simulation import SimulationSettings, SimulationStudySettings
from remwatch.settings.sources import LoadSettings, ReplaySettings

add_source_argument = click.argument("source")


class _Command(SectionedCommand):
    """A command that takes --verbose, logs to stderr, and prints an `InputError` without a traceback."""

    def __init__(self, *arguments: Any, **attributes: Any) -> None:
        super().__init__(*arguments, **attributes)
        help_text = "Also log debug messages, and prefix each log line with its time, level and logger."
        self.params.append(click.Option(["--verbose"], is_flag=True, help=help_text))

    @override
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        user_input = "\n".join(map(str, ctx.params.values()))
        configure_logging(ctx.params.pop("verbose"), user_input)
        try:
            self.prepare_run()
            return super().invoke(ctx)
        except InputError as error:
            raise CommandError(spell_settings_as_options(str(error), user_input)) from None
        finally:
            clear_progress()

    def prepare_run(self) -> None:
        """Run the steps that come between configuring the log and calling the command's function."""


class _KernelCommand(_Command):
    """A command that runs numba kernels, and may have to compile them."""

    @override
    def prepare_run(self) -> None:
        from remwatch.cli.compilation import announce_compilation

        announce_compilation()


class _CommandGroup(click.Group):
    command_class = _Command

    @override
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as the entry point of a process. Click's test runner calls `main` instead."""
        prepare_process()
        return super().__call__(*arguments, **options)

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the commands in the order of their definition."""
        return list(self.commands)


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(remwatch.__version__, prog_name="remwatch")
def main() -> None:
    """Fit relational event models to streams of who-contacts-whom events, and detect when their effects change.

    SOURCE is an event file (CSV, Parquet, JSON Lines, xlsx, DuckDB), - for standard input, a store (*.duckdb) or,
    for watch and load, kafka://HOST:PORT/TOPIC.
    """


@main.command(cls=_KernelCommand, epilog="Example: remwatch demo")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    default="remwatch-demo.html",
    show_default=True,
    help="The path of the HTML report.",
)
def demo(out: Path) -> None:
    """Monitor a simulated stream in which an effect changes, and write a report."""
    from remwatch.cli.demo import run_demo

    run_demo(out)


@main.command(epilog="Example: remwatch load events.csv --store events.duckdb")
@add_source_argument
@add_setting_options(LoadSettings)
def load(source: str, **settings: Any) -> None:
    """Add events to a store, skipping those that it already contains."""
    from remwatch.cli.output import print_load_summary

    print_load_summary(remwatch.load(source, stop=_create_stop_event(), **settings))


@main.command(epilog='Example: remwatch sql events.duckdb "SELECT sender, count(*) FROM events GROUP BY ALL"')
@click.argument("store")
@click.argument("query")
@add_format_option
def sql(store: str, query: str, output_format: str) -> None:
    """Run read-only SQL on a store.

    Its views are events, actors, runs, estimates, tests, stats, alerts, deliveries and rejected. If a monitor has
    the store open, that monitor runs the query.
    """
    from remwatch.cli.output import print_tables

    print_tables([remwatch.query(store, query)], output_format)


@main.command(cls=_KernelCommand, epilog='Example: remwatch stats events.csv --model "inertia()" --format csv')
@add_source_argument
@add_setting_options(StatsSettings)
@add_format_option
def stats(source: str, output_format: str, **settings: Any) -> None:
    """Export the dyads' statistics at every event, or at one time."""
    from remwatch.cli.output import print_result, print_stream

    at = settings.pop("at")
    if at is None:
        print_stream(remwatch.stats(source, **settings), output_format)
    else:
        print_result(remwatch.stats(source, at=at, **settings), output_format)


@main.command(cls=_KernelCommand, epilog='Example: remwatch fit events.csv --model "inertia() + reciprocity()"')
@add_source_argument
@add_setting_options(FitSettings)
@add_format_option
def fit(source: str, output_format: str, **settings: Any) -> None:
    """Fit one relational event model."""
    from remwatch.cli.output import print_result

    print_result(remwatch.fit(source, **settings), output_format)


@main.command(cls=_KernelCommand, epilog="Example: remwatch test events.csv -k 2..10")
@add_source_argument
@add_setting_options(TestSettings)
@add_format_option
def test(source: str, output_format: str, **settings: Any) -> None:
    """Test whether effects change over time.

    A negative log Bayes factor is evidence of change.
    """
    from remwatch.cli.output import print_result

    print_result(remwatch.test(source, **settings), output_format)


@main.command(cls=_KernelCommand, epilog="Example: remwatch windows events.csv --width 6h")
@add_source_argument
@add_setting_options(WindowSettings)
@add_format_option
def windows(source: str, output_format: str, **settings: Any) -> None:
    """Estimate effects over time in moving or data-driven windows."""
    from remwatch.cli.output import print_result

    print_result(remwatch.windows(source, **settings), output_format)


@main.command(cls=_KernelCommand, epilog="Example: remwatch analyze events.csv --width 2h --width 6h --min-width 1h")
@add_source_argument
@add_setting_options(AnalysisSettings)
@add_format_option
def analyze(source: str, output_format: str, out: str | None, **settings: Any) -> None:
    """Run all analyses, and write an HTML report."""
    from remwatch.cli.output import print_analysis

    out = out or "report.html"
    print_analysis(remwatch.analyze(source, out=out, **settings), out, output_format)


@main.command(cls=_KernelCommand, epilog='Example: remwatch check events.csv --model "inertia() + reciprocity()"')
@add_source_argument
@add_setting_options(CheckSettings)
@add_format_option
def check(source: str, output_format: str, **settings: Any) -> None:
    """Check the data and a model's goodness of fit."""
    from remwatch.cli.output import print_checks

    print_checks(remwatch.check(source, **settings), output_format)


@main.command(epilog="Example: remwatch effects recency")
@click.argument("about", default="")
@add_format_option
def effects(about: str, output_format: str) -> None:
    """List the terms that a model may use, or those that match a word."""
    from remwatch.cli.output import print_result

    print_result(remwatch.effects(about), output_format)


@main.command(cls=_KernelCommand, epilog="Example: remwatch simulation-study --histories 20")
@add_setting_options(SimulationStudySettings)
@add_format_option
def simulation_study(output_format: str, out: str | None, **settings: Any) -> None:
    """Rerun the paper's simulation study, and draw its figures."""
    from remwatch.cli.output import print_result

    print_result(remwatch.simulation_study(out=out or "study.html", **settings), output_format)


@main.command(cls=_KernelCommand, epilog="Example: remwatch simulate --scenario gradual --seed 1 --out events.csv")
@add_setting_options(SimulationSettings)
def simulate(**settings: Any) -> None:
    """Simulate a history with known effects."""
    from remwatch.cli.output import print_tables

    simulation = remwatch.simulate(**settings)
    if not settings["out"]:
        print_tables([simulation.events], "csv")


@main.command(cls=_KernelCommand, epilog="Example: remwatch watch kafka://localhost:9092/messages --store live.duckdb")
@add_source_argument
@add_setting_options(WatchSettings)
@add_format_option
def watch(source: str, output_format: str, **settings: Any) -> None:
    """Monitor a topic, or replay a file or a store, and raise alerts.

    --format json prints one line per alert, and --format csv prints the estimates. Without --model, the monitor
    uses its default model, which also changes the defaults of --likelihood and --memory.
    """
    from remwatch.cli.monitor_output import print_monitor_updates

    print_monitor_updates(remwatch.watch(source, stop=_create_stop_event(), **settings), output_format)


@main.command(epilog="Example: remwatch serve events.duckdb")
@click.argument("store", type=click.Path(path_type=Path))
@add_setting_options(DashboardSettings)
def serve(store: Path, **settings: Any) -> None:
    """Serve a store's dashboard until Ctrl-C.

    The store is not locked, so load and watch can still write to it. While a monitor runs, the dashboard is live.
    """
    from remwatch.web.services import serve_store

    stop = _create_stop_event()
    with serve_store(store, DashboardSettings.from_keywords(**settings)) as url:
        print(f"The dashboard is at {url}", flush=True)
        stop.wait()


@main.command(epilog="Example: remwatch replay events.csv kafka://localhost:9092/messages --speed 60")
@add_source_argument
@click.argument("topic")
@add_setting_options(ReplaySettings)
def replay(source: str, topic: str, **settings: Any) -> None:
    """Produce a file's or a store's events to a topic, in time order."""
    event_count = remwatch.replay(source, topic, stop=_create_stop_event(), **settings)
    print(f"Events produced: {event_count:,}.")


def _create_stop_event() -> Event:
    """Return an event that the first SIGINT or SIGTERM sets, so that the current batch can finish.

    A second signal terminates the process at once. The store's transactions make that safe.
    """
    stop = Event()

    def request_stop(signal_number: int, _frame: object) -> None:
        stop.set()
        signal.signal(signal_number, signal.SIG_DFL)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, request_stop)
    return stop
