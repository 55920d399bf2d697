"""The output of the batch commands: results on stdout, and notes on stderr."""

import logging
import sys
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa

from remwatch.cli.messages import VERBATIM, spell_settings_as_options
from remwatch.formatting.tables import escape_control_characters, format_text_table, write_csv, write_json
from remwatch.formatting.values import pluralize_count
from remwatch.results import Result

if TYPE_CHECKING:
    from remwatch.api.store import Loaded
    from remwatch.batch.analysis_result import Analysis
    from remwatch.batch.check_results import Checks

logger = logging.getLogger(__name__)


def print_tables(tables: Iterable[pa.Table], output_format: str) -> None:
    """Print `tables`, which have the same columns, in the `output_format` "table", "csv" or "json"."""
    if output_format == "csv":
        write_csv(tables, sys.stdout)
    elif output_format == "json":
        write_json(tables, sys.stdout)
    else:
        for table in tables:
            if len(table) or table.num_columns:
                print(format_text_table(table))


def print_stream(reader: pa.RecordBatchReader, output_format: str) -> None:
    """Print the batches of `reader` as they arrive."""
    tables: Iterable[pa.Table] = (pa.Table.from_batches([batch]) for batch in reader)
    if output_format == "csv":
        tables = chain([reader.schema.empty_table()], tables)  # An empty stream still gets its header.
    print_tables(tables, output_format)


def print_result(result: Result, output_format: str) -> None:
    """Log the notes of `result`, and print its table."""
    for note in result.notes:
        logger.info("%s", escape_control_characters(note))
    if output_format == "table":
        print(result.text())
    else:
        print_tables([result.table], output_format)


def print_checks(checks: Checks, output_format: str) -> None:
    """Print `checks`, with options in place of the settings that their remarks and explanations name."""
    sections = []
    for section in checks.sections:
        rows = [check._replace(remark=spell_settings_as_options(check.remark)) for check in section.checks]
        sections.append(replace(section, explanation=spell_settings_as_options(section.explanation), checks=rows))
    table = pa.concat_tables(section.table for section in sections)
    print_result(replace(checks, table=table, sections=tuple(sections)), output_format)


def print_analysis(analysis: Analysis, report_path: str, output_format: str) -> None:
    """Print the fit of `analysis`, and log its summary."""
    print_result(analysis.fit, output_format)
    for sentence in analysis.summarize():
        logger.info("%s", escape_control_characters(sentence), extra=VERBATIM)
    logger.info("The report is in %s.", report_path)


def print_load_summary(summary: Loaded) -> None:
    """Print how many events `load` added."""
    if len(summary.streams) == 1:
        subject = f"the stream {summary.streams[0]!r} now holds"
    else:
        subject = f"{len(summary.streams):,} streams now hold"
    line = f"Added {pluralize_count(summary.added, 'event')}; {subject} {summary.held:,}."
    if summary.rejected:
        line += f" {pluralize_count(summary.rejected, 'message')} went to the view rejected."
    print(line)
