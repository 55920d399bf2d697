"""Parsing of lists of mail addresses, as in a `To` header.

The standard library splits the list. Before that, what mail clients write but RFC 5322 forbids is rewritten: other
separators than commas, `mailto:`, and unquoted display names with special characters.
"""

import re
from dataclasses import dataclass, field
from email.utils import getaddresses, quote

_DOMAIN = r"(?:[\w-]++\.)*[^\W\d][\w-]*+\.?+"  # ends in a name, unlike the version in "Package@1.2"
_ADDRESS = rf"""[^\s@<>()\[\],;:"|{{}}\\]++@{_DOMAIN}"""
_BARE_ADDRESS = rf"""['"]?+({_ADDRESS})['"]?+"""
_QUOTED = r'(?<!\\)"(?:[^"\\]|\\.)*+"'
_COMMENT = r"\([^()]*+\)"

_MAIL_SCHEME = re.compile(r"(?<![^\s,;|<])(?:mailto|smtp):", re.IGNORECASE)
_OTHER_SCHEME = re.compile(r"<\w++:")  # such as "Ann <sip:ann@x.org>"
_BRACKETED_LINK = re.compile(rf"\[mailto:({_ADDRESS})\]", re.IGNORECASE)
_UNFOLDED_LINE_BREAK = re.compile(r"(?<![,;\r])\r?\n(?![ \t])")  # a folded header continues with white space
_ADDRESS_PATTERN = re.compile(rf"(?<![^\s<,:]){_ADDRESS}")
_BARE_ADDRESS_PATTERN = re.compile(_BARE_ADDRESS)
_BARE_ADDRESS_LIST = re.compile(rf"(?:{_BARE_ADDRESS}(?:[\s,;|]++|$))++")
_HEADER_SYNTAX = re.compile(
    rf"@{_DOMAIN}\s*+>"  # an address in angle brackets
    rf"|@[\w-]++\.{_DOMAIN}\s*+{_COMMENT}"  # an address with a comment
    r"|^[^:@]++:\s.*;$"  # a group, such as "Team: a@x.org;"
    rf"|(?:^|[,;])\s*+{_ADDRESS}\s*+(?:[,;]|$)"  # an entry that is a bare address
)
# Text after the last address of an entry makes the value prose, such as a subject line.
_PROSE = re.compile(rf"@[\w.-]++>[ \t]*+(?:{_COMMENT}[ \t]*+)?+[^,;|<\r\n]++(?!<)")
_MAX_NAME_PARTS = 3  # before the last part of a display name, as in "Doe, John, Jr."
_HEADER_TOKEN = re.compile(
    rf"""(?:^|(?<=[,;|:>]))\s*+(?![("])(?P<leading_parts>(?:[^,;|"<>:@]++[,|]\s*+){{0,{_MAX_NAME_PARTS}}})"""
    rf"""(?![("])(?P<last_part>(?:{_QUOTED}|{_COMMENT}|[^,;|"<>:])++)(?=<)"""
    r"""|(?:^|(?<=[,;|]))\s*+(?P<plain_id>[^,;|"<>@:\\]++)(?=[,;|]|$)"""
    r"|(?P<separator>[;|])"
    rf"|{_QUOTED}|{_COMMENT}"
)


class MalformedAddressListError(ValueError):
    """A list of mail addresses cannot be split without losing one of them."""


@dataclass(frozen=True)
class AddressList:
    """The actors that a list of mail addresses names."""

    actor_ids: list[str]  # lower-case addresses, and entries without an address as they are written
    # Text that was read as the start of a display name but could be an entry: "Doe" in `Doe, Ann <ann@x.org>`
    ambiguous_names: list[str] = field(default_factory=list)


def parse_address_list(text: str, separator: str | None = None) -> AddressList | None:
    """Parse `text`, or return None if it is not a list of one or more mail addresses.

    An entry without an address is an id of its own. Directly before an unquoted display name, as in
    `Doe, Ann <ann@x.org>`, it starts that name instead, unless `separator` follows it or only the display name has a
    capital letter. The result depends on nothing but the arguments.

    Raises:
        MalformedAddressListError: If an unbalanced quote or bracket hides an address.

    >>> parse_address_list("bob, Cem <Cem@x.org>").actor_ids
    ['bob', 'cem@x.org']
    """
    if "@" not in text:
        return None
    text = _MAIL_SCHEME.sub("", text)
    text = _BRACKETED_LINK.sub(r"<\1>", text)
    text = _UNFOLDED_LINE_BREAK.sub(";", text)
    if _BARE_ADDRESS_LIST.fullmatch(text):
        return AddressList(_BARE_ADDRESS_PATTERN.findall(text.lower()))
    unquoted_text = re.sub(_QUOTED, "", text)
    if not _HEADER_SYNTAX.search(unquoted_text) or _PROSE.search(unquoted_text) or _OTHER_SCHEME.search(unquoted_text):
        return None

    rewriter = _HeaderRewriter(separator)
    header = _HEADER_TOKEN.sub(rewriter.rewrite_token, text)
    actor_ids = _split_header(header)
    if not any("@" in actor_id for actor_id in actor_ids):
        return None
    # Clients that separate entries by semicolons do so because display names contain commas.
    is_unambiguous = separator or ";" in unquoted_text
    return AddressList(actor_ids, [] if is_unambiguous else rewriter.joined_parts)


def _split_header(header: str) -> list[str]:
    """Return the ids in the RFC 5322 address list `header`, and check that they include each address in it."""
    try:
        # Strict parsing rejects a whole list for one irregular entry.
        entries = getaddresses([header], strict=False)
    except RecursionError:
        raise MalformedAddressListError("nests comments or groups too deeply") from None
    actor_ids = [address.lower() if "@" in address else address.strip('"') for _, address in entries]
    visible_addresses = _ADDRESS_PATTERN.findall(re.sub(f"{_QUOTED}|{_COMMENT}", " ", header.lower()))
    if lost_addresses := set(visible_addresses).difference(actor_ids):
        raise MalformedAddressListError(
            f"is a malformed list of mail addresses, in which {min(lost_addresses)!r:.60} cannot be separated"
        )
    return list(filter(None, actor_ids))


class _HeaderRewriter:
    """Rewrites the matches of `_HEADER_TOKEN` to RFC 5322, and records which parts it joins to a display name."""

    def __init__(self, separator: str | None) -> None:
        self.joined_parts: list[str] = []
        self._separator = separator and separator.strip()

    def rewrite_token(self, token: re.Match[str]) -> str:
        if token["separator"]:
            return ","
        if token["plain_id"]:
            return _quote_text(token["plain_id"])
        if not token["last_part"]:
            return token[0]
        plain_ids = []
        for part, delimiter in re.findall(r"\s*([^,|]+)([,|])", token["leading_parts"]):
            if self._is_plain_id(part, delimiter, token["last_part"]):
                plain_ids.append(part)
            else:
                self.joined_parts.append(part.strip())
        return ",".join(map(_quote_text, [*plain_ids, token["last_part"]]))

    def _is_plain_id(self, part: str, delimiter: str, display_name: str) -> bool:
        if self._separator:
            return delimiter == self._separator
        return part == part.lower() and display_name != display_name.lower()


def _quote_text(text: str) -> str:
    return f'"{quote(text.strip())}"'
