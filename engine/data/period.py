"""A period of time with open or closed ends. Its subdivisions are computed in exact fractions."""

from dataclasses import dataclass
from fractions import Fraction


def to_decimal_fraction(number: float) -> Fraction:
    """Return the shortest decimal that rounds to `number`, so that three steps of 0.1 end exactly at 0.3."""
    return Fraction(repr(float(number)))


@dataclass(frozen=True)
class Period:
    """The time from `begin` to `end`. By default it is the half-open interval [begin, end).

    If `includes_begin` is false, events at `begin` contribute to the statistics but not to the likelihood.
    """

    begin: float
    end: float
    includes_begin: bool = True
    includes_end: bool = False

    @property
    def length(self) -> Fraction:
        """The exact difference between `end` and `begin`."""
        return to_decimal_fraction(self.end) - to_decimal_fraction(self.begin)

    def contains_time(self, time: float) -> bool:
        """Return whether `time` is in the period."""
        is_after_begin = time >= self.begin if self.includes_begin else time > self.begin
        is_before_end = time <= self.end if self.includes_end else time < self.end
        return is_after_begin and is_before_end

    def get_subperiod(self, begin: Fraction | float, end: Fraction | float, closed: bool = False) -> Period:
        """Return [begin, end), or [begin, end] if `closed`, clipped to this period.

        A bound that reaches this period's bound is open or closed as that one is.
        """
        begin = float(begin)
        end = float(end)
        return Period(
            max(begin, self.begin),
            min(end, self.end),
            includes_begin=self.includes_begin or begin > self.begin,
            includes_end=self.includes_end if end >= self.end else closed,
        )
