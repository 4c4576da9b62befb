"""`load` gives a working model or a clear error, whatever has happened to a file of any kind."""

import copy
import os
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import fastmlp as fm
from fastmlp.io import archive
from support import examples

CASES = int(os.environ.get("FASTMLP_FUZZ_CASES", "300"))
ODD = [None, -1, 0, 2**70, 1.5, 10**6, "", "adam", "text", [], {}, ["relu"] * 10**3, {"seed": 1}]
X = np.random.default_rng(0).uniform(1, 2, (300, 2))
TABLE = {
    "size": X[:, 0],
    "shop": np.arange(300) % 40,
    "town": ["Ayr", "Ely", None] * 100,
    "day": np.arange(300).astype("datetime64[D]"),
    "note": [f"{'big' if a > 1.5 else 'small'} {'ab' * at}" for at, a in enumerate(X[:, 1])],
}
RENTS = np.exp(3 * X[:, 1].round() + np.sin(7 * TABLE["shop"]))


def trained(optimizer):
    net = fm.MLP([2, 3, 1], "tanh", seed=0)
    net.fit(X, X[:, 0], epochs=2, optimizer=optimizer)

    def train_on(loaded):
        assert np.isfinite(loaded.fit(*examples(loaded, 3), epochs=1, optimizer=optimizer).loss[0])

    return net, train_on


def surrogate():
    model = fm.Surrogate(tolerance=0.1, uncertainty=True, seed=0).fit(X, np.exp(X))
    return model, lambda loaded: (loaded.predict(X, return_std=True), loaded.hessian(X))


def tabular(kind, y, **settings):
    model = kind(effort=0.01, random_state=0, **settings).fit(TABLE, y)
    return model, lambda loaded: loaded.predict(TABLE)


KINDS = {
    "Adam": lambda: trained(fm.Adam()),
    "SOAP": lambda: trained(fm.SOAP()),
    "BFGS": lambda: trained(fm.BFGS()),
    "Surrogate": surrogate,
    "classifier": lambda: tabular(fm.TabularClassifier, X[:, 1] > 1.5),
    "regressor": lambda: tabular(fm.TabularRegressor, RENTS, quantiles=[0.1, 0.9]),
}
OLD_FILES = sorted(Path(__file__).with_name("data").glob("*.safetensors"))


def mutate_bytes(content, rng):
    content = bytearray(content)
    at = rng.integers(len(content) if rng.random() < 0.5 else min(len(content), 2000))
    match rng.integers(4):
        case 0:
            content[at] ^= 1 << rng.integers(8)
        case 1:
            content[at:at] = rng.bytes(rng.integers(1, 9))
        case 2:
            content[at] = rng.choice(list(b'0123456789-",{}[]'))
        case _:
            del content[at:]
    return content


def mutate_contents(original, rng):
    """Damage that carries a valid checksum, as a faulty writer would leave."""
    settings, arrays = copy.deepcopy(original.settings), dict(original.arrays)
    place = arrays if rng.random() < 0.3 else settings
    while True:
        keys = sorted(place) if isinstance(place, dict) else range(len(place))
        key = keys[rng.integers(len(keys))]
        if not (isinstance(place[key], dict | list) and place[key] and rng.random() < 0.8):
            break
        place = place[key]
    if rng.random() < 0.2:
        del place[key]
    elif place is arrays:
        shapes = [(), (1,), (0, 10**9), (10**9, 0), (2, 2, 2), arrays[key].shape[::-1]]
        arrays[key] = np.zeros(shapes[rng.integers(6)], rng.choice(["f2", "f4", "f8", "i1"]))
    else:
        place[key] = ODD[rng.integers(len(ODD))]
    return settings, arrays


def load_or_refuse(path):
    try:
        return fm.load(path)
    except ValueError as error:
        assert str(error).startswith("cannot load")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("source", [*KINDS, *OLD_FILES], ids=lambda one: Path(one).stem)
def test_changed_bytes_are_refused_or_change_nothing(source, path, rng):
    if source in KINDS:
        KINDS[source]()[0].save(path)
    content = (path if source in KINDS else source).read_bytes()
    path.write_bytes(content)
    original, refused = archive.read(path), 0
    for _ in range(CASES):
        path.write_bytes(mutate_bytes(content, rng))
        if load_or_refuse(path) is None:
            refused += 1
        else:
            np.testing.assert_equal(archive.read(path)[:3], original[:3])
    assert refused > 0.8 * CASES


@pytest.mark.parametrize("kind", KINDS)
def test_wrong_contents_are_refused_or_do_no_harm(kind, path, rng):
    model, use = KINDS[kind]()
    model.save(path)
    original, refused = archive.read(path), 0
    for _ in range(CASES):
        archive.write(path, original.kind, *mutate_contents(original, rng))
        with warnings.catch_warnings(action="ignore"):
            if (loaded := load_or_refuse(path)) is None:
                refused += 1
                continue
            # A network has to train on. Another model's columns or settings may have changed.
            with suppress(*(() if isinstance(model, fm.MLP) else (ValueError, TypeError))):
                use(loaded)
    assert refused > CASES / 3


def test_a_classifier_without_labels_is_refused(path):
    KINDS["classifier"]()[0].save(path)
    kind, settings, arrays, _ = archive.read(path)
    settings["classes"]["values"] = []
    archive.write(path, kind, settings, arrays)
    with pytest.raises(ValueError, match="no labels"):
        fm.load(path)


def test_a_network_that_has_lost_its_last_stage_is_refused(path):
    fm.MLP([2, 3, 1]).save(path)
    kind, settings, arrays, _ = archive.read(path)
    del settings["stages"][-1]
    archive.write(path, kind, settings, arrays)
    with pytest.raises(ValueError, match="belongs to none of the network's stages"):
        fm.load(path)
