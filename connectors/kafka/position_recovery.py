"""Validation of a stored read position against a topic that may have been deleted, truncated or expired."""

import logging

from kafka import KafkaAdminClient
from kafka.errors import LogTruncationError

from remwatch.connectors.kafka.client import Topic
from remwatch.connectors.kafka.client_patches import PatchedConsumer
from remwatch.connectors.parsing.schemas import LOSS_REASON_PREFIX, RejectedMessage
from remwatch.connectors.sources.rejections import RejectionTracker
from remwatch.connectors.sources.watermark import PartitionState, SourcePosition
from remwatch.engine.errors import DataError

logger = logging.getLogger(__name__)


class PositionRecovery:
    """Moves `position` to offsets that exist in `topic`. A loss raises `DataError` unless `accept_loss` is true."""

    def __init__(self, topic: Topic, position: SourcePosition, rejections: RejectionTracker, accept_loss: bool) -> None:
        self._topic = topic
        self._position = position
        self._rejections = rejections
        self._accept_loss = accept_loss
        self._losses: list[RejectedMessage] = []
        self._reread_offsets: dict[int, int] = {}

    @property
    def loss_count(self) -> int:
        """The number of accepted losses that `pop_losses` has not yet returned."""
        return len(self._losses)

    def pop_losses(self) -> list[RejectedMessage]:
        """Return a rejected message for each loss that was accepted since the last call."""
        losses = self._losses
        self._losses = []
        return losses

    def pop_reread_offsets(self) -> dict[int, int]:
        """Return the offset, by partition id, of each rewind to rejected messages since the last call."""
        offsets = self._reread_offsets
        self._reread_offsets = {}
        return offsets

    def assign_partitions(self, admin: KafkaAdminClient, consumer: PatchedConsumer, rereads_rejected: bool) -> None:
        """Check the position against the topic through `admin`, report lost offsets, and seek `consumer` to it.

        With `rereads_rejected`, also rewind to the messages at which the last run ended while rejecting.
        """
        metadata = self._topic.fetch_metadata(admin)
        start_offsets = self._topic.fetch_start_offsets(admin, metadata.partition_ids)
        end_offsets = self._topic.fetch_end_offsets(admin, metadata.partition_ids)
        self._check_topic_id(metadata.topic_id)
        self._add_new_partitions(start_offsets)
        consumer.assign([self._topic.get_partition(partition_id) for partition_id in metadata.partition_ids])
        for partition_id, partition in self._position.partitions.items():
            consumer.seek(self._topic.get_partition(partition_id), partition.next_offset)
        for partition_id, partition in self._position.partitions.items():
            self._check_truncation(consumer, partition)
            self._check_offset_range(partition, start_offsets[partition_id], end_offsets[partition_id])
            if rereads_rejected:
                self._rewind_to_rejected(partition, start_offsets[partition_id])
            consumer.seek_with_epoch(
                self._topic.get_partition(partition_id), partition.next_offset, partition.leader_epoch
            )

    def _check_topic_id(self, topic_id: str | None) -> None:
        if self._position.topic_id not in (None, topic_id):
            self._report_loss(0, 0, "the topic was deleted and made anew, and its unread messages are gone")
            for partition_id in self._position.partitions:
                self._rejections.discard_offsets(partition_id, 0)
            self._position.partitions.clear()
        self._position.topic_id = topic_id

    def _add_new_partitions(self, start_offsets: dict[int, int]) -> None:
        for partition_id in sorted(start_offsets.keys() - self._position.partitions.keys()):
            offset = start_offsets[partition_id]
            if offset:
                logger.info(
                    "Partition %d starts at offset %d; Kafka has deleted the earlier ones.", partition_id, offset
                )
            self._position.partitions[partition_id] = PartitionState(partition_id, offset)

    def _check_truncation(self, consumer: PatchedConsumer, partition: PartitionState) -> None:
        """Report a loss if the log no longer has the messages read from `partition`, and move to where it diverges."""
        if partition.leader_epoch is None:
            return
        key = self._topic.get_partition(partition.partition_id)
        try:
            consumer.validate_position(key, partition.next_offset, partition.leader_epoch)
        except LogTruncationError as error:
            divergence = error.divergent_offsets[key]
            if divergence is None:  # the leader does not know the epoch, as after a restore from a backup
                description = (
                    f"partition {key.partition} was truncated at an unknown offset before {partition.next_offset}"
                )
                self._report_loss(key.partition, partition.next_offset, description)
                partition.leader_epoch = None
            else:
                self._rewind_after_truncation(partition, divergence.offset, divergence.leader_epoch)

    def _rewind_after_truncation(self, partition: PartitionState, offset: int, leader_epoch: int | None) -> None:
        description = (
            f"partition {partition.partition_id} was truncated: "
            f"Kafka lost offsets {offset} to {partition.next_offset - 1} after they were read"
        )
        self._report_loss(partition.partition_id, offset, description)
        partition.next_offset = offset
        partition.leader_epoch = leader_epoch
        self._rejections.discard_offsets(partition.partition_id, offset)

    def _check_offset_range(self, partition: PartitionState, start_offset: int, end_offset: int) -> None:
        """Report a loss if `partition` is positioned outside `start_offset` to `end_offset`, and move it inside."""
        partition_id = partition.partition_id
        if partition.next_offset < start_offset:
            offsets = f"offsets {partition.next_offset} to {start_offset - 1} of partition {partition_id}"
            self._report_loss(partition_id, partition.next_offset, f"Kafka deleted {offsets} before they were read")
            partition.next_offset = start_offset
            partition.leader_epoch = None
        elif partition.next_offset > end_offset:
            self._rewind_after_truncation(partition, end_offset, leader_epoch=None)

    def _rewind_to_rejected(self, partition: PartitionState, start_offset: int) -> None:
        """Move `partition` back to the messages that the last run rejected, as far as `start_offset` allows."""
        if partition.reread_offset is None:
            return
        offset = max(partition.reread_offset, start_offset)
        if offset < partition.next_offset:
            logger.info(
                "Rereading partition %d from offset %d, where rejections began.", partition.partition_id, offset
            )
            partition.next_offset = offset
            self._reread_offsets[partition.partition_id] = offset

    def _report_loss(self, partition_id: int, offset: int, description: str) -> None:
        """Raise `DataError` with `description` or, with `accept_loss`, record it among the rejected messages."""
        if not self._accept_loss:
            raise DataError(
                f"In {self._topic.name!r}, {description}. To continue with the remaining messages, "
                "set `accept_loss=True`."
            )
        logger.warning("In %r, %s. Continuing with the remaining messages.", self._topic.name, description)
        self._losses.append(RejectedMessage(partition_id, offset, LOSS_REASON_PREFIX + description, b""))
