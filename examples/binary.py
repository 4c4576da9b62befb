"""Tell two moons apart when one is rare, and draw the probabilities in binary.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

import fastmlp as fm

X, y = make_moons((1800, 200), noise=0.2, random_state=0)
X_test, y_test = make_moons(2000, noise=0.2, random_state=1)

net = fm.MLP([2, 32, 32, 1], output="sigmoid", seed=0)
net.fit(X, y, optimizer=fm.Adam(lr=0.01), class_weight="balanced", validation=0.2, patience=20)
print(
    f"accuracy on a balanced test set: {np.mean((net.predict(X_test)[:, 0] > 0.5) == y_test):.1%}"
)

across, up = np.meshgrid(np.linspace(-2, 3, 200), np.linspace(-1.5, 2, 200))
probability = net.predict(np.column_stack([across.ravel(), up.ravel()])).reshape(across.shape)
figure, axes = plt.subplots(layout="constrained")
shading = axes.pcolormesh(across, up, probability, cmap="coolwarm", alpha=0.5)
axes.scatter(*X.T, c=y, cmap="coolwarm", s=5)
figure.colorbar(shading, label="probability of the rare class")
figure.savefig("binary.png")
