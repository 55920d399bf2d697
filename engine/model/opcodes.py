"""Integer codes with which effects describe their statistics to the kernels. This module does not import numba."""

from typing import Final

NONE: Final = -1  # a missing index or code

# Scopes: what a stored value belongs to. The first two are an actor's roles, and also index arrays of length 2.
SENDER = 0
RECEIVER = 1
DYAD = 2
GLOBAL = 3  # the whole network

# Update rules: how events change a stored value. `update_rules.apply_rule` implements them.
STATIC = 0  # a function of actor attributes, which no event changes
EXOGENOUS = 1  # set by steps of its own, from a dyad table, a calendar or a custom term
COUNT = 2  # the value of the edge i -> j
TWO_PATHS = 3  # paths i -> h -> j
SHARED_RECEIVERS = 4  # paths i -> h <- j
SHARED_SENDERS = 5  # paths i <- h -> j
THREE_PATHS = 6  # paths i -> k <- h -> j
RANK = 7  # 1 / the rank of j among the most recent contacts of i
LAST_TIME = 8  # the time of the dyad's last event
OUT_DEGREE = 9  # an actor's out-degree
IN_DEGREE = 10  # an actor's in-degree
TOTAL_DEGREE = 11  # an actor's total degree
LAST_SENT = 12  # the time of an actor's last event as sender
LAST_RECEIVED = 13  # the time of an actor's last event as receiver
TOTAL = 14  # the sum over all edges

# Operators: how a part of a factor combines with the result of the parts before it.
ADD = 0
MINIMUM = 1
MAXIMUM = 2
DIVIDE = 3  # the result so far, divided by this part
# The remaining operators are unary, and read no stored value.
ABSOLUTE = 4
POSITIVE = 5  # 1 if the result so far is positive, and otherwise 0

# The first slots of the state table's scalar column hold the uniform proportions that replace a division by zero.
PER_SENDER = 0  # 1 / the number of senders
PER_RECEIVER = 1  # 1 / the number of receivers
PER_PARTNER = 2  # 1 / the number of one sender's possible receivers
UNIFORM_SLOT_COUNT = 3
