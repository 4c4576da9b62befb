"""How the time of each further interface grows with ten times the rows."""

import tempfile
import timeit
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import fastmlp as fm
from bench.harness import Harness
from bench.report import Ratio, Seconds, Table
from bench.surrogates.simulators import SUITE

ROUNDS = 2
Call = Callable[[], object]


def _network(rows: int, method: str, with_derivatives: bool = False, **settings: object) -> Call:
    rng, net = np.random.default_rng(0), partial(fm.MLP, [6, 32, 32, 1], "tanh", seed=0)
    X = rng.normal(size=(rows, 6)).astype(np.float32)
    if method == "hessian":
        return partial(net().hessian, X)
    jacobians = np.cos(X)[:, None] if with_derivatives else None
    y = np.sin(X).sum(axis=1)
    return lambda: net().fit(X, y, jacobians=jacobians, progress=False, **settings)


def _surrogate(rows: int) -> Call:
    model = fm.Surrogate(time_limit=0.5, seed=0, progress=False).fit(*SUITE[0].sample(2000, 0))
    return partial(model.predict, SUITE[0].sample(rows, 1)[0])


def _text(rows: int, fits: bool) -> Call:
    rng = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in rng.choice(list("abcdefgh"), (5000, 5))])
    picks = rng.zipf(1.3, (rows, 30)) % len(words)
    X, y = {"text": [" ".join(words[own]) for own in picks]}, (picks == 9).any(axis=1)
    model = fm.TabularClassifier(effort=0.1, progress=False, random_state=0)
    return partial(model.fit, X, y) if fits else partial(model.fit(X, y).predict, X)


def _file(rows: int, folder: str) -> Call:
    """The rows are those of the weights."""
    net, path = fm.MLP([rows, 500, 1], seed=0), Path(folder, "model.safetensors")
    return lambda: (net.save(path), fm.load(path))


def run(harness: Harness, options: Namespace) -> list[Table]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        fit = partial(_network, method="fit", epochs=1, batch_size=256)
        cases = {
            "an epoch of SOAP": (50_000, partial(fit, optimizer=fm.SOAP())),
            "ten iterations of BFGS": (20_000, partial(fit, optimizer=fm.BFGS(), epochs=10)),
            "an epoch with derivatives": (50_000, partial(fit, with_derivatives=True)),
            "hessian": (20_000, partial(_network, method="hessian")),
            "Surrogate.predict": (50_000, _surrogate),
            "fit on free text": (4000, partial(_text, fits=True)),
            "predict on free text": (4000, partial(_text, fits=False)),
            "save and load": (2000, partial(_file, folder=folder)),
        }
        for name, (count, prepare) in cases.items():
            if harness.wants(name):
                few, many = (
                    Seconds(min(timeit.repeat(prepare(size), number=1, repeat=harness.rounds)))
                    for size in (count, 10 * count)
                )
                times = {"Time": few, "On ten times": many, "Ratio": Ratio(many / few)}
                rows.append({"Case": name, "Rows": f"{count:,}", **times})
    return [Table("Ten times the rows", rows)]
