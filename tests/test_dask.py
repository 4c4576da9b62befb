"""The estimators on a real cluster of worker processes, as the example uses them."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("distributed")

import dask.array as da
import joblib
from distributed import Client
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_validate

from fastmlp import MLPClassifier
from fastmlp._core.platform import machine

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "dask_cluster.py"))

X = np.random.default_rng(0).standard_normal((300, 6))
y = X[:, :3].argmax(axis=1)
CLASSIFIER = MLPClassifier(16, learning_rate_init=0.05, tol=0.01, random_state=0)


@pytest.fixture(scope="module")
def client():
    with EXAMPLE["local_cluster"]() as cluster, Client(cluster) as client:
        yield client


def test_the_cluster_listens_on_loopback_only(client):
    import psutil  # which distributed needs

    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_each_worker_uses_one_thread(client):
    assert list(client.run(machine.default_threads).values()) == [1, 1]


def test_a_search_gives_the_serial_result(client):
    serial = GridSearchCV(CLASSIFIER, {"alpha": [1e-4, 1.0]}, cv=3, scoring="neg_log_loss")
    with joblib.parallel_config(backend="dask"):
        spread = clone(serial).set_params(n_jobs=-1).fit(X, y)
    scores = [search.cv_results_["mean_test_score"] for search in (spread, serial.fit(X, y))]
    assert_array_equal(*scores)


def test_cross_validation_runs_on_the_workers_and_returns_live_models(client):
    with joblib.parallel_config(backend="dask"):
        folds = cross_validate(
            CLASSIFIER, X, y, scoring=lambda *_: os.getpid(), n_jobs=-1, return_estimator=True
        )
    assert set(folds["test_score"]) <= set(client.run(os.getpid).values())
    assert folds["estimator"][0].partial_fit(X, y).score(X, y) > 0.9


def test_partial_fit_over_blocks_gives_the_serial_result(client):
    blocks = da.from_array(X, chunks=(100, 3)), da.from_array(y, chunks=100)
    spread = EXAMPLE["fit_blocks"](CLASSIFIER, *blocks, classes=range(3), epochs=2)
    serial = clone(CLASSIFIER)
    for start in [0, 100, 200] * 2:
        serial.partial_fit(X[start : start + 100], y[start : start + 100], classes=range(3))
    assert_array_equal(spread.predict_proba(X), serial.predict_proba(X))
    labels = da.from_array(X, chunks=(100, -1)).map_blocks(spread.predict, drop_axis=1, meta=y[:0])
    assert_array_equal(labels.compute(), serial.predict(X))
