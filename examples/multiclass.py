"""Untangle five spirals, and draw each class's region in multiclass.png."""

import matplotlib.pyplot as plt
import numpy as np

import fastmlp as fm

CLASSES = 5

rng = np.random.default_rng(0)
y = rng.integers(CLASSES, size=4000)
radius = rng.uniform(0.2, 2, len(y))
angle = 2 * np.pi * y / CLASSES + 2.5 * radius + rng.normal(0, 0.2, len(y))
X = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])

net = fm.MLP([2, 64, 64, CLASSES], activation="silu", output="softmax", seed=0)
net.fit(X[:3000], y[:3000], optimizer=fm.AdamW(lr=fm.schedules.one_cycle(0.02)))
print(f"test accuracy: {np.mean(net.predict(X[3000:]).argmax(axis=1) == y[3000:]):.1%}")

across, up = np.meshgrid(*[np.linspace(-2.2, 2.2, 300)] * 2)
regions = net.predict(np.column_stack([across.ravel(), up.ravel()])).argmax(axis=1)
figure, axes = plt.subplots(figsize=(5, 5), layout="constrained")
axes.pcolormesh(across, up, regions.reshape(across.shape), cmap="turbo", alpha=0.3)
axes.scatter(*X[3000:].T, c=y[3000:], cmap="turbo", s=5)
figure.savefig("multiclass.png")
