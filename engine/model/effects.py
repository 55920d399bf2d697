"""The catalog of built-in effects. Each entry declares how its statistic is composed from stored values.

In the formulas, the dyad goes from sender i to receiver j, n(i, j) is the number of its earlier events, and z is a
column of the actor table. CONTRIBUTING.md describes how to add an effect.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from remwatch.engine.data.events import DIRECTED, TWO_MODE, UNDIRECTED
from remwatch.engine.model import opcodes
from remwatch.engine.model.opcodes import (
    ABSOLUTE,
    ADD,
    DIVIDE,
    DYAD,
    GLOBAL,
    MAXIMUM,
    MINIMUM,
    NONE,
    PER_PARTNER,
    PER_RECEIVER,
    PER_SENDER,
    POSITIVE,
    RECEIVER,
    SENDER,
)
from remwatch.engine.runtime.arrays import Floats

ANY_NETWORK = (DIRECTED, UNDIRECTED, TWO_MODE)
_ONE_MODE_NETWORKS = (DIRECTED, UNDIRECTED)
_NETWORKS_WITH_SENDERS = (DIRECTED, TWO_MODE)

BASELINE_MEANING = "The log rate of events for a pair whose other statistics are zero."


class Family(Enum):
    """A group of effects that take the same arguments. The value is the group's heading in the manual."""

    ATTRIBUTE = "Attributes"
    COVARIATE = "Dyadic covariates"
    CALENDAR = "The calendar"
    COUNT = "Counts"
    SHIFT = "Participation shifts"
    RANK = "Recency ranks"
    RECENCY = "Recencies"
    CUSTOM = "Custom terms"


class StatisticPart(NamedTuple):
    """One step in the computation of a statistic: read a stored value, and combine it with the result so far.

    Attributes:
        rule: The update rule that maintains the stored value, or `NONE` for a unary operator.
        scope: Whether the value belongs to the dyad, its sender, its receiver or the whole network.
        reverse: Whether to read the value of the dyad from j to i.
        operator: How the value is combined with the result so far, which starts at 0.
        multiplier: The constant by which the value is multiplied first.
        fallback_slot: For a division, the slot of the scalar that is the result if the divisor is 0.
    """

    rule: int
    scope: int = DYAD
    reverse: bool = False
    operator: int = ADD
    multiplier: float = 1.0
    fallback_slot: int = NONE


@dataclass(frozen=True)
class AttributeFunction:
    """How an effect turns an actor attribute into a statistic.

    Attributes:
        combine: Computes the statistic from the senders' values and the receivers' values, which broadcast.
        is_numeric: Whether values must be numbers. If false, `combine` gets one numeric code per distinct value.
        roles: The roles whose values are read.
    """

    combine: Callable[[Floats, Floats], Any]
    is_numeric: bool = True
    roles: tuple[int, ...] = (SENDER, RECEIVER)


@dataclass(frozen=True, eq=False, kw_only=True)
class Effect:
    """The definition of a statistic that a formula can name.

    Attributes:
        name: The name in formulas.
        family: The family, which determines the arguments.
        networks: The network types for which the statistic is defined.
        parts: The steps that compute the statistic.
        undirected_parts: The steps for undirected events, if they differ from `parts`.
        proportion_part: The extra step for scaling='prop', or None if that scaling is not supported.
        attribute: For an attribute effect, how the statistic is computed from the attribute.
        variants: The effects that replace this one, by the name and value of a Boolean argument.
        update_function: For a custom term, the user's function.
        formula: The definition that the manual shows.
        meaning: A sentence that interprets a positive coefficient.
        level_meaning: The `meaning` for the indicator of one level; a template with the field `level`.
        finite_memory_meaning: The `meaning` under a window or decay, if it differs.
        subject: The noun phrase with which an alert names the affected events; a template with the field `variable`.
        pattern: The verb phrase for events whose statistic is at least 1; a template with the fields `variable` and
            `past`, which is "a recent" or "an earlier".
        remstats: The effect's name in the R package remstats, which formulas may also use.
        relevent: The effect's name in the R package relevent.
        goldfish: The effect's name in the R package goldfish.
    """

    name: str
    family: Family
    networks: tuple[str, ...]
    parts: tuple[StatisticPart, ...]
    undirected_parts: tuple[StatisticPart, ...] = ()
    proportion_part: StatisticPart | None = None
    attribute: AttributeFunction | None = None
    variants: Mapping[tuple[str, bool], Effect] = field(default_factory=dict)
    update_function: Callable[..., Any] | None = None
    formula: str
    meaning: str
    level_meaning: str = ""
    finite_memory_meaning: str = ""
    subject: str = ""
    pattern: str = ""
    remstats: str = ""
    relevent: str = ""
    goldfish: str = ""

    @property
    def depends_only_on_sender(self) -> bool:
        """Whether the statistic is independent of the receiver."""
        if self.attribute:
            return self.attribute.roles == (SENDER,)
        return all(part.scope in (SENDER, GLOBAL) for part in self.parts)


_DYAD_COUNT = StatisticPart(opcodes.COUNT)
_REVERSE_COUNT = StatisticPart(opcodes.COUNT, reverse=True)
_SENDER_OUTDEGREE = StatisticPart(opcodes.OUT_DEGREE, SENDER)
_SENDER_INDEGREE = StatisticPart(opcodes.IN_DEGREE, SENDER)
_SENDER_DEGREE = StatisticPart(opcodes.TOTAL_DEGREE, SENDER)
_RECEIVER_OUTDEGREE = StatisticPart(opcodes.OUT_DEGREE, RECEIVER)
_RECEIVER_INDEGREE = StatisticPart(opcodes.IN_DEGREE, RECEIVER)
_RECEIVER_DEGREE = StatisticPart(opcodes.TOTAL_DEGREE, RECEIVER)
_TOTAL_COUNT = StatisticPart(opcodes.TOTAL, GLOBAL)
_ABSOLUTE_VALUE = StatisticPart(NONE, GLOBAL, operator=ABSOLUTE)
_IS_POSITIVE = StatisticPart(NONE, GLOBAL, operator=POSITIVE)


def _subtract(part: StatisticPart, multiplier: float = 1.0) -> StatisticPart:
    """Return the step that subtracts `multiplier` times the value of `part`."""
    return StatisticPart(part.rule, part.scope, part.reverse, ADD, -multiplier)


def _divide_by(part: StatisticPart, fallback_slot: int, multiplier: float = 1.0) -> StatisticPart:
    """Return the step that divides by `multiplier` times the value of `part`."""
    return StatisticPart(part.rule, part.scope, part.reverse, DIVIDE, multiplier, fallback_slot)


_SIGNED_DIFFERENCE = Effect(
    name="difference",
    family=Family.ATTRIBUTE,
    networks=_NETWORKS_WITH_SENDERS,
    parts=(StatisticPart(opcodes.STATIC),),
    attribute=AttributeFunction(np.subtract),
    formula="z(i) - z(j)",
    meaning="Actors contact those with a lower value of the attribute.",
    remstats="difference",
)

CATALOG = (
    Effect(
        name="send",
        family=Family.ATTRIBUTE,
        networks=_NETWORKS_WITH_SENDERS,
        parts=(StatisticPart(opcodes.STATIC),),
        attribute=AttributeFunction(lambda sender, _: sender, roles=(SENDER,)),
        formula="z(i)",
        meaning="Actors with a higher value of the attribute send more.",
        level_meaning="Actors with the value {level!r} of the attribute send more.",
        subject="Events from actors with a high {variable}",
        remstats="send",
        relevent="CovSnd",
        goldfish="ego",
    ),
    Effect(
        name="receive",
        family=Family.ATTRIBUTE,
        networks=_NETWORKS_WITH_SENDERS,
        parts=(StatisticPart(opcodes.STATIC),),
        attribute=AttributeFunction(lambda _, receiver: receiver, roles=(RECEIVER,)),
        formula="z(j)",
        meaning="Actors with a higher value of the attribute receive more.",
        level_meaning="Actors with the value {level!r} of the attribute receive more.",
        subject="Events to actors with a high {variable}",
        remstats="receive",
        relevent="CovRec",
        goldfish="alter",
    ),
    Effect(
        name="same",
        family=Family.ATTRIBUTE,
        networks=ANY_NETWORK,
        parts=(StatisticPart(opcodes.STATIC),),
        attribute=AttributeFunction(np.equal, is_numeric=False),
        formula="1 if z(i) = z(j)",
        meaning="Actors who share the attribute interact more.",
        subject="Events within the same {variable}",
        pattern="stay within one {variable}",
        remstats="same",
        goldfish="same",
    ),
    Effect(
        name="difference",
        family=Family.ATTRIBUTE,
        networks=ANY_NETWORK,
        parts=(StatisticPart(opcodes.STATIC),),
        attribute=AttributeFunction(lambda sender, receiver: np.abs(sender - receiver)),
        variants={("absolute", False): _SIGNED_DIFFERENCE},
        formula="abs(z(i) - z(j)); with absolute=FALSE, z(i) - z(j)",
        meaning="Actors who differ more in the attribute interact more.",
        subject="Events between actors who differ in {variable}",
        remstats="difference",
        goldfish="diff",
    ),
    Effect(
        name="average",
        family=Family.ATTRIBUTE,
        networks=ANY_NETWORK,
        parts=(StatisticPart(opcodes.STATIC),),
        attribute=AttributeFunction(lambda sender, receiver: (sender + receiver) / 2),
        formula="(z(i) + z(j)) / 2",
        meaning="Pairs with a higher mean of the attribute interact more.",
        subject="Events in pairs with a high mean {variable}",
        remstats="average",
    ),
    Effect(
        name="minimum",
        family=Family.ATTRIBUTE,
        networks=ANY_NETWORK,
        parts=(StatisticPart(opcodes.STATIC),),
        attribute=AttributeFunction(np.minimum),
        formula="min(z(i), z(j))",
        meaning="Pairs interact more where both have a high value of the attribute.",
        subject="Events where both have a high {variable}",
        remstats="minimum",
    ),
    Effect(
        name="maximum",
        family=Family.ATTRIBUTE,
        networks=ANY_NETWORK,
        parts=(StatisticPart(opcodes.STATIC),),
        attribute=AttributeFunction(np.maximum),
        formula="max(z(i), z(j))",
        meaning="Pairs interact more where either has a high value of the attribute.",
        subject="Events where either has a high {variable}",
        remstats="maximum",
    ),
    Effect(
        name="tie",
        family=Family.COVARIATE,
        networks=ANY_NETWORK,
        parts=(StatisticPart(opcodes.EXOGENOUS),),
        formula="The pair's value in a column of the dyad table",
        meaning="Pairs with a higher value of the covariate interact more.",
        level_meaning="Pairs with the value {level!r} of the covariate interact more.",
        remstats="tie",
        relevent="CovEvent",
        goldfish="tie",
    ),
    Effect(
        name="hour",
        family=Family.CALENDAR,
        networks=ANY_NETWORK,
        parts=(StatisticPart(opcodes.EXOGENOUS, GLOBAL),),
        formula="hour(9, 17) is 1 from 9:00 to 17:00",
        meaning="More happens in these hours.",
    ),
    Effect(
        name="weekday",
        family=Family.CALENDAR,
        networks=ANY_NETWORK,
        parts=(StatisticPart(opcodes.EXOGENOUS, GLOBAL),),
        formula="weekday('Sat', 'Sun') is 1 on those days",
        meaning="More happens on these days.",
    ),
    Effect(
        name="inertia",
        family=Family.COUNT,
        networks=ANY_NETWORK,
        parts=(_DYAD_COUNT,),
        proportion_part=_divide_by(_SENDER_OUTDEGREE, PER_PARTNER),
        formula="n(i, j)",
        meaning="Pairs repeat their past contacts.",
        finite_memory_meaning="Pairs repeat their recent contacts.",
        subject="Repeat contacts",
        pattern="repeat {past} contact",
        remstats="inertia",
        relevent="FrPSndSnd",
        goldfish="inertia",
    ),
    Effect(
        name="reciprocity",
        family=Family.COUNT,
        networks=(DIRECTED,),
        parts=(_REVERSE_COUNT,),
        proportion_part=_divide_by(_SENDER_INDEGREE, PER_PARTNER),
        formula="n(j, i)",
        meaning="Actors contact those who have contacted them.",
        subject="Replies",
        pattern="answer {past} one",
        remstats="reciprocity",
        relevent="FrRecSnd",
        goldfish="recip",
    ),
    Effect(
        name="outdegree_sender",
        family=Family.COUNT,
        networks=_NETWORKS_WITH_SENDERS,
        parts=(_SENDER_OUTDEGREE,),
        proportion_part=_divide_by(_TOTAL_COUNT, PER_SENDER),
        formula="sum of n(i, h)",
        meaning="Actors who have sent much go on sending.",
        subject="Events from busy senders",
        pattern="come from {past} sender",
        remstats="outdegreeSender",
        relevent="NODSnd",
        goldfish="outdeg(type='ego')",
    ),
    Effect(
        name="indegree_sender",
        family=Family.COUNT,
        networks=(DIRECTED,),
        parts=(_SENDER_INDEGREE,),
        proportion_part=_divide_by(_TOTAL_COUNT, PER_SENDER),
        formula="sum of n(h, i)",
        meaning="Actors who have received much send more.",
        subject="Events from actors who receive much",
        pattern="come from {past} receiver",
        remstats="indegreeSender",
        relevent="NIDSnd",
        goldfish="indeg(type='ego')",
    ),
    Effect(
        name="degree_sender",
        family=Family.COUNT,
        networks=(DIRECTED,),
        parts=(_SENDER_DEGREE,),
        proportion_part=_divide_by(_TOTAL_COUNT, PER_SENDER, multiplier=2),
        formula="d(i), the sum of n(i, h) + n(h, i)",
        meaning="Actors who have taken part in much send more.",
        subject="Events from busy actors",
        remstats="totaldegreeSender",
        relevent="NTDegSnd",
    ),
    Effect(
        name="indegree_receiver",
        family=Family.COUNT,
        networks=_NETWORKS_WITH_SENDERS,
        parts=(_RECEIVER_INDEGREE,),
        proportion_part=_divide_by(_TOTAL_COUNT, PER_RECEIVER),
        formula="sum of n(h, j)",
        meaning="Actors who have received much go on receiving.",
        subject="Events to popular receivers",
        pattern="go to {past} receiver",
        remstats="indegreeReceiver",
        relevent="NIDRec",
        goldfish="indeg",
    ),
    Effect(
        name="outdegree_receiver",
        family=Family.COUNT,
        networks=(DIRECTED,),
        parts=(_RECEIVER_OUTDEGREE,),
        proportion_part=_divide_by(_TOTAL_COUNT, PER_RECEIVER),
        formula="sum of n(j, h)",
        meaning="Actors who have sent much receive more.",
        subject="Events to busy senders",
        pattern="go to {past} sender",
        remstats="outdegreeReceiver",
        relevent="NODRec",
        goldfish="outdeg",
    ),
    Effect(
        name="degree_receiver",
        family=Family.COUNT,
        networks=(DIRECTED,),
        parts=(_RECEIVER_DEGREE,),
        proportion_part=_divide_by(_TOTAL_COUNT, PER_RECEIVER, multiplier=2),
        formula="d(j)",
        meaning="Actors who have taken part in much receive more.",
        subject="Events to busy actors",
        remstats="totaldegreeReceiver",
        relevent="NTDegRec",
    ),
    Effect(
        name="degree_dyad",
        family=Family.COUNT,
        networks=ANY_NETWORK,
        parts=(_SENDER_DEGREE, _RECEIVER_DEGREE),
        proportion_part=_divide_by(_TOTAL_COUNT, PER_SENDER, multiplier=2),
        formula="d(i) + d(j)",
        meaning="Pairs of busy actors interact more.",
        subject="Events in busy pairs",
        remstats="totaldegreeDyad",
    ),
    Effect(
        name="degree_min",
        family=Family.COUNT,
        networks=ANY_NETWORK,
        parts=(_SENDER_DEGREE, StatisticPart(opcodes.TOTAL_DEGREE, RECEIVER, operator=MINIMUM)),
        proportion_part=_divide_by(_TOTAL_COUNT, PER_SENDER),
        formula="min(d(i), d(j))",
        meaning="Pairs interact more where both are busy.",
        subject="Events between two busy actors",
        remstats="degreeMin",
    ),
    Effect(
        name="degree_max",
        family=Family.COUNT,
        networks=ANY_NETWORK,
        parts=(_SENDER_DEGREE, StatisticPart(opcodes.TOTAL_DEGREE, RECEIVER, operator=MAXIMUM)),
        proportion_part=_divide_by(_TOTAL_COUNT, PER_SENDER),
        formula="max(d(i), d(j))",
        meaning="Pairs interact more where either is busy.",
        subject="Events with a busy actor",
        remstats="degreeMax",
    ),
    Effect(
        name="degree_difference",
        family=Family.COUNT,
        networks=ANY_NETWORK,
        parts=(_SENDER_DEGREE, _subtract(_RECEIVER_DEGREE), _ABSOLUTE_VALUE),
        formula="abs(d(i) - d(j))",
        meaning="Busy actors interact with quiet ones.",
        subject="Events between busy and quiet actors",
        remstats="degreeDiff",
    ),
    Effect(
        name="transitivity",
        family=Family.COUNT,
        networks=_ONE_MODE_NETWORKS,
        parts=(StatisticPart(opcodes.TWO_PATHS),),
        formula="sum of min(n(i, h), n(h, j))",
        meaning="Actors contact their contacts' contacts.",
        subject="Contacts with contacts of contacts",
        pattern="close {past} two-step path",
        remstats="otp",
        relevent="OTPSnd",
        goldfish="trans",
    ),
    Effect(
        name="cycle",
        family=Family.COUNT,
        networks=(DIRECTED,),
        parts=(StatisticPart(opcodes.TWO_PATHS, reverse=True),),
        formula="sum of min(n(j, h), n(h, i))",
        meaning="Actors contact those who have reached them through others.",
        subject="Contacts that close a cycle",
        pattern="close a cycle of three",
        remstats="itp",
        relevent="ITPSnd",
        goldfish="cycle",
    ),
    Effect(
        name="shared_receivers",
        family=Family.COUNT,
        networks=(DIRECTED,),
        parts=(StatisticPart(opcodes.SHARED_RECEIVERS),),
        formula="sum of min(n(i, h), n(j, h))",
        meaning="Actors who contact the same others contact each other.",
        subject="Contacts between actors who address the same others",
        pattern="join two actors with a receiver in common",
        remstats="osp",
        relevent="OSPSnd",
        goldfish="commonReceiver",
    ),
    Effect(
        name="shared_senders",
        family=Family.COUNT,
        networks=(DIRECTED,),
        parts=(StatisticPart(opcodes.SHARED_SENDERS),),
        formula="sum of min(n(h, i), n(h, j))",
        meaning="Actors who hear from the same others contact each other.",
        subject="Contacts between actors who hear from the same others",
        pattern="join two actors with a sender in common",
        remstats="isp",
        relevent="ISPSnd",
        goldfish="commonSender",
    ),
    Effect(
        name="shared_partners",
        family=Family.COUNT,
        networks=(UNDIRECTED,),
        parts=(StatisticPart(opcodes.TWO_PATHS),),
        formula="sum of min(n(i, h), n(h, j))",
        meaning="Actors with more contacts in common interact more.",
        subject="Contacts between actors with partners in common",
        pattern="join two actors with a partner in common",
        remstats="sp",
    ),
    Effect(
        name="four_cycle",
        family=Family.COUNT,
        networks=ANY_NETWORK,
        parts=(StatisticPart(opcodes.THREE_PATHS),),
        formula="sum of min(n(i, k), n(h, k), n(h, j))",
        meaning="Actors go where others with the same past choices have gone.",
        finite_memory_meaning="Actors go where others with the same recent choices have gone.",
        subject="Choices like those of similar actors",
        pattern="close a cycle of four",
        goldfish="four",
    ),
    # A participation shift is an indicator on counts of the previous timestamp's events, so it is defined for ties too.
    # The previous event went from A to B; X and Y are any other actors.
    Effect(
        name="immediate_return",
        family=Family.SHIFT,
        networks=(DIRECTED,),
        parts=(_REVERSE_COUNT, _IS_POSITIVE),
        formula="1 if B to A",
        meaning="Events are answered at once.",
        subject="Instant replies",
        pattern="answer the one just before",
        remstats="psABBA",
        relevent="PSAB-BA",
    ),
    Effect(
        name="immediate_repeat",
        family=Family.SHIFT,
        networks=ANY_NETWORK,
        parts=(_DYAD_COUNT, _IS_POSITIVE),
        formula="1 if A to B",
        meaning="Events are repeated at once.",
        subject="Instant repeats",
        pattern="repeat the one just before",
        remstats="psABAB",
    ),
    Effect(
        name="receiver_moves_on",
        family=Family.SHIFT,
        networks=(DIRECTED,),
        parts=(_SENDER_INDEGREE, _subtract(_REVERSE_COUNT), _IS_POSITIVE),
        formula="1 if B to Y",
        meaning="The last receiver turns to someone else.",
        subject="Onward contacts",
        pattern="go from the last receiver to someone else",
        remstats="psABBY",
        relevent="PSAB-BY",
    ),
    Effect(
        name="sender_moves_on",
        family=Family.SHIFT,
        networks=ANY_NETWORK,
        parts=(_SENDER_OUTDEGREE, _subtract(_DYAD_COUNT), _IS_POSITIVE),
        undirected_parts=(_SENDER_DEGREE, _RECEIVER_DEGREE, _subtract(_DYAD_COUNT, multiplier=2), _IS_POSITIVE),
        formula="1 if A to Y; without direction, also B to Y",
        meaning="The last sender turns to someone else.",
        subject="Runs of one actor",
        pattern="go from the last sender to someone else",
        remstats="psABAY",
        relevent="PSAB-AY",
    ),
    Effect(
        name="outsider_to_sender",
        family=Family.SHIFT,
        networks=(DIRECTED,),
        parts=(_RECEIVER_OUTDEGREE, _subtract(_REVERSE_COUNT), _IS_POSITIVE),
        formula="1 if X to A",
        meaning="Someone else turns to the last sender.",
        subject="Approaches to the last sender",
        pattern="go from someone else to the last sender",
        remstats="psABXA",
        relevent="PSAB-XA",
    ),
    Effect(
        name="outsider_to_receiver",
        family=Family.SHIFT,
        networks=_NETWORKS_WITH_SENDERS,
        parts=(_RECEIVER_INDEGREE, _subtract(_DYAD_COUNT), _IS_POSITIVE),
        formula="1 if X to B",
        meaning="Someone else turns to the last receiver.",
        subject="Approaches to the last receiver",
        pattern="go from someone else to the last receiver",
        remstats="psABXB",
        relevent="PSAB-XB",
    ),
    Effect(
        name="outsiders",
        family=Family.SHIFT,
        networks=_NETWORKS_WITH_SENDERS,
        parts=(
            _TOTAL_COUNT,
            _subtract(_SENDER_DEGREE),
            _subtract(_RECEIVER_DEGREE),
            _DYAD_COUNT,
            _REVERSE_COUNT,
            _IS_POSITIVE,
        ),
        formula="1 if X to Y",
        meaning="Two others go next.",
        subject="Turns of two others",
        pattern="involve neither actor of the one just before",
        remstats="psABXY",
        relevent="PSAB-XY",
    ),
    Effect(
        name="sender_next",
        family=Family.SHIFT,
        networks=_NETWORKS_WITH_SENDERS,
        parts=(_SENDER_OUTDEGREE, _IS_POSITIVE),
        formula="1 if A sends",
        meaning="The last sender goes on.",
        subject="Runs of one sender",
        pattern="come from the last sender",
        remstats="psABA",
    ),
    Effect(
        name="receiver_next",
        family=Family.SHIFT,
        networks=(DIRECTED,),
        parts=(_SENDER_INDEGREE, _IS_POSITIVE),
        formula="1 if B sends",
        meaning="The last receiver goes next.",
        subject="Turns of the last receiver",
        pattern="come from the last receiver",
        remstats="psABB",
    ),
    Effect(
        name="outsider_next",
        family=Family.SHIFT,
        networks=_NETWORKS_WITH_SENDERS,
        parts=(_TOTAL_COUNT, _subtract(_SENDER_DEGREE), _IS_POSITIVE),
        formula="1 if X sends",
        meaning="Someone else goes next.",
        subject="Turns of others",
        pattern="come from neither actor of the one just before",
        remstats="psABX",
    ),
    Effect(
        name="rank_sent",
        family=Family.RANK,
        networks=_NETWORKS_WITH_SENDERS,
        parts=(StatisticPart(opcodes.RANK),),
        formula="1 / j's rank among those to whom i sent last",
        meaning="Actors turn to their latest receivers.",
        subject="Follow-ups",
        pattern="go to the sender's previous receiver",
        remstats="rrankSend",
        relevent="RSndSnd",
    ),
    Effect(
        name="rank_received",
        family=Family.RANK,
        networks=(DIRECTED,),
        parts=(StatisticPart(opcodes.RANK, reverse=True),),
        formula="1 / j's rank among those who sent to i last",
        meaning="Actors turn to those who contacted them last.",
        subject="Direct replies",
        pattern="go to whoever last contacted the sender",
        remstats="rrankReceive",
        relevent="RRecSnd",
    ),
    Effect(
        name="recency",
        family=Family.RECENCY,
        networks=ANY_NETWORK,
        parts=(StatisticPart(opcodes.LAST_TIME),),
        formula="1 / (1 + the time since the dyad's last event)",
        meaning="Pairs that have just interacted soon do so again.",
        subject="Quick repeats",
        remstats="recencyContinue",
    ),
    Effect(
        name="sender_just_sent",
        family=Family.RECENCY,
        networks=_NETWORKS_WITH_SENDERS,
        parts=(StatisticPart(opcodes.LAST_SENT, SENDER),),
        formula="1 / (1 + the time since i last sent)",
        meaning="Actors who have just sent soon send again.",
        subject="Bursts from one sender",
        remstats="recencySendSender",
    ),
    Effect(
        name="sender_just_received",
        family=Family.RECENCY,
        networks=(DIRECTED,),
        parts=(StatisticPart(opcodes.LAST_RECEIVED, SENDER),),
        formula="1 / (1 + the time since i last received)",
        meaning="Actors who have just received soon send.",
        subject="Quick reactions",
        remstats="recencyReceiveSender",
    ),
    Effect(
        name="receiver_just_sent",
        family=Family.RECENCY,
        networks=(DIRECTED,),
        parts=(StatisticPart(opcodes.LAST_SENT, RECEIVER),),
        formula="1 / (1 + the time since j last sent)",
        meaning="Actors who have just sent soon receive.",
        subject="Events to actors who have just sent",
        remstats="recencySendReceiver",
    ),
    Effect(
        name="receiver_just_received",
        family=Family.RECENCY,
        networks=_NETWORKS_WITH_SENDERS,
        parts=(StatisticPart(opcodes.LAST_RECEIVED, RECEIVER),),
        formula="1 / (1 + the time since j last received)",
        meaning="Actors who have just received soon receive again.",
        subject="Bursts to one receiver",
        remstats="recencyReceiveReceiver",
    ),
)

EFFECTS_BY_NAME = {name: effect for effect in CATALOG for name in (effect.name, effect.remstats) if name}


def get_relevent_arguments(effect: Effect) -> str:
    """Return the formula arguments that make `effect` equal to its counterpart in relevent."""
    return "scaling='prop'" if effect.proportion_part else ""


def get_goldfish_arguments(effect: Effect) -> str:
    """Return the formula arguments that make `effect` equal to its counterpart in goldfish."""
    return "unique=TRUE" if effect.family is Family.COUNT else ""
