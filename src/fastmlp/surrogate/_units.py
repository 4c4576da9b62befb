"""Takes raw columns to the units in which a network learns best, and back."""

from typing import NamedTuple, Self

import numpy as np

from fastmlp._core.description import CURVES, Description, transform
from fastmlp._core.records import Array

_LINE, _ASINH, _SINH, _EXP = map(CURVES.index, ["line", "asinh", "sinh", "exp"])
# An input's asinh turns into a logarithm this far below its smallest value.
_KNEE_BELOW_SMALLEST = 100


class Units(NamedTuple):
    """z = (curve((x − centre) · rate) − mean) / deviation, for each column.

    A curve is named as in the stage that these units become: `exp` marks a logarithm.
    """

    curves: Array
    centres: Array
    rates: Array
    means: Array
    deviations: Array

    @classmethod
    def linear(cls, columns: Array) -> Self:
        """A constant column gets a rate of zero."""
        lows, highs = columns.min(axis=0), columns.max(axis=0)
        halves = highs / 2 - lows / 2  # which cannot overflow
        rates = np.divide(1, halves, out=np.zeros_like(halves), where=halves > 1e-300)
        return cls._standard(np.full(len(rates), _LINE), lows + halves, rates, columns)

    @classmethod
    def logarithmic(cls, columns: Array, are_outputs: bool) -> Self:
        """Logarithms of columns with one sign, and for others asinh, which is linear near zero.

        Inputs always get asinh, so that the model is defined wherever a solver steps.
        """
        sizes = np.abs(columns)
        one_sign = (columns > 0).all(axis=0) | (columns < 0).all(axis=0)
        small = np.array([np.quantile(own[own > 0], 0.1) if own.any() else 1 for own in sizes.T])
        knees = np.where(one_sign, sizes.min(axis=0) / _KNEE_BELOW_SMALLEST, small)
        knees = np.maximum(knees, np.maximum(sizes.max(axis=0) * 1e-150, 1e-300))
        rates = np.where(one_sign, np.sign(columns[0]), 1) / knees
        curves = np.where(one_sign & are_outputs, _EXP, _ASINH)
        return cls._standard(curves, np.zeros(len(rates)), rates, columns)

    @classmethod
    def _standard(cls, curves: Array, centres: Array, rates: Array, columns: Array) -> Self:
        zeros = np.zeros(len(rates))
        bent = cls(curves, centres, rates, zeros, zeros + 1).encode(columns)
        deviations = bent.std(axis=0)
        return cls(curves, centres, rates, bent.mean(axis=0), np.where(deviations, deviations, 1))

    def where(self, chosen: Array, other: Self) -> Self:
        """The other's units in the chosen columns."""
        return type(self)(*(np.where(chosen, *pair) for pair in zip(other, self, strict=True)))

    def encode(self, columns: Array) -> Array:
        z = (columns - self.centres) * self.rates
        for curve, function in ((_ASINH, np.arcsinh), (_EXP, np.log)):
            if (chosen := self.curves == curve).any():
                z[:, chosen] = function(z[:, chosen])
        z -= self.means
        z /= self.deviations
        return np.asarray(z)

    def widths(self, columns: Array) -> Array:
        """dx/dz: how much of each raw value makes one unit. It is zero in a constant column."""
        scaled = (columns - self.centres) * self.rates
        growth = np.where(self.curves == _ASINH, np.hypot(scaled, 1), 1)
        growth = np.where(self.curves == _EXP, scaled, growth)
        return np.asarray(growth * self.deviations * _reciprocals(self.rates))

    def into_network(self) -> Description:
        """The stage from raw inputs to these units."""
        gains = 1 / self.deviations
        constants = self.curves.astype(float), self.centres, self.rates, gains, -self.means * gains
        return Description([transform(len(gains))], constants)

    def out_of_network(self) -> Description:
        """The stage from these units to raw outputs."""
        curves = np.where(self.curves == _ASINH, _SINH, self.curves).astype(float)
        centres, gains = -self.means / self.deviations, _reciprocals(self.rates)
        constants = curves, centres, self.deviations, gains, self.centres
        return Description([transform(len(gains))], constants)


def _reciprocals(rates: Array) -> Array:
    return np.divide(1, rates, out=np.zeros_like(rates), where=rates != 0)
