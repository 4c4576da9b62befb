"""Fit a noisy curve with a median and a 90% interval, and draw it in regression.png."""

import matplotlib.pyplot as plt
import numpy as np

import fastmlp as fm

rng = np.random.default_rng(0)
X = rng.uniform(-3, 3, (4000, 1))
y = np.sin(2 * X[:, 0]) + rng.normal(0, 0.1 + 0.1 * np.abs(X[:, 0]))

net = fm.MLP([1, 64, 64, 3], activation="gelu", seed=0)
optimizer = fm.Adam(lr=fm.schedules.cosine(0.01, warmup=0.05))
loss = fm.Quantile([0.05, 0.5, 0.95])
history = net.fit(X, y, epochs=60, optimizer=optimizer, loss=loss, validation=0.1)

low, _, high = net.predict(X).T
print(f"{np.mean((low < y) & (y < high)):.1%} of the points lie in the 90% interval")

grid = np.linspace(-3, 3, 300)
low, median, high = net.predict(grid[:, None]).T
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.scatter(X, y, s=2, color="gray")
left.fill_between(grid, low, high, alpha=0.4, label="90% interval")
left.plot(grid, median, label="median")
left.legend()
history.plot(right)
figure.savefig("regression.png")
