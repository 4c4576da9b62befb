"""Search for settings on a Dask cluster, then train on an array one block at a time."""

import copy
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import joblib
from dask.distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split

from fastmlp import MLPClassifier


def local_cluster() -> LocalCluster:
    """Two worker processes, each running one task at a time on one thread."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # Without a dashboard the scheduler still serves HTTP, by default on the fixed port 8787.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def fit_blocks(
    estimator: Any, X: da.Array, y: da.Array, classes: Sequence[Any], epochs: int
) -> Any:
    """Pass the model from block to block, so that no worker needs all of the data."""
    blocks = list(zip(X.rechunk({1: -1}).to_delayed().ravel(), y.to_delayed(), strict=True))
    model = dask.delayed(estimator)
    for X_block, y_block in blocks * epochs:
        model = dask.delayed(_next_model)(model, X_block, y_block, classes)
    return model.compute()


def _next_model(model: Any, X: Any, y: Any, classes: Sequence[Any]) -> Any:
    # Dask may run a task again, so a task must not change its input.
    return copy.deepcopy(model).partial_fit(X, y, classes=classes)


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(pixels / 16, labels, stratify=labels, random_state=0)
    classifier = MLPClassifier(learning_rate_init=0.01, random_state=0)

    with local_cluster() as cluster, Client(cluster):
        search = GridSearchCV(classifier, {"hidden_layer_sizes": [32, 64], "alpha": [1e-4, 0.1]})
        with joblib.parallel_config(backend="dask"):
            search.fit(X, y)
        print(f"Best of the search: {search.best_params_}, {search.score(X_test, y_test):.1%}")

        X_blocks, y_blocks = da.from_array(X, chunks=(450, -1)), da.from_array(y, chunks=450)
        model = fit_blocks(clone(search.best_estimator_), X_blocks, y_blocks, range(10), epochs=20)
        print(f"Trained block by block: {model.score(X_test, y_test):.1%}")


if __name__ == "__main__":
    main()
