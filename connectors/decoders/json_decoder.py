"""The decoder of JSON messages."""

from codecs import BOM_UTF8
from typing import override

from pydantic_core import from_json

from remwatch.connectors.decoders.base import InvalidMessageError
from remwatch.connectors.decoders.fields import Message
from remwatch.connectors.decoders.object_decoder import ObjectMessageDecoder

# Confluent's wire format: a zero byte, which cannot start JSON, and a four-byte schema id
_SCHEMA_REGISTRY_MAGIC_BYTE = 0
_SCHEMA_REGISTRY_PREFIX_BYTES = 5


class JsonMessageDecoder(ObjectMessageDecoder):
    """Decodes one UTF-8 JSON object per message, optionally after a Schema Registry prefix or a byte order mark."""

    @override
    def deserialize_payload(self, payload: bytes) -> Message:
        has_registry_prefix = payload[0] == _SCHEMA_REGISTRY_MAGIC_BYTE
        if has_registry_prefix:
            payload = payload[_SCHEMA_REGISTRY_PREFIX_BYTES:]
        try:
            message = from_json(payload.removeprefix(BOM_UTF8))
        except ValueError as error:
            reason = f"malformed JSON: {error}"
            if has_registry_prefix:
                reason += "; it has a Schema Registry prefix, and Avro and Protobuf are not supported"
            raise InvalidMessageError(reason) from None
        if type(message) is not dict:
            raise InvalidMessageError("not a JSON object")
        return message
