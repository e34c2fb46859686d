"""A number together with how it is known."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from decimal import ROUND_CEILING, Context
from html import escape
from typing import Any, Literal, Self, get_args

Status = Literal["exact", "bracket", "estimate", "assumed"]
Role = Literal["risk", "discrepancy", "joint_error", "allowance", "sampling", "complexity"]


def confidence_text(delta: float) -> str:
    """``1 - delta`` as a percentage. Delta is rounded up to three digits, so the text never claims more."""
    # Twelve places drop the error of a binary fraction.
    failing = Context(prec=3, rounding=ROUND_CEILING).create_decimal(f"{100 * delta:.12f}")
    return f"{(100 - failing).normalize():f}%"


def json_number(number: float | None) -> float | None:
    """JSON has no infinity, so an unknown number becomes null."""
    return float(number) if number is not None and math.isfinite(number) else None


def _describe(witness: Any) -> Any:
    if witness is None:
        return None
    if isinstance(witness, tuple):
        return [_describe(part) for part in witness]
    if hasattr(witness, "to_dict"):
        return witness.to_dict()
    if hasattr(witness, "tolist"):
        return witness.tolist()
    if isinstance(witness, int | float):
        return witness
    return getattr(witness, "__name__", None) or " ".join(repr(witness).split())


@dataclass(frozen=True, repr=False)
class Quantity:
    """A number, its limits, and how they are known.

    Parameters
    ----------
    value : float
        The number itself.
    lower, upper : float
        Its limits.
    status : {"exact", "bracket", "estimate", "assumed"}
        "exact" has ``lower == value == upper``. "bracket" is a searched supremum or infimum, both of whose limits are
        proved. "estimate" is a statistic, whose limits are an interval at ``confidence``, or the whole range without
        one. "assumed" was given by the user.
    confidence : float, optional
        The level of an estimate's interval.
    witness : object, optional
        What attains ``value``, such as a member of a class.
    role : {"risk", "discrepancy", "joint_error", "allowance", "sampling", "complexity"}, optional
        What the number does as a term of a `Bound`.
    notes : tuple of str
        What else a reader must know, such as that a search was cut short.

    Examples
    --------
    >>> Quantity.bracket(0.25, 0.25, 0.3)
    0.2500 (bracket [0.2500, 0.3000])
    """

    value: float
    lower: float
    upper: float
    status: Status
    confidence: float | None = None
    witness: Any = field(default=None, compare=False)
    role: Role | None = field(default=None, compare=False, kw_only=True)
    notes: tuple[str, ...] = field(default=(), compare=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.status not in get_args(Status):
            raise ValueError(f"status must be one of {get_args(Status)}, got {self.status!r}")
        for name in ("value", "lower", "upper"):
            # Adding zero turns -0.0 into 0.0.
            object.__setattr__(self, name, float(getattr(self, name)) + 0.0)
        if not self.lower <= self.value <= self.upper:
            raise ValueError(f"value {self.value} is not between lower {self.lower} and upper {self.upper}")
        if self.status == "exact" and self.lower != self.upper:
            raise ValueError("an exact quantity has lower == value == upper")

    @staticmethod
    def exact(value: float, witness: Any = None) -> Quantity:
        """A number that is known exactly."""
        return Quantity(value, value, value, "exact", witness=witness)

    @staticmethod
    def bracket(value: float, lower: float, upper: float, witness: Any = None) -> Quantity:
        """A searched optimum. It is exact when the proved limits meet."""
        return Quantity(value, lower, upper, "exact" if lower == upper else "bracket", witness=witness)

    @staticmethod
    def estimate(value: float, lower: float, upper: float, confidence: float, witness: Any = None) -> Quantity:
        """A statistic, with an interval at ``confidence``."""
        return Quantity(value, lower, upper, "estimate", confidence, witness)

    @staticmethod
    def guess(rate: float) -> Quantity:
        """A point estimate of a rate. Nothing is known of its error, so its limits are 0 and 1."""
        return Quantity(min(max(rate, 0.0), 1.0), 0.0, 1.0, "estimate")

    @staticmethod
    def assumed(value: float) -> Quantity:
        """A number that the user gave."""
        return Quantity(value, value, value, "assumed")

    def scaled(self, factor: float) -> Quantity:
        """The quantity times a positive constant."""
        numbers = factor * self.value, factor * self.lower, factor * self.upper
        return Quantity(*numbers, self.status, self.confidence, self.witness, role=self.role, notes=self.notes)

    def in_role(self, role: Role) -> Self:
        """The same quantity, as a term of a bound."""
        return replace(self, role=role)

    def noting(self, *notes: str) -> Self:
        """The same quantity, with further notes."""
        return replace(self, notes=tuple(dict.fromkeys([*self.notes, *notes])))

    @property
    def provenance(self) -> str:
        """How the number is known, in a few words."""
        return "; ".join([self._status_in_words(), *self.notes])

    def _status_in_words(self) -> str:
        limits = f"[{self.lower:.4f}, {self.upper:.4f}]"
        if self.status == "bracket":
            return f"bracket {limits}"
        if self.status == "estimate" and self.confidence is None:
            return "point estimate, with no guarantee"
        if self.confidence is not None:
            return f"estimate, {confidence_text(1 - self.confidence)} interval {limits}"
        return self.status

    def to_dict(self) -> dict[str, Any]:
        """The fields, ready for JSON. An infinite number is None."""
        return {
            "value": json_number(self.value),
            "lower": json_number(self.lower),
            "upper": json_number(self.upper),
            "status": self.status,
            "confidence": json_number(self.confidence),
            "witness": _describe(self.witness),
            "role": self.role,
            "notes": list(self.notes),
        }

    def __float__(self) -> float:
        return self.value

    def __format__(self, spec: str) -> str:
        return format(self.value, spec) if spec else repr(self)

    def __repr__(self) -> str:
        digits = ".2e" if 0 < abs(self.value) < 1e-3 else ".4f"
        return f"{self.value:{digits}} ({self.provenance})"

    def _repr_html_(self) -> str | None:
        return f"<b>{self.value:.4g}</b> <small>({escape(self.provenance)})</small>"
