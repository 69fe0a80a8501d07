"""A whole model as ONNX: the encoded columns, the predictor's own form, and then its link, sigmoids or threshold."""

import json
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
from onnx import GraphProto, ModelProto, helper

from dsml_flower.models.export.forms import OnnxForm
from dsml_flower.models.export.lookups import lookups_of
from dsml_flower.models.export.onnx_columns import Encoder
from dsml_flower.models.export.onnx_graph import DOUBLE, OPSET, STRING, Graph, Value
from dsml_flower.models.export.portable import Portable
from dsml_flower.models.predictors import Predictor
from dsml_flower.models.probabilities import MIN_PAIR_PROBABILITY
from dsml_flower.support.errors import InputError

_IR_VERSION = 9  # That of the opset, so that older runtimes open the file.


class Output(NamedTuple):
    name: str
    value: Value
    element_type: int = DOUBLE
    row_shape: tuple[int, ...] = ()


def to_onnx(model: Portable) -> ModelProto:
    """Return the model as ONNX, with an input for each raw column."""
    schema = model.schema
    most_slashes = max(len(column.name) - len(column.name.lstrip("/")) for column in model.columns.values())
    graph = Graph(prefix="/" * (most_slashes + 1))
    encoder = Encoder(graph, model)
    lookups = lookups_of(model)
    X = encoder.matrix() if lookups is None else encoder.looked_up(lookups)
    has_classes = schema.outcome.kind == "classes"
    outputs = _class_outputs(model, X) if has_classes else _amount_outputs(model, X, encoder.exposure)
    exported = helper.make_model(
        _finished_graph(graph, model, outputs),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="dsml-flower",
        producer_version=version("dsml-flower"),
        doc_string=f"It predicts {schema.outcome.in_words(schema.options)}.",
    )
    about = {"classes": list(schema.outcome.names), "holds_training_rows": model.predictor.holds_rows}
    helper.set_model_props(exported, {name: json.dumps(value) for name, value in about.items()})
    return exported


def _finished_graph(graph: Graph, model: Portable, outputs: list[Output]) -> GraphProto:
    """Declare the inputs and the outputs, and leave out the constants that no node reads."""
    declared_inputs = [
        helper.make_tensor_value_info(column.name, STRING if column.as_text else DOUBLE, ["rows", 1])
        for column in model.columns.values()
    ]
    input_names = {column.name for column in model.columns.values()}
    declared_outputs = []
    for output in outputs:
        name = output.name
        while name in input_names:
            name += "_"
        shaped = output.value.shaped(*output.row_shape)
        graph.nodes.append(helper.make_node("Identity", [shaped.name], [name]))
        declared_outputs.append(helper.make_tensor_value_info(name, output.element_type, ["rows", *output.row_shape]))
    names_read = {name for node in graph.nodes for name in node.input}
    constants = [constant for constant in graph.constants if constant.name in names_read]
    return helper.make_graph(graph.nodes, "model", declared_inputs, declared_outputs, constants)


def _form_of(predictor: Predictor, X: Value) -> OnnxForm:
    plain = predictor.plain
    form = plain.onnx_form(X)
    if form is None:
        raise InputError(f"ONNX cannot be written for {plain.in_words}, which has no ONNX form. Save it as .npz.")
    return form


def _amount_outputs(model: Portable, X: Value, exposure: Value | None) -> list[Output]:
    """Return the outputs of a model without classes."""
    family = model.schema.family
    if family.link.onnx_inverse is None:
        raise InputError(f"A {family.short_name} model cannot be written as ONNX. Save it as .npz.")
    linear_predictor = _form_of(model.predictor, X).decision
    if not model.predictor.is_regression:
        # A comparison would make a number of a row that has none. In a linear function the NaN carries through.
        linear_predictor = _is_unreadable(X).choose(np.nan, linear_predictor)
    mean = linear_predictor
    for operator in family.link.onnx_inverse:
        mean = mean.op(operator)
    if exposure is None:
        return [Output("prediction", mean), Output("scores", linear_predictor)]
    expected_count = mean * (exposure >= 0).choose(exposure, np.nan)
    return [Output("prediction", expected_count), Output("scores", linear_predictor), Output("rate", mean)]


def _class_outputs(model: Portable, X: Value) -> list[Output]:
    """Return the outputs of a model of classes."""
    names = model.schema.outcome.names
    n_classes = len(names)
    form = _form_of(model.predictor, X)
    probabilities = _probabilities(model.predictor, form, n_classes)
    threshold = model.predictor.adjustment.threshold
    if threshold is None:
        chosen = form.choice(n_classes)
    else:
        second_score = form.decision if probabilities is None else probabilities.take([1])
        chosen = (second_score >= threshold).as_index()

    # A vote or a bound would make a number of a row that has none.
    is_unreadable = _is_unreadable(X)
    labels = X.graph.op("Gather", np.array(names), chosen)
    outputs = [Output("prediction", is_unreadable.choose("", labels), STRING)]
    if probabilities is not None:
        outputs.append(Output("probabilities", is_unreadable.choose(np.nan, probabilities), DOUBLE, (n_classes,)))
    scores_shape = (n_classes,) if n_classes > 2 else ()
    outputs.append(Output("scores", is_unreadable.choose(np.nan, form.decision), DOUBLE, scores_shape))
    return outputs


def _is_unreadable(X: Value) -> Value:
    return X.total().op("IsNaN")


def _probabilities(predictor: Predictor, form: OnnxForm, n_classes: int) -> Value | None:
    """Return each class's probability, or None if the predictor gives none."""
    sigmoids = predictor.adjustment.sigmoids
    if sigmoids is not None:
        log_odds = form.margins(n_classes) * sigmoids[:, 0] + sigmoids[:, 1]
        return _two_probabilities(log_odds) if n_classes == 2 else _coupled(log_odds, n_classes)
    if not predictor.gives_probabilities:
        return None
    return _two_probabilities(form.decision) if n_classes == 2 else form.decision.op("Softmax", axis=1)


def _two_probabilities(log_odds: Value) -> Value:
    """Return the probabilities of two classes, from the log odds of the second."""
    return (log_odds @ np.array([[0.0, 1.0]])).op("Softmax", axis=1)


def _coupled(log_odds: Value, n_classes: int) -> Value:
    """Return the probabilities of more than two classes, as `probabilities.coupled` does and in its symbols."""
    second_wins = 1 / (1 + (-log_odds).op("Exp"))
    second_wins = second_wins.op("Max", MIN_PAIR_PROBABILITY).op("Min", 1 - MIN_PAIR_PROBABILITY)
    # r is gathered from the columns of [second wins, first wins], and its diagonal is then cleared.
    first, second = np.triu_indices(n_classes, 1)
    n_pairs = len(first)
    source_columns = np.zeros((n_classes, n_classes), int)
    source_columns[second, first] = np.arange(n_pairs)
    source_columns[first, second] = n_pairs + np.arange(n_pairs)
    identity = np.eye(n_classes)
    r = log_odds.graph.joined([second_wins, 1 - second_wins]).take(source_columns) * (1 - identity)
    Q = (r * r).total() * identity - r * r.op("Transpose", perm=[0, 2, 1])
    shares = _solved_for_ones(Q + 1, n_classes).op("Max", 0)
    return shares / shares.total()


def _solved_for_ones(A: Value, size: int) -> Value:
    """Return the x with A x = 1, for each row's matrix A.

    ONNX has no solver. A is positive definite, so Gauss and Jordan's elimination needs no pivoting.
    """
    right_side = 0 * A.take([0], axis=2) + 1
    augmented = A.graph.joined([A, right_side], axis=2)
    for pivot, unit_column in enumerate(np.eye(size)[:, :, None]):
        pivot_row = augmented.take([pivot]) / augmented.take([pivot]).take([pivot], axis=2)
        # Less the unit column, the same step clears the other rows and leaves `pivot_row` in its own.
        augmented = augmented - (augmented.take([pivot], axis=2) - unit_column) * pivot_row
    return augmented.take(size, axis=2)
