"""Learn to read the 8 by 8 handwritten digits that come with scikit-learn."""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fastmlp as fm

EPOCHS = 50


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(pixels / 16, labels, stratify=labels, random_state=0)

    net = fm.MLP([64, 128, 10], activation="relu", output="softmax", seed=0)
    start = time.perf_counter()
    net.fit(X, y, epochs=EPOCHS, batch_size=32, optimizer=fm.Adam(lr=3e-3))
    milliseconds = 1000 * (time.perf_counter() - start)

    accuracy = (net.predict(X_test).argmax(axis=1) == y_test).mean()
    print(f"Test accuracy {accuracy:.1%} after {EPOCHS} epochs in {milliseconds:.0f} ms")


if __name__ == "__main__":
    main()
