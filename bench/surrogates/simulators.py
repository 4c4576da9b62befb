"""Functions in raw units, of the kinds that people fit surrogates to.

Borehole, piston and wing weight follow the formulae in Surjanovic and Bingham's library of
simulation experiments. Ishigami's and Hartmann's functions are named after their authors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

Array = NDArray[Any]


@dataclass(frozen=True)
class Simulator:
    """``function`` takes one array for each input, and ``ranges`` gives their bounds."""

    function: Callable[..., Array]
    ranges: Sequence[tuple[float, float]]

    @property
    def name(self) -> str:
        return self.function.__name__

    def run(self, X: Array) -> Array:
        return np.reshape(self.function(*X.T), (-1, len(X))).T

    def sample(self, rows: int, seed: int) -> tuple[Array, Array]:
        low, high = np.transpose(self.ranges)
        X = np.random.default_rng(seed).uniform(low, high, (rows, len(low)))
        return X, self.run(X)

    def jacobians(self, X: Array) -> Array:
        """By central differences, shaped (rows, outputs, inputs)."""
        steps = 1e-6 * np.ptp(self.ranges, axis=1)
        changes = [self.run(X + shift) - self.run(X - shift) for shift in np.diag(steps)]
        return np.stack(changes, axis=-1) / (2 * steps)


def relative_error(predicted: Array, y: Array) -> float:
    """The root mean square error, with each output in units of its standard deviation."""
    return float(np.sqrt(np.mean(np.square((predicted.reshape(y.shape) - y) / y.std(axis=0)))))


def _runge_kutta(
    rates: Callable[..., Sequence[Array]], start: Sequence[Array], end: float
) -> Array:
    """The state at eight equal intervals, in 200 steps."""
    state, step, path = np.array(start), end / 200, []
    for _ in range(8):
        for _ in range(25):
            slopes = [np.array(rates(*state))]
            for share in (0.5, 0.5, 1):
                slopes.append(np.array(rates(*(state + share * step * slopes[-1]))))
            state = state + step * np.average(slopes, axis=0, weights=[1, 2, 2, 1])
        path.append(state)
    return np.concatenate(path)


def borehole(*inputs: Array) -> Array:
    """The flow of water between two aquifers."""
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = inputs
    spread = np.log(reach / radius)
    resistance = spread * (1 + upper / lower) + 2 * length * upper / (radius**2 * conductivity)
    return 2 * np.pi * upper * (upper_head - lower_head) / resistance


def option(spot: Array, years: Array, rate: Array, volatility: Array) -> Array:
    """Black and Scholes's price of a call with a strike of 1."""
    spread = volatility * np.sqrt(years)
    middle = (np.log(spot) + rate * years) / spread
    return spot * ndtr(middle + spread / 2) - np.exp(-rate * years) * ndtr(middle - spread / 2)


def arm(*inputs: Array) -> Array:
    """How far a robot arm of four segments reaches."""
    return np.abs((inputs[4:] * np.exp(1j * np.cumsum(inputs[:4], axis=0))).sum(axis=0))


def pendulum(angle: Array, speed: Array, damping: Array, gravity: Array) -> Array:
    return _runge_kutta(lambda a, v: (v, -damping * v - gravity * np.sin(a)), (angle, speed), 4)


def piston(*inputs: Array) -> Array:
    """The time of one cycle."""
    mass, area, volume, spring, pressure, ambient, filling = inputs
    force = pressure * area + 19.62 * mass - spring * volume / area
    gas = pressure * volume * ambient / filling
    swept = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / swept**2))


def ishigami(a: Array, b: Array, c: Array) -> Array:
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def reactor(kelvin: Array, barrier: Array, seconds: Array, feed: Array) -> Array:
    """A second-order reaction: its rate constant and what is left, both over many decades."""
    rate = 1e7 * np.exp(-barrier / (8.314 * kelvin))
    return np.array([rate, feed / (1 + rate * feed * seconds)])


def beam(load: Array, span: Array, depth: Array, strength: Array, gap: Array) -> Array:
    """A deflection with kinks, where the material yields and where it meets a stop."""
    stress = load * span / depth**2
    free = span**2 / depth * (stress + 4 * np.maximum(stress - strength, 0))
    return np.minimum(free, gap + 0.1 * (free - gap))


def wing(*inputs: Array) -> Array:
    """The weight of a light aircraft's wing."""
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = inputs
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    loading = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * loading + area * paint


def predators(prey: Array, hunters: Array, births: Array, deaths: Array) -> Array:
    """Lotka and Volterra's populations."""
    return _runge_kutta(lambda x, y: (x * (births - y), y * (x - deaths)), (prey, hunters), 6)


def epidemic(contact: Array, recovery: Array, seeded: Array) -> Array:
    """The susceptible and the infected shares of a population."""
    return _runge_kutta(
        lambda s, i: (-contact * s * i, (contact * s - recovery) * i), (1 - seeded, seeded), 40
    )


def projectile(speed: Array, angle: Array, drag: Array, wind: Array) -> Array:
    """The velocity of a ball, under quadratic drag."""

    def rates(u: Array, v: Array) -> tuple[Array, Array]:
        resistance = drag * np.hypot(u - wind, v)
        return -resistance * (u - wind), -resistance * v - 9.81

    return _runge_kutta(rates, (speed * np.cos(angle), speed * np.sin(angle)), 4)


def hartmann(*inputs: Array) -> Array:
    """Four narrow wells in three dimensions."""
    widths = [[3, 10, 30], [0.1, 10, 35]] * 2
    centres = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    offsets = np.transpose(inputs)[:, None] - 1e-4 * np.array(centres)
    return -np.exp(-(widths * offsets**2).sum(axis=-1)) @ [1, 1.2, 3, 3.2]


def pipe(flow: Array, diameter: Array, roughness: Array, viscosity: Array, length: Array) -> Array:
    """The loss of head, by Colebrook's implicit equation."""
    speed = flow / (np.pi / 4 * diameter**2)
    root = np.full_like(flow, 7.0)
    for _ in range(40):
        root = -2 * np.log10((roughness / 3.7 + 2.51 * root * viscosity / speed) / diameter)
    return length / diameter * (speed / root) ** 2 / 19.62


SUITE = (
    Simulator(borehole, [(0.05, 0.15), (100, 5e4), (63_070, 115_600), (990, 1110), (63.1, 116),
                         (700, 820), (1120, 1680), (9855, 12_045)]),
    Simulator(option, [(0.5, 1.5), (0.1, 2), (0, 0.1), (0.1, 0.8)]),
    Simulator(arm, [(0, 2 * np.pi)] * 4 + [(0, 1)] * 4),
    Simulator(pendulum, [(-2.5, 2.5), (-1, 1), (0.05, 0.5), (0.5, 2)]),
)  # fmt: skip

# Further simulators on which the recipe was chosen.
DEVELOPMENT = (
    Simulator(piston, [(30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (9e4, 1.1e5),
                       (290, 296), (340, 360)]),
    Simulator(ishigami, [(-np.pi, np.pi)] * 3),
    Simulator(reactor, [(300, 500), (5e4, 8e4), (1, 1000), (0.1, 5)]),
    Simulator(beam, [(0.2, 2), (1, 2), (0.8, 1.5), (1, 2), (4, 12)]),
    Simulator(predators, [(0.5, 2), (0.5, 2), (0.7, 1.5), (0.7, 1.5)]),
    Simulator(epidemic, [(0.2, 0.8), (0.05, 0.2), (0.001, 0.02)]),
)  # fmt: skip

# Never used to choose anything.
KEPT_ASIDE = (
    Simulator(wing, [(150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1), (0.08, 0.18),
                     (2.5, 6), (1700, 2500), (0.025, 0.08)]),
    Simulator(projectile, [(10, 60), (0.2, 1.3), (0.002, 0.05), (-10, 10)]),
    Simulator(hartmann, [(0, 1)] * 3),
    Simulator(pipe, [(0.005, 0.2), (0.05, 0.4), (1e-6, 1e-3), (5e-7, 2e-6), (10, 1000)]),
)  # fmt: skip
