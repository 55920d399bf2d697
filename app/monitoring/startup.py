"""The checks and log messages with which a monitor starts."""

import logging

from remwatch.engine.data.actor_table import ActorTable
from remwatch.engine.model.specification import Model
from remwatch.formatting.model_summary import describe_conventions
from remwatch.formatting.values import pluralize_count
from remwatch.ingestion.event_writer import EventWriter
from remwatch.modeling.alert_policy import build_alert_policy
from remwatch.modeling.model_factory import build_model_for_actors, build_population
from remwatch.modeling.model_inputs import ModelInputs, apply_monitor_defaults, resolve_risk_set
from remwatch.modeling.validation import log_unused_inputs, validate_consistency
from remwatch.monitoring.log_messages import PER_STREAM_LEARNING_MESSAGE
from remwatch.monitoring.processor_pool import ProcessorPool
from remwatch.settings.monitor import WatchSettings

logger = logging.getLogger(__name__)


class StartupModel:
    """The model of the first of `processors`, or the one that the first stream will get if a key has made none yet."""

    def __init__(
        self, settings: WatchSettings, inputs: ModelInputs, writer: EventWriter, processors: ProcessorPool
    ) -> None:
        self._settings = settings
        self._inputs = apply_monitor_defaults(inputs, writer.network, settings.width)
        self._writer = writer
        self._processors = processors
        first_processor = next(iter(processors), None)
        self._actors: ActorTable | None
        self.model: Model
        if first_processor:
            self._actors = first_processor.actors
            self.model = first_processor.model
        else:
            self._actors = writer.actors
            self.model = build_model_for_actors(self._inputs, writer.network, writer.actors)

    def validate(self, has_all_events: bool) -> None:
        """Raise `InputError` if the model conflicts with the alert settings or, if `has_all_events`, the events."""
        writer = self._writer
        if has_all_events:
            events = writer.read_event_summary()
            if len(events):
                population = build_population(self._inputs, writer.network, self._actors, lambda: events)
                validate_consistency(self.model, population, events, bool(writer.has_datetimes))
        build_alert_policy(self._settings, self._inputs, self.model)

    def log_description(self) -> None:
        """Log the model, the risk set, the stored progress and the state of the detector."""
        # A half-life that follows from the width is logged by each processor, once it is known.
        settings = self._inputs.settings
        described_settings = settings.model_copy(update={"memory": self._settings.memory})
        conventions = describe_conventions(described_settings, bool(self._writer.has_datetimes))
        logger.info("Model: %s; %s.", self.model.formula, conventions)
        logger.info("Risk set: %s.", resolve_risk_set(self._inputs, self._actors))
        log_unused_inputs(self._inputs, self.model)
        window_count = sum(processor.final_window_count for processor in self._processors)
        if window_count:
            logger.info("Resuming after %s that the store already holds.", pluralize_count(window_count, "window"))
        if not self._writer.has_multiple_streams:
            [processor] = self._processors
            processor.log_initial_state()
        elif self._settings.rule == "scan":
            logger.info("%s", PER_STREAM_LEARNING_MESSAGE)
