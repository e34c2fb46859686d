"""Which rows fit the models, and which are held out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dabounds.compute.arrays import Array
from dabounds.compute.sets import without
from dabounds.core.checks import check_fraction
from dabounds.core.units import Units

_FEWEST_UNITS = 10
_FEWEST_HELD_OUT = 7


def _fitting_units(units: Units, holdout: float, held_first: Array, rng: np.random.Generator) -> Array:
    n_held = min(max(_FEWEST_HELD_OUT, round(holdout * units.count)), units.count - 2)
    order = rng.permutation(units.count)
    order = order[np.argsort(np.isin(order, units.numbers[held_first]), kind="stable")]
    return order[: units.count - n_held]


@dataclass(frozen=True)
class Part:
    """Row numbers of the source and of the target."""

    source: Array
    target: Array


@dataclass(frozen=True)
class Split:
    """The split reads no label, and keeps copies and groups on one side."""

    fitting: Part
    held_out: Part

    def moving_target_rows(self, *, to_fitting: Array, to_held_out: Array) -> Split:
        """A row that is named for both sides is fitted on."""
        held_out = without(np.append(self.held_out.target, to_held_out), to_fitting)
        if not len(held_out):
            raise ValueError("no target row is left to judge a model on, since all repeat source rows that fit it")
        fitting = without(np.append(self.fitting.target, self.held_out.target), held_out)
        return Split(fitting=Part(self.fitting.source, fitting), held_out=Part(self.held_out.source, held_out))

    @staticmethod
    def draw(units: tuple[Units, ...], holdout: float, labelled_rows: Array, rng: np.random.Generator) -> Split:
        """``holdout`` is the fraction kept from fitting. The target's ``labelled_rows`` are the first to be kept."""
        holdout = check_fraction(holdout, "holdout")
        source, target = units
        if min(source.count, target.count) < _FEWEST_UNITS:
            kind = "groups" if source.grouped or target.grouped else "rows"
            raise ValueError(
                f"an audit needs at least {_FEWEST_UNITS} {kind} of each domain, but has {source.count} and "
                f"{target.count}, with copies counted once"
            )
        no_rows = np.empty(0, dtype=int)
        # A large group is the likelier to have a label, so holding those out first would favour large groups.
        held_first = no_rows if target.grouped else labelled_rows
        in_source = np.isin(source.numbers, _fitting_units(source, holdout, no_rows, rng))
        in_target = np.isin(target.numbers, _fitting_units(target, holdout, held_first, rng))
        return Split(
            fitting=Part(np.flatnonzero(in_source), np.flatnonzero(in_target)),
            held_out=Part(np.flatnonzero(~in_source), np.flatnonzero(~in_target)),
        )
