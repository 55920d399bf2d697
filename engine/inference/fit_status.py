"""The outcomes of a fit: success, or the reason why the model has no estimate."""

from enum import StrEnum


class FitStatus(StrEnum):
    """The outcome of a fit. The values appear in `status` columns and in stores, so they must not change."""

    OK = "ok"
    TOO_FEW_EVENTS = "too few events"
    NO_EXPOSURE = "no time at risk"
    NOT_FINITE = "no time at risk, or statistics too large to compute with"
    CONSTANT_TERM = "constant term"
    COLLINEAR_TERMS = "collinear terms"
    SEPARATION = "separation"
    NO_CONVERGENCE = "no convergence"
    TOO_FEW_CLUSTERS = "too few clusters"
    NO_TESTABLE_WIDTH = "no width can be tested"

    @property
    def advice(self) -> str:
        """A sentence that explains this outcome to the user, or "" if there is none."""
        return _ADVICE.get(self, "")

    def format_with_detail(self, detail: str) -> str:
        """Return the text of a `status` column: this value, followed by `detail` unless that is empty."""
        if not detail:
            return self.value
        if self is FitStatus.NO_TESTABLE_WIDTH:  # its detail is itself a status with colons
            return f"{self.value} ({detail})"
        return f"{self.value}: {detail}"


_ADVICE = {
    FitStatus.TOO_FEW_EVENTS: "A fit needs at least two events whose actors are at risk.",
    FitStatus.CONSTANT_TERM: "The term has the same value for all dyads, so its coefficient is not identified.",
    FitStatus.COLLINEAR_TERMS: "One term is a linear combination of the others; remove it from the model.",
    FitStatus.SEPARATION: "All events have an extreme value of this statistic, so the estimate would be infinite.",
    FitStatus.TOO_FEW_CLUSTERS: "Clustered standard errors need several senders or messages to inform each effect.",
}


class NoEstimateError(Exception):
    """The model has no estimate for a period. `fit_period` catches this and reports it as the fit's status."""

    def __init__(self, status: FitStatus, detail: str = "") -> None:
        super().__init__(status.format_with_detail(detail))
        self.status = status
        self.detail = detail
