"""Models cross to and from ONNX Runtime, PyTorch and scikit-learn, and predict the same there."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastmlp import MLP, Surrogate
from fastmlp._core import description
from fastmlp._model.ensemble import Ensemble
from fastmlp._model.state import State
from support import assert_alike, assert_close, curved_ensemble

ELEMENT_WISE = [
    *["identity", "relu", "sigmoid", "tanh", "leaky_relu", "elu", "selu"],
    *["gelu", "silu", "mish", "softplus", "sin", "exp"],
]
TOLERANCES = {"float32": 1e-5, "float64": 1e-12}
X = np.random.default_rng(0).normal(size=(40, 5))

each_activation = pytest.mark.parametrize("name", [*ELEMENT_WISE, "softmax"])
each_dtype = pytest.mark.parametrize("dtype", TOLERANCES)


def network_with(name, dtype, sizes=(5, 7, 6, 3)):
    rng = np.random.default_rng(1)
    weights = [rng.normal(0, 0.3, shape) for shape in pairwise(sizes)]
    biases = [rng.normal(0, 0.3, size) for size in sizes[1:]]
    hidden = ["relu" if name == "softmax" else name, "tanh"][: len(sizes) - 2]
    return MLP.from_weights(weights, biases, activation=hidden, output=name, dtype=dtype)


def assert_predicts(net, X, expected):
    actual = net.predict(X)
    tolerance = TOLERANCES[actual.dtype.name]
    assert_alike(actual, expected, rtol=tolerance, atol=tolerance)


class TestOnnx:
    @pytest.fixture
    def run_exported(self, tmp_path):
        onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

        def run(net, X):
            path = tmp_path / "model.onnx"
            net.to_onnx(path)
            onnx.checker.check_model(path, full_check=True)
            session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
            return session.run(["output"], {"input": X.astype(net.dtype)})[0]

        return run

    @each_dtype
    @each_activation
    def test_network(self, run_exported, name, dtype):
        net = network_with(name, dtype)
        assert_predicts(net, X, run_exported(net, X))

    @each_dtype
    @pytest.mark.parametrize("name", ELEMENT_WISE)
    def test_activation_over_its_range(self, run_exported, name, dtype):
        net = MLP.from_weights([np.ones((1, 1))], [np.zeros(1)], output=name, dtype=dtype)
        far = [] if name in ("exp", "sin") else [-1e4, -800, 800, 1e4]
        A = np.concatenate([np.linspace(-40, 40, 4001), far])[:, np.newaxis]
        assert_predicts(net, A, run_exported(net, A))

    @pytest.mark.parametrize("rows", [0, 1])
    def test_any_number_of_rows(self, run_exported, rows):
        assert run_exported(network_with("relu", "float32"), X[:rows]).shape == (rows, 3)


class TestOnnxStages:
    @pytest.fixture
    def path(self, tmp_path):
        pytest.importorskip("onnx")
        return tmp_path / "model.onnx"

    @staticmethod
    def run(path, **inputs):
        pytest.importorskip("onnx").checker.check_model(path, full_check=True)
        return pytest.importorskip("onnxruntime").InferenceSession(path).run(["output"], inputs)[0]

    @each_dtype
    def test_every_curve_in_unlike_members(self, path, dtype):
        from fastmlp.io.onnx import to_onnx

        ensemble = curved_ensemble(5, 6, dtype)
        to_onnx(ensemble.describe(), path)
        assert_close(self.run(path, input=X.astype(dtype)), ensemble.predict(X), dtype)

    @pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
    def test_surrogate(self, path, shape):
        runs = np.random.default_rng(0).uniform([1, 1e2], [2, 1e6], (60, 2)) * [1e-6, 1]
        y = (runs[:, 0] * runs[:, 1] ** 0.5).reshape(shape)
        model = Surrogate(time_limit=0.2, seed=0).fit(runs, y)
        model.to_onnx(path)
        for rows in [runs, runs[:1], runs[:0], runs * [1, -1]]:
            assert_alike(self.run(path, input=rows), model(rows), rtol=1e-10)

    @each_dtype
    @pytest.mark.parametrize("tables", [[], [2, 7], [3, 2, 4, 9, 5]])
    def test_embedded_columns_under_any_names(self, path, dtype, tables, rng):
        from fastmlp.io.onnx import add_ensemble
        from fastmlp.io.onnx_graph import Graph, Output

        first = description.embedding(5, map(description.Table, tables))
        stages = [first, description.scale(first.outputs)]
        stages += [description.dense(first.outputs, 3, "softmax")]
        ensemble = Ensemble(State(stages, np.dtype(dtype)) for _ in range(2))
        for member in ensemble.networks:
            member.set_flat(rng.normal(0, 0.5, member.size))

        op, names = Graph("float64"), ["input_1", "input_0", "Unsqueeze_0", "constant_0", "a é\n"]
        columns = [op("Unsqueeze", op.input(name, "float64"), np.array([1])) for name in names]
        mean = add_ensemble(op, ensemble.describe(), op("Concat", *columns, axis=1))
        op.write(path, output=Output(mean, "float64", [3]))
        rows = np.concatenate([4 * X, np.round(4 * X)])
        found = self.run(path, **dict(zip(names, rows.T, strict=True)))
        assert_close(found, ensemble.predict(rows), dtype)
        assert self.run(path, **dict.fromkeys(names, np.zeros(0))).shape == (0, 3)


class TestTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    @pytest.fixture
    def nn(self, torch):
        return torch.nn

    @each_dtype
    @each_activation
    @pytest.mark.parametrize("sizes", [(5, 3), (5, 7, 6, 3)])
    def test_round_trip(self, torch, name, dtype, sizes):
        net = network_with(name, dtype, sizes)
        model = pickle.loads(pickle.dumps(net.to_torch()))
        assert_predicts(net, X, model(torch.tensor(X.astype(dtype))).detach().numpy())

        back = MLP.from_torch(model)
        assert (back.sizes, back.activations, back.output) == (sizes, net.activations, name)
        assert_array_equal(back.get_parameters(), net.get_parameters(), strict=True)

    def test_random_state_is_untouched(self, torch):
        before = torch.get_rng_state()
        MLP.from_torch(network_with("relu", "float32").to_torch())
        assert torch.equal(torch.get_rng_state(), before)

    def test_training_the_torch_model_changes_neither_network(self, torch):
        net = network_with("tanh", "float64", sizes=(5, 1, 1))
        model, before = net.to_torch(), net.predict(X)
        back = MLP.from_torch(model)
        model(torch.tensor(X)).sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        assert_array_equal(net.predict(X), before)
        assert_array_equal(back.predict(X), before)
        assert not np.allclose(MLP.from_torch(model).predict(X), before)

    def test_nesting_dropout_shared_modules_and_missing_biases(self, torch, nn):
        relu = nn.ReLU(inplace=True)
        model = nn.Sequential(
            nn.Dropout(0.2),
            nn.Sequential(nn.Linear(5, 8, bias=False), nn.Dropout(), relu),
            nn.Linear(8, 8),
            nn.Identity(),
            nn.Sequential(nn.Sequential(nn.Linear(8, 4)), relu),
            nn.Linear(4, 3),
            nn.Softmax(dim=1),
        )
        net = MLP.from_torch(model)
        assert net.activations == ("relu", "identity", "relu")
        assert_predicts(net, X, model.eval()(torch.tensor(X).float()).detach().numpy())

    @pytest.mark.parametrize("half", ["float16", "bfloat16"])
    def test_half_precision_is_widened(self, torch, nn, half):
        linear = nn.Linear(5, 2, dtype=getattr(torch, half))
        net = MLP.from_torch(linear)
        assert_array_equal(net.weights[0], linear.weight.detach().float().numpy().T, strict=True)

    @pytest.mark.parametrize(
        ("after_linear", "named"),
        [
            (lambda nn: [nn.BatchNorm1d(3)], "BatchNorm1d"),
            (lambda nn: [nn.LogSoftmax(dim=1)], "LogSoftmax"),
            (lambda nn: [nn.LeakyReLU(0.2)], "LeakyReLU.*negative_slope=0.2"),
            (lambda nn: [nn.ELU(2.0)], "ELU.*alpha=2.0"),
            (lambda nn: [nn.GELU("tanh")], "GELU.*approximate='tanh'"),
            (lambda nn: [nn.Softplus(beta=2)], "Softplus.*beta=2"),
            (lambda nn: [nn.Softplus(threshold=1)], "Softplus.*threshold=1"),
            (lambda nn: [nn.Softmax(dim=0)], "Softmax.*dim=0"),
            (lambda nn: [nn.Softmax(dim=1), nn.Linear(3, 2)], "follows Softmax"),
            (lambda nn: [nn.ReLU(), nn.Tanh()], "Tanh.*directly after"),
            (lambda nn: [nn.utils.spectral_norm(nn.Linear(3, 3))], "Linear.*hooks"),
            (lambda nn: [type("Scaled", (nn.Linear,), {})(3, 3)], "Scaled"),
            (lambda nn: [type("Skip", (nn.Sequential,), {"forward": lambda _, x: x})()], "Skip"),
        ],
    )
    def test_unsupported_layers_are_named(self, nn, after_linear, named):
        with pytest.raises(ValueError, match=named):
            MLP.from_torch(nn.Sequential(nn.Linear(5, 3), *after_linear(nn)))

    def test_what_is_no_network_is_refused(self, nn):
        with pytest.raises(ValueError, match="no Linear"):
            MLP.from_torch(nn.Sequential())
        with pytest.raises(ValueError, match="ReLU"):
            MLP.from_torch(nn.Sequential(nn.ReLU(), nn.Linear(5, 3)))
        with pytest.raises(TypeError, match="OrderedDict"):
            MLP.from_torch(nn.Linear(5, 3).state_dict())


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
class TestSklearn:
    @pytest.fixture
    def models(self):
        return pytest.importorskip("sklearn.neural_network")

    @each_dtype
    @pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
    def test_regressor(self, models, activation, dtype):
        data = X.astype(dtype)
        estimator = models.MLPRegressor(
            hidden_layer_sizes=(7, 4), activation=activation, max_iter=3
        )
        estimator.fit(data, data[:, :2])
        assert_predicts(MLP.from_sklearn(estimator), data, estimator.predict(data))

    def test_poisson_regressor_without_hidden_layers(self, models):
        estimator = models.MLPRegressor(hidden_layer_sizes=(), loss="poisson", max_iter=3)
        estimator.fit(X, np.arange(len(X)) % 4)
        assert_predicts(MLP.from_sklearn(estimator), X, estimator.predict(X)[:, np.newaxis])

    @pytest.mark.parametrize(
        ("y", "columns"),
        [
            pytest.param(np.where(X[:, 0] > 0, "yes", "no"), [1], id="binary"),
            pytest.param(X[:, :3].argmax(axis=1), [0, 1, 2], id="multiclass"),
            pytest.param(X[:, :2] > 0, [0, 1], id="multilabel"),
        ],
    )
    def test_classifier(self, models, y, columns):
        estimator = models.MLPClassifier((7,), max_iter=3, random_state=0).fit(X, y)
        assert_predicts(MLP.from_sklearn(estimator), X, estimator.predict_proba(X)[:, columns])

    def test_unfitted_and_foreign_estimators_are_refused(self, models):
        from sklearn.exceptions import NotFittedError
        from sklearn.linear_model import Ridge

        with pytest.raises(NotFittedError):
            MLP.from_sklearn(models.MLPClassifier())
        with pytest.raises(TypeError, match="Ridge"):
            MLP.from_sklearn(Ridge().fit(X, X[:, 0]))


@pytest.mark.parametrize("change", ["forward", "__call__", "global hook", "rare"])
def test_a_module_that_computes_something_else_is_refused(change):
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Doubled(nn.Sequential):
        def __call__(self, rows):
            return 2 * super().__call__(rows)

    module = (Doubled if change == "__call__" else nn.Sequential)(nn.Linear(3, 4), nn.ReLU())
    if change in ("forward", "rare"):
        module[1].forward = torch.tanh if change == "forward" else nn.functional.relu6
    hook = nn.modules.module.register_module_forward_hook(
        lambda _module, _rows, result: result + (change == "global hook")
    )
    with hook, pytest.raises(ValueError, match="its outputs are not those of its layers"):
        MLP.from_torch(module)
    assert module.training
