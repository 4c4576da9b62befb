"""Replace a simulation by a surrogate, and optimise through its Jacobian.

The simulation throws a ball through air. We want the launch that lands it 30 m away after 2.5 s.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import fastmlp as fm

Vector = NDArray[np.float64]

GRAVITY, DRAG = 9.81, 0.02
LOW, HIGH = [10, 15], [40, 75]  # a launch's speed in m/s and its angle in degrees
WANTED = np.array([30.0, 2.5])


def simulate(launch: Vector) -> Vector:
    """The distance and the time at which the ball lands."""

    def motion(_: float, state: Vector) -> list[float]:
        velocity = state[2:]
        return [*velocity, *(-DRAG * np.hypot(*velocity) * velocity - [0, GRAVITY])]

    speed, angle = launch[0], np.radians(launch[1])
    start = [0, 1, speed * np.cos(angle), speed * np.sin(angle)]
    flight = solve_ivp(motion, (0, 9), start, events=lambda _, state: state[1], rtol=1e-6)
    return np.array([flight.y_events[0][0, 0], flight.t_events[0][0]])


X = np.random.default_rng(0).uniform(LOW, HIGH, (300, 2))
y = np.array([simulate(launch) for launch in X])

model = fm.Surrogate(tolerance=1e-3, uncertainty=True, seed=0).fit(X, y)
print(f"error on held-out launches: {model.error_:.1e} of a standard deviation")

best = least_squares(lambda x: model(x) - WANTED, X[0], jac=model.jacobian, bounds=(LOW, HIGH))
(distance, _), (deviation, _) = model.predict(best.x, return_std=True)
print("launch at {:.2f} m/s and {:.2f}°".format(*best.x))
print(f"the surrogate expects {distance:.3f} ± {2 * deviation:.3f} m")
print("the simulation then lands {:.3f} m away after {:.3f} s".format(*simulate(best.x)))
model.plot().figure.savefig("surrogate.png")
