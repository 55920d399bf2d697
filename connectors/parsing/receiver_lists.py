"""Splitting of a value that lists several receivers, as distinct from one id that contains a separator."""

import logging
import re
from collections.abc import Container, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from remwatch.connectors.parsing.actor_ids import IdRule, normalize_id
from remwatch.connectors.parsing.address_lists import MalformedAddressListError, parse_address_list
from remwatch.connectors.parsing.column_mapping import NO_COLUMN, InferredFormats, ParseOptions
from remwatch.connectors.parsing.list_literals import parse_list_literal, parse_sql_array
from remwatch.connectors.parsing.values import InvalidValueError, normalize_text

logger = logging.getLogger(__name__)

_CANDIDATE_SEPARATORS = "\n;|, "  # in the order in which they are tried
_LIST_SYNTAX = r"^[\[{]"
_ADDRESS = r"[^\s,;@]+@[^\s,;@]+"
_WORD = r"[\w.-]+"
_UNAMBIGUOUS_LIST = re.compile(rf"{_ADDRESS}(\s*[,;]\s*{_ADDRESS})+|{_WORD}(\s*;\s*{_WORD})+")
_EMPTY_GROUP = re.compile(r"[^:;,]+:\s*;")  # such as "undisclosed-recipients:;"
_DISPLAY_NAME_ADVICE = "`receiver_separator=';'` if commas belong to names, or `receiver_separator=','` if they do not"


class ReceiverListParser:
    """Splits the receivers of one source, whose values are parsed with `options`."""

    def __init__(self, options: ParseOptions) -> None:
        self._options = options
        self._separator = options.receiver_separator
        self._inferred = options.inferred_formats or InferredFormats()
        # Under "exact", SQL arrays and display names belong to the id, so that a stream of store format 1 reads its
        # input again as it did the first time.
        self._has_extended_syntax = options.ids == "auto" and self._separator != NO_COLUMN

    def split_text(self, text: str) -> list[str]:
        """Return the receivers in `text`, a value that has no other rows to compare with, such as a message's field.

        Without a `receiver_separator`, only unambiguous lists are split. The caller validates the items and applies
        `normalize_id`.

        Raises:
            InvalidValueError: If `text` is a malformed list.
        """
        items = self._parse_list(text.strip(), sender_ids=())
        if items is not None:
            return [item or "" for item in items]
        if self._separator == NO_COLUMN:
            return [text]
        if self._separator:
            return _split_at(text, self._separator) if self._separator in text else [text]
        if ("," in text or ";" in text) and _UNAMBIGUOUS_LIST.fullmatch(text.strip()):
            return _split_at(text.replace(";", ","), ",")
        return [text]

    def split_column(self, senders: pa.ChunkedArray, receivers: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """Return a list of normalized ids for each row of `receivers`, or None if no value is a list.

        `senders` are normalized already. They and the other receivers decide whether a character separates ids.

        Raises:
            InvalidValueError: For the first row that is malformed or ambiguous.
        """
        distinct_values = pc.unique(receivers).drop_null()
        pattern = "|".join([_LIST_SYNTAX, *map(re.escape, self._get_separators())])
        if self._options.ids == "auto":
            pattern += "|@.*@"
        candidates = distinct_values.filter(pc.match_substring_regex(distinct_values, pattern)).to_pylist()
        if not candidates:
            return None

        sender_ids = self._inferred.senders.union(pc.unique(senders).drop_null().to_pylist())
        lists: dict[str, Sequence[str | None]] = {}
        for value in candidates:
            try:
                items = None if value in sender_ids else self._parse_list(value, sender_ids)
            except InvalidValueError as error:
                raise InvalidValueError(pc.index(receivers, value).as_py(), str(error)) from None
            if items is not None:
                lists[value] = items
        remaining_values = [value for value in candidates if value not in lists]
        lists |= self._split_at_separators(remaining_values, receivers, sender_ids)
        if not lists:
            return None
        return _build_list_column(receivers, lists, self._options.ids)

    def expand_items[Item](self, items: Sequence[Item], sender_ids: Container[str] = ()) -> list[Item | str]:
        """Return the `items` of a list, with each one that is a mail header replaced by the ids in it."""
        expanded_items: list[Item | str] = []
        for item in items:
            addresses = None
            if self._has_extended_syntax and isinstance(item, str) and ("," in item or ";" in item):
                addresses = self._parse_addresses(item, sender_ids)
            expanded_items.extend(addresses or [item])
        return expanded_items

    def _get_separators(self) -> list[str]:
        if self._separator == NO_COLUMN:
            return []
        return [self._separator] if self._separator else list(_CANDIDATE_SEPARATORS)

    def _split_at_separators(
        self, values: list[str], receivers: pa.ChunkedArray, sender_ids: set[str]
    ) -> dict[str, list[str]]:
        """Return the items of those `values` of `receivers` that contain a given or an inferred separator."""
        if not values:
            return {}
        rule = self._options.ids
        receiver_ids = _normalize_all(pc.unique(receivers).drop_null().to_pylist(), rule)
        known_ids = sender_ids.union(self._inferred.receivers, receiver_ids)
        items_by_value = {value: [value] for value in values}
        for separator in self._get_separators():
            joined_ids = {item for items in items_by_value.values() for item in items if separator in item}
            if not self._separator:
                joined_ids -= sender_ids
            parts = {item: _normalize_all(_split_at(item, separator), rule) for item in joined_ids}
            if not parts:
                continue
            is_separator = True if self._separator else self._inferred.decisions.get(separator)
            if is_separator is None:
                is_separator = _infer_is_separator(separator, parts, sender_ids, known_ids, self._options.two_mode)
            if is_separator is None:
                value = next(value for value, items in items_by_value.items() if parts.keys() & items)
                advice = f"add `receiver_separator={separator!r}` or `receiver_separator={NO_COLUMN!r}`"
                raise InvalidValueError(pc.index(receivers, value).as_py(), f"could be one name or several; {advice}")
            self._inferred.decisions[separator] = is_separator
            if is_separator:
                for value, items in items_by_value.items():
                    items_by_value[value] = [part for item in items for part in parts.get(item, [item])]
                    known_ids.update(items_by_value[value])
        return {value: items for value, items in items_by_value.items() if items != [value]}

    def _parse_list(self, text: str, sender_ids: Container[str]) -> Sequence[str | None] | None:
        """Return the items of `text` if its syntax alone makes it a list, and None otherwise. An empty item is None."""
        items = self._parse_bracketed_list(text)
        if items is not None:
            return self.expand_items(items, sender_ids)
        if not self._has_extended_syntax or (text.startswith("{") and text.endswith("}")):
            return None
        separator = self._separator
        if separator and separator.strip() not in _CANDIDATE_SEPARATORS and separator in text:
            return None  # the address parser does not know this separator
        if _EMPTY_GROUP.fullmatch(text):
            return [text]
        return self._parse_addresses(text, sender_ids)

    def _parse_bracketed_list(self, text: str) -> Sequence[str | None] | None:
        separator = self._separator or ","
        has_square_brackets = text.startswith("[") and text.endswith("]")
        items = parse_list_literal(text) if has_square_brackets else None
        if items is None and self._has_extended_syntax and (separator == "," or separator not in text):
            items = parse_sql_array(text)
        if items is None and has_square_brackets and separator == "," and ", " in text:
            return _split_at(text[1:-1], ",")
        return items

    def _parse_addresses(self, text: str, sender_ids: Container[str]) -> list[str] | None:
        """Return the ids in the mail header `text`. `sender_ids` can cause an error, but never change the result."""
        try:
            addresses = parse_address_list(text, self._separator)
        except MalformedAddressListError as error:
            raise InvalidValueError(0, str(error)) from None
        if addresses is None:
            return None
        for name in addresses.ambiguous_names:
            if name in sender_ids:
                problem = f"has {name!r:.60}, which could be an actor or the start of a display name"
                raise InvalidValueError(0, f"{problem}; add {_DISPLAY_NAME_ADVICE}")
            if not self._inferred.has_ambiguous_display_names:
                self._inferred.has_ambiguous_display_names = True
                logger.warning(
                    "In %.100r and similar values, %.60r is read as the start of a display name and not as a receiver. "
                    "Add %s.",
                    text,
                    name,
                    _DISPLAY_NAME_ADVICE,
                )
        return addresses.actor_ids


def _build_list_column(
    receivers: pa.ChunkedArray, lists: Mapping[str, Sequence[str | None]], rule: IdRule
) -> pa.ChunkedArray:
    """Return the distinct normalized ids in each row of `receivers`. `lists` has the items of the values with any."""
    distinct_values = pc.unique(receivers)
    id_lists = []
    for value in distinct_values.to_pylist():
        distinct_ids = dict.fromkeys(item and normalize_id(item, rule) for item in lists.get(value, [value]))
        id_lists.append(list(distinct_ids) or [None])
    return pa.array(id_lists, pa.list_(pa.string())).take(pc.index_in(receivers, distinct_values))


def _infer_is_separator(
    separator: str, parts: dict[str, list[str]], sender_ids: set[str], known_ids: set[str], is_two_mode: bool
) -> bool | None:
    """Return whether `separator` separates ids, or None if that is ambiguous.

    `parts` maps each value that contains `separator` to its parts. It separates ids if the parts are mostly among
    `known_ids`, and does not if `sender_ids` contain it too.
    """
    occurs_in_senders = any(separator in sender for sender in sender_ids)
    if separator == " ":
        if is_two_mode or occurs_in_senders:
            return False
        fully_known_count = sum(known_ids.issuperset(items) for items in parts.values())
        return 2 * fully_known_count > len(parts)
    partly_known_count = sum(not known_ids.isdisjoint(items) for items in parts.values())
    if 2 * partly_known_count >= len(parts):
        return True
    # A value that starts with a sender's id, such as "Doe, J, Roe, K", may still be a list.
    prefixes = (value[:index] for value in parts for index, character in enumerate(value) if character == separator)
    if occurs_in_senders and sender_ids.isdisjoint(prefixes):
        return False
    return None


def _split_at(text: str, separator: str) -> list[str]:
    return list(filter(None, map(normalize_text, text.split(separator))))


def _normalize_all(actor_ids: list[str], rule: IdRule) -> list[str]:
    return [normalize_id(actor_id, rule) for actor_id in actor_ids]
