"""The estimators in the tools around scikit-learn: skl2onnx, skops, MLflow and SHAP."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastmlp as fm
from support import ACTIVATIONS, assert_close, run_python

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    # The tools' own use of other libraries.
    "ignore::DeprecationWarning",
    "ignore::PendingDeprecationWarning",
)

X = np.random.default_rng(0).normal(size=(60, 4))
QUICK = {"hidden_layer_sizes": (6, 5), "max_iter": 5, "learning_rate_init": 0.02, "random_state": 0}
LABELS = {
    "binary": np.where(X[:, 0] > 0, "oui", "né"),
    "boolean": X[:, 0] > 0,
    "multiclass": X[:, :3].argmax(axis=1) * 10 - 5,
    "one class": np.full(len(X), 7),
    "multilabel": (X[:, :2] > 0).astype(int),
}
each_kind_of_label = pytest.mark.parametrize("y", LABELS.values(), ids=LABELS)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "town": rng.choice(["Ayr", "Oban", "Wick"], 300),
            "area": np.where(rng.random(300) < 0.05, np.nan, rng.uniform(20, 90, 300)),
            "noise": rng.normal(size=300),
        }
    )
    return frame, 100.0 * (frame.town == "Oban") + frame.area.fillna(50)


class TestToSklearn:
    @each_kind_of_label
    def test_classifier(self, y, dtype):
        ours = fm.MLPClassifier(activation="sigmoid", dropout=0.1, **QUICK).fit(X.astype(dtype), y)
        theirs = ours.to_sklearn()
        assert b"fastmlp" not in pickle.dumps(theirs)
        assert_array_equal(theirs.predict(X), ours.predict(X), strict=True)
        if len(ours.classes_) > 1:
            assert_close(theirs.predict_proba(X), ours.predict_proba(X), dtype)

    def test_sparse_labels_stay_sparse(self):
        ours = fm.MLPClassifier(**QUICK).fit(X, sparse.csr_matrix(LABELS["multilabel"]))
        assert_array_equal(ours.to_sklearn().predict(X).toarray(), ours.predict(X).toarray())

    @pytest.mark.parametrize("loss", ["squared_error", "poisson", fm.Quantile([0.1, 0.9])], ids=str)
    def test_regressor(self, loss):
        frame = pd.DataFrame(X, columns=list("abcd"))
        ours = fm.MLPRegressor(loss, **QUICK).fit(frame, X[:, 0] ** 2)
        theirs = ours.set_params(activation="tanh").to_sklearn()
        assert_close(theirs.predict(frame), ours.predict(frame), "float64")
        assert_array_equal(theirs.feature_names_in_, frame.columns)

    @pytest.mark.parametrize("early_stopping", [False, True])
    def test_the_copy_trains_on_alone(self, early_stopping):
        y = LABELS["multiclass"]
        ours = fm.MLPClassifier(early_stopping=early_stopping, **QUICK).fit(X, y)
        before, curve = ours.predict_proba(X), list(ours.loss_curve_)
        ours.to_sklearn().set_params(warm_start=True).fit(X, y)
        if not early_stopping:
            ours.to_sklearn().partial_fit(X, y)
        assert_array_equal(ours.predict_proba(X), before)
        assert ours.loss_curve_ == curve

    def test_refusals(self):
        with pytest.raises(NotFittedError):
            fm.MLPRegressor().to_sklearn()
        with pytest.raises(ValueError, match="no activation 'gelu'"):
            fm.MLPRegressor(activation="gelu", **QUICK).fit(X, X).to_sklearn()


class TestSkl2onnx:
    @pytest.fixture(autouse=True)
    def skl2onnx(self):
        """It lags behind scikit-learn's releases, and then fails to import."""
        pytest.importorskip("skl2onnx", exc_type=ImportError)

    @staticmethod
    def run(model, X, **settings):
        exported = pytest.importorskip("skl2onnx").to_onnx(model, X[:1], **settings)
        session = pytest.importorskip("onnxruntime").InferenceSession(exported.SerializeToString())
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, {"X": X}), strict=True))

    @each_kind_of_label
    def test_classifier(self, y, dtype):
        pipeline = make_pipeline(StandardScaler(), fm.MLPClassifier(**QUICK)).fit(X, y)
        found = self.run(pipeline, X.astype(dtype), options={"zipmap": False})
        assert_array_equal(found["label"], pipeline.predict(X))
        assert_close(found["probabilities"], pipeline.predict_proba(X), dtype)

    @pytest.mark.parametrize("activation", ACTIVATIONS)
    def test_regressor(self, activation, dtype):
        regressor = fm.MLPRegressor(activation=activation, **QUICK)
        pipeline = make_pipeline(StandardScaler(), regressor).fit(X, X[:, :2])
        assert_close(self.run(pipeline, X.astype(dtype))["variable"], pipeline.predict(X), dtype)

    @pytest.mark.parametrize(
        "options", [None, {"zipmap": "columns"}, {"zipmap": False, "output_class_labels": True}]
    )
    def test_outputs_are_those_of_scikit_learns_classifier(self, options):
        ours, rows = fm.MLPClassifier(**QUICK).fit(X, LABELS["binary"]), X.astype("float32")
        found, expected = (self.run(it, rows, options=options) for it in (ours, ours.to_sklearn()))
        assert list(found) == list(expected)
        for name in found:
            pd.testing.assert_frame_equal(*map(pd.DataFrame, (found[name], expected[name])))

    def test_within_another_estimator(self):
        model = CalibratedClassifierCV(fm.MLPClassifier(**QUICK), cv=2).fit(X, LABELS["multiclass"])
        found = self.run(model, X.astype("float32"), options={"zipmap": False})
        assert_allclose(found["probabilities"], model.predict_proba(X), atol=1e-4)

    @pytest.mark.parametrize("first", ["import skl2onnx", "pass"])
    def test_either_order_of_imports(self, first):
        run_python(
            f"""
            {first}
            import sys, numpy as np, fastmlp as fm
            model = fm.MLPRegressor(max_iter=1).fit(np.eye(2), [0, 1])
            assert ("skl2onnx" in sys.modules) == {first != "pass"}
            import skl2onnx
            skl2onnx.to_onnx(model, np.eye(2))
            """
        )


@pytest.fixture(
    scope="module",
    params=[
        fm.MLPClassifier(**QUICK),
        fm.MLPRegressor(fm.Huber(2.0), dtype=np.float32, **QUICK),
        fm.TabularClassifier(effort=0.1, random_state=0),
        fm.TabularRegressor(effort=0.1, quantiles=[0.1, 0.9], random_state=0),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def fitted(request, table):
    frame, y = table
    if "MLP" in type(request.param).__name__:
        frame = frame[["area", "noise"]].fillna(0)
    else:
        days = pd.date_range("2024-01-01", periods=len(y))
        frame = frame.assign(
            day=days,
            instant=days.tz_localize("Europe/Paris"),
            written=days.strftime("%d.%m.%Y"),
            price=[f"{value:.2f} €" for value in y],
            wait=days - days[0],
        )
    y = np.where(y > 90, "dear", "cheap") if is_classifier(request.param) else y
    return clone(request.param).fit(frame, y), frame, y


def test_skops(fitted):
    skops, (estimator, frame, y) = pytest.importorskip("skops.io"), fitted
    saved = skops.dumps(estimator)
    loaded = skops.loads(saved, trusted=skops.get_untrusted_types(data=saved))
    assert_array_equal(loaded.predict(frame), estimator.predict(frame), strict=True)
    assert_array_equal(loaded.fit(frame, y).predict(frame), estimator.predict(frame))


@pytest.mark.filterwarnings("ignore:.*Any type hint")  # of MLflow's own classes
@pytest.mark.parametrize("form", ["skops", "cloudpickle"])
def test_mlflow(fitted, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skops, mlflow = pytest.importorskip("skops.io"), pytest.importorskip("mlflow")
    estimator, frame, _ = fitted
    mlflow.sklearn.save_model(
        estimator,
        "model",
        serialization_format=form,
        skops_trusted_types=skops.get_untrusted_types(data=skops.dumps(estimator)),
        pip_requirements=["fastmlp[sklearn]"],
    )
    for flavour in (mlflow.sklearn, mlflow.pyfunc):
        assert_array_equal(flavour.load_model("model").predict(frame), estimator.predict(frame))


@pytest.mark.filterwarnings("ignore:X has no column names")
@pytest.mark.parametrize("method", ["predict", "predict_proba"])
def test_shap_explains_a_table_with_text(table, method):
    shap, (frame, y) = pytest.importorskip("shap"), table
    kind, y = (fm.TabularRegressor, y) if method == "predict" else (fm.TabularClassifier, y > 90)
    predict = getattr(kind(effort=0.3, random_state=0).fit(frame, y), method)
    explainer = shap.KernelExplainer(predict, frame[:30])
    shares = explainer.shap_values(frame[30:40], silent=True)
    assert_allclose(shares.sum(axis=1) + explainer.expected_value, predict(frame[30:40]), atol=1e-4)
    assert np.abs(shares).mean(axis=0).reshape(3, -1)[:, 0].argmax() == 0
    assert list(predict.__self__.feature_names_in_) == list(frame)


def test_shap_explains_an_mlp_that_knows_its_columns_names():
    shap, frame = pytest.importorskip("shap"), pd.DataFrame(X, columns=list("abcd"))
    model = fm.MLPRegressor(**QUICK).fit(frame, X[:, 0])
    explainer = shap.KernelExplainer(model.predict, frame[:10])
    shares = explainer.shap_values(frame[10:12], silent=True)
    assert_allclose(shares.sum(axis=1) + explainer.expected_value, model.predict(frame[10:12]))


def test_dir_lists_the_public_names_only():
    assert {"MLPClassifier", "MLPRegressor", "TabularClassifier", "TabularRegressor"} < {*dir(fm)}
    assert not {"Any", "importlib", "TYPE_CHECKING"} & {*dir(fm)}
    assert all(getattr(fm, name) for name in dir(fm) if name != "__version__")
