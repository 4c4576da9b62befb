"""Arrays as people hold them, and arrays that are wrong."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import fastmlp as fm
from support import examples, network


def unaligned(X):
    room = np.zeros(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape)
    room[...] = X
    return room


def read_only(X):
    return np.broadcast_to(X, X.shape)


def memmap(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def tensor(X, **options):
    return pytest.importorskip("torch").tensor(X, **options)


FORMS = {
    "list": lambda X, _: X.tolist(),
    "objects": lambda X, _: X.astype(object),
    "fortran": lambda X, _: np.asfortranarray(X),
    "reversed": lambda X, _: X[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda X, _: X.repeat(2, 0).repeat(3, 1)[::2, ::3],
    "unaligned": lambda X, _: unaligned(X),
    "read-only": lambda X, _: read_only(X),
    "memmap": memmap,
    "nothing masked": lambda X, _: np.ma.masked_invalid(X),
    "pandas": lambda X, _: pd.DataFrame(X),
    "mixed pandas": lambda X, _: pd.DataFrame(X).astype({0: bool, 1: "Int64", 2: "Float32"}),
    "polars": lambda X, _: pl.DataFrame(X),
    "tensor": lambda X, _: tensor(X, requires_grad=True),
    "bfloat16": lambda X, _: tensor(X).bfloat16(),
} | {
    code: lambda X, _, code=code: X.astype(code)
    for code in [
        "?",
        "i1",
        "i2",
        "i4",
        "i8",
        "u1",
        "u2",
        "u4",
        "u8",
        "f2",
        "f4",
        "g",
        ">f2",
        ">f8",
        ">i4",
    ]
}


def trained(X, y, dtype="float32"):
    net = network(
        [X.shape[1] if hasattr(X, "shape") else len(X[0]), 6, 3], "relu", "softmax", dtype
    )
    net.fit(X, y, epochs=2, batch_size=8)
    return net


@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_clean_result(form, dtype, rng, tmp_path):
    clean, y = rng.integers(2, size=(25, 11)).astype(float), rng.integers(3, size=25)
    X = FORMS[form](clean.copy(), tmp_path)
    before = repr(X)
    net, expected = trained(X, y, dtype), trained(clean, y, dtype)
    np.testing.assert_array_equal(net.get_parameters(), expected.get_parameters())
    np.testing.assert_array_equal(net(X), expected(clean))
    assert repr(X) == before


def test_every_finite_float16_is_read_exactly(isa):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)][:, None]
    same = fm.MLP.from_weights([[[1]]], [[0]], dtype="float32")
    np.testing.assert_array_equal(same(halves), halves)


@pytest.mark.parametrize(
    "form",
    [list, pd.Series, np.uint8, np.float32, lambda y: y[:, None], lambda y: y.astype(">i2")],
)
def test_any_form_of_labels_gives_the_same_fit(form, rng):
    X, y = rng.normal(size=(25, 4)), rng.integers(3, size=25)
    np.testing.assert_array_equal(trained(X, form(y))(X), trained(X, y)(X))


def test_unsorted_duplicate_and_integer_sparse_entries():
    X = sparse.csr_array(([1, 2, 3, 4], [2, 0, 2, 1], [0, 3, 3, 4]), shape=(3, 3))
    np.testing.assert_allclose(
        trained(X, [0, 1, 2])(X), trained(X.toarray(), [0, 1, 2])(X), rtol=1e-5
    )
    assert X.indices.tolist() == [2, 0, 2, 1]


@pytest.mark.parametrize(
    ("value", "words"),
    [(np.nan, "NaN"), (-np.inf, "infinity"), (1e39, r"1e\+39")],
)
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array, pd.DataFrame])
def test_a_bad_value_is_named_with_its_place(value, words, form, isa):
    net = network([9, 4, 2], "relu", dtype="float32")
    X, y = (part.astype(float) for part in examples(net, 3000))
    bad_X, bad_y, bad_weights = X.copy(), y.copy(), np.ones(3000)
    bad_X[2077, 8] = bad_y[2077, 1] = bad_weights[2077] = value
    before = net.get_parameters()
    for call in (
        net.predict,
        net.jacobian,
        net.trace,
        lambda X: net.fit(X, y),
        lambda X: net.step(X, y),
    ):
        with pytest.raises(ValueError, match=f"X contains {words} at row 2077, column 8"):
            call(form(bad_X))
    with pytest.raises(ValueError, match=f"y contains {words} at row 2077, column 1"):
        net.fit(X, form(bad_y))
    with pytest.raises(ValueError, match=f"sample_weight contains {words} at row 2077"):
        net.fit(X, y, sample_weight=bad_weights)
    with pytest.raises(ValueError, match=f"validation data, X contains {words} at row 2077"):
        net.fit(X, y, validation=(bad_X, y))
    with pytest.raises(ValueError, match=rf"weights\[0\] contains {words} at row 2077, column 8"):
        fm.MLP.from_weights([bad_X], [np.zeros(9)], dtype="float32")
    np.testing.assert_array_equal(net.get_parameters(), before)


def broken(layout, part, index, value):
    X = sparse.csr_array(np.ones((4, 3))).asformat(layout)
    getattr(X, part)[index] = value
    return X


GOOD = {"X": np.ones((4, 3)), "y": [0, 1, 2, 0]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones((4, 2))}, r"shape \(4, 2\).*takes 3 features"),
        ({"X": np.ones((4, 3, 1))}, "takes 3 features"),
        ({"X": 1.0}, "takes 3 features"),
        ({"X": np.ones((0, 3)), "y": []}, "no rows"),
        ({"X": [[1, 2, 3], [1]]}, "not a rectangular"),
        ({"X": np.ones((4, 3), complex)}, "complex"),
        ({"X": [["1", "2", "3"]] * 4}, "not text"),
        (
            {"X": pd.DataFrame({"a": [1] * 4, "b": ["2"] * 4, "c": [3] * 4})},
            "'2' at row 0, column 1",
        ),
        ({"X": [[1, None, 3]] * 4}, "None at row 0, column 1"),
        ({"X": np.zeros((4, 3), "datetime64[s]")}, "datetime64"),
        ({"X": np.ma.masked_equal(np.eye(4, 3, -1), 1)}, "masked entry at row 1, column 0"),
        ({"X": broken("csr", "indices", 5, 99)}, "broken sparse"),
        ({"X": broken("csr", "indices", 5, -1)}, "broken sparse"),
        ({"X": broken("csr", "indptr", -1, 0)}, "broken sparse"),
        ({"X": broken("csc", "indptr", 1, 999)}, "broken sparse"),
        ({"X": broken("coo", "row", 1, 999)}, "broken sparse"),
        ({"X": broken("lil", "data", 0, [1.0] * 999)}, "broken sparse"),
        ({"X": list(np.ma.masked_equal(np.eye(4, 3), 1))}, "masked entry at row 0"),
        ({"y": [0, 1, 2]}, "X has 4 rows, but y has 3"),
        ({"y": [0, 1, 3, 0]}, "3 at row 2.*from 0 to 2"),
        ({"y": [0, -1, 1, 0]}, "-1 at row 1"),
        ({"y": [0, 1.5, 1, 0]}, "1.5 at row 1.*whole"),
        ({"y": list("abca")}, "not text"),
        ({"y": np.ones((4, 2))}, r"shape \(4, 2\)"),
        ({"y": np.ones((4, 3))}, "sums to 3"),
        ({"sample_weight": [1, -1, 1, 1]}, "-1 at row 1"),
        ({"sample_weight": [1, 1]}, "sample_weight has 2"),
        ({"class_weight": {7: 1}}, r"names \[7\]"),
        ({"loss": "poisson"}, "needs output='exp'"),
        ({"loss": "msee"}, "loss must be one of"),
        ({"loss": fm.Quantile([0.1, 0.9])}, "2 quantiles for 3 outputs"),
        ({"optimizer": "adam"}, "such as Adam"),
        ({"batch_size": 0}, "batch_size must be at least 1"),
        ({"epochs": 1.5}, "epochs must be an integer"),
        ({"dropout": 1}, "dropout"),
        ({"threads": 0}, "threads"),
        ({"patience": 3}, "need validation"),
        ({"validation": 1.0}, "validation must be"),
        ({"X": np.ones((3, 3)), "y": [0, 1, 2], "validation": 0.3}, "too few"),
    ],
)
def test_bad_arguments_are_refused_before_anything_changes(change, message):
    net = network([3, 4, 3], output="softmax")
    before = net.__getstate__()
    with pytest.raises((TypeError, ValueError), match=message):
        net.fit(**GOOD | change)
    np.testing.assert_equal(net.__getstate__(), before)


@pytest.mark.parametrize(("output", "y"), [("sigmoid", 2), ("sigmoid", -1), ("exp", -1)])
def test_targets_outside_the_loss_domain_are_refused(output, y):
    with pytest.raises(ValueError, match=f"y contains {y} at row 1"):
        network([1, 1], output=output).fit([[0], [0]], [1, y])


def test_out_is_filled_and_returned():
    net = network([3, 4, 3])
    X = examples(net, 200)[0]
    for given in (X, X[0], X.tolist(), sparse.csr_array(X)):
        out = np.empty_like(net(given))
        assert net.predict(given, out=out) is out
        np.testing.assert_array_equal(out, net(given))


def test_a_wrong_out_is_refused_and_untouched():
    net, room = network([3, 4, 3]), np.ones((300, 3))
    X = room[:200]
    wrong = {
        "shape": np.ones((200, 4)),
        "dtype": np.ones((200, 3), np.float32),
        "dtype float64": np.ones((200, 3), ">f8"),
        "C-contiguous": np.ones((3, 200)).T,
        "writable": read_only(np.ones((200, 3))),
        "overlaps": room[100:],
        "NumPy array": [1],
    }
    for message, out in wrong.items():
        with pytest.raises((TypeError, ValueError), match=message):
            net.predict(X, out=out)
        assert np.all(np.equal(out, 1))
    X[-1, 0], out = np.nan, np.ones((200, 3))
    with pytest.raises(ValueError, match="NaN"):
        net.predict(X, out=out)
    assert (out == 1).all()


def test_shapes_of_no_rows_and_one_row():
    net = network([3, 4, 2])
    assert net(np.empty((0, 3))).shape == net([]).shape == (0, 2)
    assert net.jacobian(np.empty((0, 3))).shape == (0, 2, 3)
    assert not net.backward(np.empty((0, 3)), np.empty((0, 2)))[1][0].any()
    assert net([1, 2, 3]).shape == net.trace([1, 2, 3])[-1].Z.shape == (2,)
    assert net([[1, 2, 3]]).shape == (1, 2)
    assert net.backward([1, 2, 3], [1, 1])[0].shape == (3,)


def test_one_row_of_one_feature_can_be_learned():
    net = fm.MLP([1, 1], seed=0)
    net.fit([[1]], [3], batch_size=10**30, optimizer=fm.SGD(0.1))
    assert net([1])[0] == pytest.approx(3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([3],), "at least the inputs and the outputs"),
        ((3,), "must list"),
        (([3, 0, 1],), "at least 1"),
        (([3, 2.5],), "integer"),
        (([3, 2**31],), "too large"),
        (([10**7, 10**7],), "GiB"),
        (([3, 4, 1], "Relu"), "must be one of"),
        (([3, 4, 1], "softmax"), "must be one of"),
        (([3, 4, 1], ["relu", "relu"]), "1 hidden layers"),
        (([3, 1], "relu", "softmax"), "sigmoid"),
        (([3, 1], "relu", "identity", "float16"), "float32 or float64"),
    ],
)
def test_impossible_networks_are_refused(arguments, message):
    with pytest.raises((MemoryError, TypeError, ValueError), match=message):
        fm.MLP(*arguments)


def test_rows_beyond_the_two_billionth_element(tmp_path):
    X = np.memmap(tmp_path / "holes", np.uint8, "w+", shape=(2**19 + 2, 4096))
    X[-1] = 1
    net = fm.MLP.from_weights([np.ones((4096, 1))], [[0]], dtype="float32")
    outputs = net(X)[:, 0]
    assert outputs[-1] == outputs.sum() == 4096
    loss = net.fit(X, np.zeros(len(X), bool), epochs=1, batch_size=512, optimizer=fm.SGD(0)).loss[0]
    assert loss == pytest.approx(4096**2 / len(X))


@pytest.mark.parametrize("stored", ["f4", "f8", "u1", "sparse"])
def test_no_input_is_copied_whole(stored):
    net, rows = fm.MLP([200, 16, 1], seed=0), 100_000
    X = (
        sparse.eye_array(rows, 200, format="csr")
        if stored == "sparse"
        else np.ones((rows, 200), stored)
    )
    y = np.zeros(rows)
    tracemalloc.start()
    net.predict(X)
    net.fit(X, y, epochs=1, validation=0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * rows


def test_a_masked_dask_array_is_refused():
    dask_array = pytest.importorskip("dask.array")
    X = dask_array.ma.masked_equal(dask_array.arange(6).reshape(3, 2), 3)
    with pytest.raises(ValueError, match="masked entry at row 1, column 1"):
        fm.MLP([2, 1]).predict(X)


@pytest.mark.parametrize(("kind", "value"), [(bool, True), (np.uint8, 200), (float, 0.5)])
def test_repeated_sparse_entries_add_up_as_in_toarray(kind, value):
    X = sparse.csr_array((np.full(3, value, kind), [1, 1, 0], [0, 2, 3]), shape=(2, 2))
    net = fm.MLP([2, 3])
    np.testing.assert_allclose(net(X), net(X.toarray()), rtol=1e-6)
    assert X.nnz == 3


def test_bfloat16_is_numbers():
    X = np.array([[1.5, -2]], pytest.importorskip("ml_dtypes").bfloat16)
    net = fm.MLP([2, 3])
    np.testing.assert_array_equal(net(X), net([[1.5, -2]]))


def test_optimizers_and_losses_of_ones_own_are_refused_with_advice():
    class Cubic(fm.losses.Loss):
        name = "cubic"

    with pytest.raises(TypeError, match="no compiled update rule"):
        fm.optimizers.Optimizer()
    for loss in (Cubic(), fm.losses.Loss()):
        with pytest.raises(TypeError, match=r"MLP\.backward"):
            fm.MLP([1, 1]).fit([[1]], [1], loss=loss)


@pytest.mark.parametrize("optimizer", [fm.Adam(), fm.LBFGS(), fm.BFGS()], ids=repr)
@pytest.mark.parametrize("part", ["indices", "indptr", "order", "labels", "weights"])
def test_a_callback_that_breaks_the_data_is_found_out(part, optimizer):
    X, y, weights = sparse.csr_array(np.ones((4, 3), "f4")), np.array([0, 1, 1, 1]), np.ones(4)
    array, value = {
        "indices": (X.indices, 10**9),
        "indptr": (X.indptr, 10**9),
        "order": (X.indices, 2),
        "labels": (y, 7),
        "weights": (weights, -1),
    }[part]
    with pytest.raises(ValueError, match="the data changed during training"):
        fm.MLP([3, 2], output="softmax", seed=0).fit(
            X,
            y,
            sample_weight=weights,
            optimizer=optimizer,
            callbacks=lambda *_: array.put(3, value),
        )
