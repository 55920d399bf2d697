"""Reloading of the actor file while a monitor runs."""

import logging
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.errors import DataError, InputError
from remwatch.ingestion.event_writer import EventWriter
from remwatch.ingestion.loader import read_actor_table
from remwatch.modeling.model_factory import build_model_for_actors
from remwatch.modeling.model_inputs import ModelInputs
from remwatch.monitoring.processor_pool import ProcessorPool

logger = logging.getLogger(__name__)


class _FileVersion(NamedTuple):
    inode: int
    size_bytes: int
    modified_ns: int


class ActorFileReloader:
    """Applies changes of the actor file to the streams of `writer` and to their `processors`."""

    def __init__(self, writer: EventWriter, processors: ProcessorPool, inputs: ModelInputs) -> None:
        self._writer = writer
        self._processors = processors
        self._inputs = inputs
        actors = writer.settings.actors
        self._path = Path(actors) if isinstance(actors, str | PathLike) else None
        self._loaded_version: _FileVersion | None = None
        self._observed_version = self._get_file_version()

    def reload_if_changed(self) -> None:
        """Reload a changed file once two successive calls agree on its version, so that a partial write is not read."""
        previous_version = self._observed_version
        version = self._get_file_version()
        self._observed_version = version
        if version != previous_version or version == self._loaded_version:
            return
        self._loaded_version = version
        writer = self._writer
        try:
            actors = read_actor_table(writer.settings, writer.network)
            self._require_same_effects(actors)
        except InputError as error:
            logger.warning("Keeping the old actor table. %s", error)
            return
        with writer.database.transaction():
            if actors and writer.update_actors(actors):
                for processor in self._processors:
                    processor.reload_actors()

    def _require_same_effects(self, actors: ActorTable | None) -> None:
        """Raise `DataError` if `actors` changes the levels of a categorical attribute.

        The running model has no term for a new level, and would treat it as the reference level.
        """
        network = self._writer.network
        build_model_for_actors(self._inputs, network, actors)
        for processor in self._processors:
            if not (actors and processor.actors):
                continue
            updated_actors = processor.actors.merge_update(actors, processor.stream.watermark)
            current_model = build_model_for_actors(self._inputs, network, processor.actors)
            updated_model = build_model_for_actors(self._inputs, network, updated_actors)
            if updated_model.effects != current_model.effects:
                raise DataError("The new one changes the levels of a category. To model those, restart.")

    def _get_file_version(self) -> _FileVersion | None:
        if self._path is None:
            return None
        try:
            status = self._path.stat()
        except OSError:
            return None
        return _FileVersion(status.st_ino, status.st_size, status.st_mtime_ns)
