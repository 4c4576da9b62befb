"""Replace a simulation by a network, and optimise through the network's Jacobian.

The simulation throws a ball through air. We want the launch that lands it 30 m away after 2.5 s.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import fastmlp as fm

Vector = NDArray[np.float64]

GRAVITY, DRAG = 9.81, 0.02
# A launch is a speed in m/s and an angle in degrees; the network sees both scaled to [−1, 1].
CENTRE, SPREAD = np.array([25.0, 45.0]), np.array([15.0, 30.0])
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


X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
y = np.array([simulate(CENTRE + SPREAD * x) for x in X]) / WANTED

net = fm.MLP([2, 32, 32, 2], activation="tanh", dtype="float64", seed=0)
net.fit(X, y, epochs=500, optimizer=fm.LBFGS())

best = least_squares(lambda x: net(x) - 1, [0, 0], jac=net.jacobian, bounds=(-1, 1))
launch = CENTRE + SPREAD * best.x
print("launch at {:.2f} m/s and {:.2f}°".format(*launch))
print("the simulation then lands {:.2f} m away after {:.2f} s".format(*simulate(launch)))
