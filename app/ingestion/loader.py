"""Loading of events and their actor table from a file, a table in memory or a store."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import pyarrow as pa
import pyarrow.compute as pc

from remwatch.connectors.formats.duckdb_file import SqlFilter, is_user_database, quote_identifier, translate_sql_errors
from remwatch.connectors.formats.table_reader import MAX_EVENTS, TableSource, check_row_limit
from remwatch.connectors.parsing.actor_ids import DEFAULT_ID_RULE, IdRule
from remwatch.connectors.parsing.column_mapping import NO_COLUMN, InferredFormats, ParseOptions
from remwatch.connectors.parsing.numeric_times import NUMBER_FORMAT
from remwatch.connectors.parsing.schemas import INCOMING_EVENT_SCHEMA
from remwatch.connectors.sources.covariate_tables import read_actors
from remwatch.connectors.sources.table_source import read_events
from remwatch.connectors.sources.urls import is_live_source
from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.data.events import DIRECTED, TWO_MODE, UNDIRECTED
from remwatch.engine.errors import DataError, SettingsError
from remwatch.ingestion.disk_spill import DEFAULT_PAGING, PagingConfig, concatenate_pages
from remwatch.settings.applicability import check_stored_columns
from remwatch.settings.sources import SourceSettings
from remwatch.sql.database import QueryRunner, is_store
from remwatch.sql.deduplication import drop_duplicates_within_file
from remwatch.sql.remote_store import open_query_runner
from remwatch.sql.streams import StoredStream


@dataclass(frozen=True)
class EventData:
    """The events of a source, with the properties that are needed to model them."""

    events: pa.Table  # INCOMING_EVENT_SCHEMA
    has_datetimes: bool
    actors: ActorTable | None
    network: str
    id_rule: IdRule
    has_stored_actors: bool = False  # whether `actors` is the stored table, by which a monitor flagged events


def build_parse_options(settings: SourceSettings) -> ParseOptions:
    """Return the options in `settings` that control how columns are selected and parsed."""
    values = settings.model_dump(include={field.name for field in fields(ParseOptions)}, exclude_none=True)
    return ParseOptions(**values)


def replace_id_rule[SettingsType: SourceSettings](settings: SettingsType, id_rule: IdRule) -> SettingsType:
    """Return a copy of `settings` with `id_rule` as the setting `ids`."""
    return settings.model_copy(update={"ids": id_rule})


def build_sql_filter(settings: SourceSettings) -> SqlFilter:
    """Return the filter that `table`, `query` and `where` in `settings` define."""
    return SqlFilter(settings.table, settings.query, settings.where)


def resolve_network(settings: SourceSettings, stored_network: str = DIRECTED) -> str:
    """Return the network type that follows from `settings` and from the type that a store or a file declares."""
    networks = {stored_network} - {DIRECTED}
    if settings.undirected:
        networks.add(UNDIRECTED)
    if settings.two_mode:
        networks.add(TWO_MODE)
    if len(networks) > 1:
        raise SettingsError("Events cannot be both undirected and two-mode: those run from one mode to the other.")
    return networks.pop() if networks else DIRECTED


def read_actor_table(settings: SourceSettings, network: str) -> ActorTable | None:
    """Read the actor table in `settings` for the type of `network`, or return None if there is none."""
    if settings.actors is None:
        return None
    return read_actors(settings.actors, build_parse_options(settings), network == TWO_MODE)


def is_event_store(source: TableSource) -> bool:
    """Return whether `source` is a remwatch store, as distinct from a file, a table or another DuckDB database."""
    return is_store(source) and not is_user_database(source)


def read_event_data(
    source: TableSource,
    settings: SourceSettings,
    network: str = DIRECTED,
    inferred_formats: InferredFormats | None = None,
    paging: PagingConfig = DEFAULT_PAGING,
) -> EventData:
    """Read the events of `source` that `settings` select. A store also supplies its actor table and its id rule.

    Args:
        source: A file, a table in memory or a store.
        settings: The selection and the format of the events, and the actor table.
        network: The type of network that is already known, as that of the stream to which the events are added.
        inferred_formats: The formats of that stream's earlier events.
        paging: The size above which a store's events are mapped from a temporary file.
    """
    if is_live_source(source):
        raise SettingsError("Only watch and load read Kafka. Load the topic into a store first.")
    network = resolve_network(settings, network)
    if is_event_store(source):
        return _read_store(source, settings, paging)
    options = replace(build_parse_options(settings), inferred_formats=inferred_formats)
    events = read_events(source, options, build_sql_filter(settings))
    if network == DIRECTED and events.network:
        network = resolve_network(settings, events.network)
    actors = read_actor_table(settings, network)
    id_rule = settings.ids or DEFAULT_ID_RULE
    return EventData(drop_duplicates_within_file(events.table), events.has_datetimes, actors, network, id_rule)


def _read_store(source: TableSource, settings: SourceSettings, paging: PagingConfig) -> EventData:
    if build_parse_options(settings).key:
        raise SettingsError("`key` splits a file or a topic into streams. Pick a store's stream with `stream`.")
    sql_filter = build_sql_filter(settings)
    with open_query_runner(source) as store:
        stream = StoredStream.find(store, settings.stream)
        stream.require_id_rule(settings.ids)
        settings = replace_id_rule(settings, stream.id_rule)
        network = resolve_network(settings, stream.network)
        with translate_sql_errors(sql_filter.setting_names or str(source)):
            if sql_filter.query or sql_filter.table:
                events, has_datetimes = _read_queried_events(store, stream, settings)
            else:
                events = _read_filtered_events(store, stream, settings, paging)
                has_datetimes = bool(stream.has_datetimes)
        actors = read_actor_table(settings, network)
        return EventData(
            apply_weight_setting(events, settings),
            has_datetimes,
            actors or stream.read_actors(store),
            network,
            stream.id_rule,
            has_stored_actors=not actors,
        )


def _read_filtered_events(
    store: QueryRunner, stream: StoredStream, settings: SourceSettings, paging: PagingConfig
) -> pa.Table:
    """Read the events of `stream` that meet the setting `where`."""

    def read_pages() -> Iterator[pa.Table]:
        event_count = 0
        for page in stream.read_event_pages(store, build_sql_filter(settings).condition):
            event_count += len(page)
            check_row_limit(MAX_EVENTS, event_count)
            yield page.append_column("stream", pa.nulls(len(page), pa.string())).select(INCOMING_EVENT_SCHEMA.names)

    events = concatenate_pages(read_pages(), paging)
    if settings.where and not len(events):
        raise DataError("The source holds no events with this `where`.")
    check_stored_columns(settings, events)
    if settings.type == NO_COLUMN:
        events = _replace_column(events, "type", pa.nulls(len(events), pa.string()))
    return events


def _read_queried_events(store: QueryRunner, stream: StoredStream, settings: SourceSettings) -> tuple[pa.Table, bool]:
    """Run the query in `settings`, and return its rows as events, and whether their times are datetimes."""
    sql_filter = build_sql_filter(settings)
    rows = stream.run_query(store, sql_filter.build_query(quote_identifier(settings.table or "")))
    if not len(rows):
        raise DataError(f"The source holds no events with this {sql_filter.setting_names}.")
    if "weight" in rows.column_names and 0 < rows["weight"].null_count < len(rows):
        rows = _replace_column(rows, "weight", rows["weight"].fill_null(1))
    # Stored times are already in UTC, and stored receivers are already split.
    default_time_format = None if stream.has_datetimes else NUMBER_FORMAT
    default_message_id = "message_id" if "message_id" in rows.column_names else None
    options = replace(
        build_parse_options(settings),
        timezone="UTC",
        time_format=settings.time_format or default_time_format,
        receiver_separator=settings.receiver_separator or NO_COLUMN,
        message_id=settings.message_id or default_message_id,
    )
    events = read_events(rows, options)
    first_time = pc.min(events.table["time"]).as_py()
    has_stored_datetimes = bool(stream.has_datetimes) and first_time >= stream.read_first_time(store)
    return events.table, events.has_datetimes or has_stored_datetimes


def apply_weight_setting(events: pa.Table, settings: SourceSettings) -> pa.Table:
    """Return stored `events`, with null weights if `settings` have `weight='none'`."""
    if settings.weight != NO_COLUMN:
        return events
    return _replace_column(events, "weight", pa.nulls(len(events), pa.float64()))


def _replace_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)
