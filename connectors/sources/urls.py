"""Recognition of the URLs of unbounded sources, without importing their client libraries."""

_KAFKA_URL_PREFIX = "kafka://"


def is_live_source(source: object) -> bool:
    """Return whether `source` is the URL of a live source."""
    return isinstance(source, str) and source.startswith(_KAFKA_URL_PREFIX)
