"""Teach skl2onnx our estimators. Their inputs, outputs and options are those of scikit-learn's."""

from typing import Any

import numpy as np

from fastmlp.estimators.mlp._estimators import MLPClassifier, MLPRegressor
from fastmlp.estimators.mlp._targets import Binary, Labels, Multilabel, OneClass

_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "output_class_labels": [False, True],
    "nocl": [True, False],
}


def register(skl2onnx: Any) -> None:
    add = skl2onnx.update_registered_converter
    add(MLPClassifier, "FastmlpClassifier", _shape_labels, _convert, options=_CLASSIFIER_OPTIONS)
    add(MLPRegressor, "FastmlpRegressor", _shape_values, _convert)


def _shape_labels(operator: Any) -> None:
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes

    calculate_linear_classifier_output_shapes(operator)
    if isinstance(operator.raw_operator._fitted_model().targets, Multilabel):
        labels, probabilities = operator.outputs
        labels.type.shape = probabilities.type.shape


def _shape_values(operator: Any) -> None:
    from skl2onnx.common.shape_calculator import calculate_linear_regressor_output_shapes

    calculate_linear_regressor_output_shapes(operator)
    operator.outputs[0].type.shape[1] = operator.raw_operator.network_.sizes[-1]


def _convert(scope: Any, operator: Any, container: Any) -> None:
    from skl2onnx.common.data_types import DoubleTensorType

    from fastmlp.io.onnx import add_network
    from fastmlp.io.onnx_graph import Graph, element_type

    network, targets, _ = operator.raw_operator._fitted_model()
    (X,) = operator.inputs
    op = Graph(np.float64 if isinstance(X.type, DoubleTensorType) else np.float32)
    outputs = add_network(op, network.state.describe(), op.cast("X", op.dtype))
    results = _classify(op, targets, outputs) if isinstance(targets, Labels) else [outputs]

    ours = [*op.constants, *(node.result for node in op.nodes)]
    names = {name: scope.get_unique_variable_name(name) for name in ours} | {"X": X.full_name}
    names.update(zip(results, operator.output_full_names, strict=True))
    for name, array in op.constants.items():
        # Older releases of onnx would take text for ASCII.
        values = [text.encode() for text in array.flat] if array.dtype == object else array.ravel()
        container.add_initializer(names[name], element_type(array.dtype), array.shape, values)
    for node in op.nodes:
        operands, title = [*map(names.get, node.operands)], scope.get_unique_operator_name("MLP")
        container.add_node(
            node.operator, operands, names[node.result], name=title, **node.attributes
        )


def _classify(op: Any, labels: Labels, outputs: str) -> list[str]:
    """The results of `predict` and `predict_proba`."""
    if isinstance(labels, Multilabel):
        return [op.cast(op("Greater", outputs, 0.5), np.int64), outputs]
    if isinstance(labels, OneClass):
        outputs = op("Add", op("Mul", outputs, 0.0), 1.0)
    elif isinstance(labels, Binary):
        outputs = op("Concat", op("Sub", 1.0, outputs), outputs, axis=1)
    classes = labels.classes.astype(object if isinstance(labels.classes[0], str) else np.int64)
    return [op("Gather", classes, op("ArgMax", outputs, axis=1, keepdims=0)), outputs]
