"""Train a 784-256-128-10 network on Fashion-MNIST and print its test accuracy.

The data is Zalando Research's (Xiao, Rasul and Vollgraf, 2017). Install Debian's
dataset-fashion-mnist, or name a folder that holds the four gzipped IDX files.
"""

import argparse
import gzip
import time
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import fastmlp as fm

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
SIZES = (784, 256, 128, 10)
EPOCHS = 10
BATCH_SIZE = 128
LEARNING_RATE = 1e-3


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Read an array of bytes: a four-byte tag ending in the rank, the shape, then the values."""
    if not path.exists():
        raise SystemExit(f"{path} is missing: install dataset-fashion-mnist or name its folder.")
    content = gzip.decompress(path.read_bytes())
    rank = content[3]
    shape = np.frombuffer(content, ">u4", count=rank, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)


def load(
    folder: Path, part: Literal["train", "t10k"]
) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """Return the images, as rows of pixels from 0 to 1, and their labels."""
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz")
    labels = read_idx(folder / f"{part}-labels-idx1-ubyte.gz")
    return images.reshape(len(images), -1) / np.float32(255), labels


def train_and_test(folder: Path) -> tuple[float, float]:
    """Return the test accuracy and the seconds spent training."""
    X, y = load(folder, "train")
    X_test, y_test = load(folder, "t10k")

    net = fm.MLP(SIZES, activation="relu", output="softmax", seed=0)
    start = time.perf_counter()
    net.fit(X, y, epochs=EPOCHS, batch_size=BATCH_SIZE, optimizer=fm.Adam(lr=LEARNING_RATE))
    seconds = time.perf_counter() - start

    return float(np.mean(net.predict(X_test).argmax(axis=1) == y_test)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DEBIAN_FOLDER)
    accuracy, seconds = train_and_test(parser.parse_args().folder)
    print(f"Test accuracy {accuracy:.2%} after {EPOCHS} epochs in {seconds:.1f} s")


if __name__ == "__main__":
    main()
