"""A model as ONNX. Each kind of predictor is written here as `predictors` computes it."""

import json
from functools import reduce
from importlib.metadata import version
from operator import add

import numpy as np
from onnx import ModelProto, TensorProto, helper

from dsml_flower.models.export.onnx_columns import Encoder
from dsml_flower.models.export.onnx_graph import DOUBLE, OPSET, STRING, Graph, Value
from dsml_flower.models.export.portable import Portable
from dsml_flower.models.predictors import Adjusted, Ensemble, Linear, OneVersusRest, Pairwise, Predictor
from dsml_flower.models.probabilities import LEAST_IN_PAIR, second_less_first
from dsml_flower.support.errors import InputError
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.pairwise import PairwiseMachine

_IR_VERSION = 9  # that of the opset, so that older runtimes open the file


def to_onnx(model: Portable) -> ModelProto:
    schema, taken = model.schema, [one.name for one in model.columns.values()]
    graph = Graph("/" * (1 + max(len(name) - len(name.lstrip("/")) for name in taken)))
    encoder = Encoder(graph, model)
    X = encoder.matrix()
    outputs = []
    for name, (value, kind, shape) in (_classes if schema.outcome.kind == "classes" else _amounts)(
        model, encoder, X
    ).items():
        while name in taken:
            name += "_"
        graph.nodes.append(helper.make_node("Identity", [value.shaped(*shape).name], [name]))
        outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
    inputs = [
        helper.make_tensor_value_info(one.name, STRING if one.as_text else DOUBLE, ["rows", 1])
        for one in model.columns.values()
    ]
    used = {name for node in graph.nodes for name in node.input}
    exported = helper.make_model(
        helper.make_graph(graph.nodes, "model", inputs, outputs, [one for one in graph.constants if one.name in used]),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="dsml-flower",
        producer_version=version("dsml-flower"),
        doc_string=f"It predicts {schema.outcome.in_words(schema.options)}.",
    )
    about = {"classes": list(schema.outcome.names), "holds_training_rows": model.predictor.holds_rows}
    helper.set_model_props(exported, {name: json.dumps(value) for name, value in about.items()})
    return exported


Outputs = dict[str, tuple[Value, int, tuple[int, ...]]]  # each with its type, and the shape of one row


def _amounts(model: Portable, encoder: Encoder, X: Value) -> Outputs:
    family = model.schema.family
    if family.link.onnx_inverse is None:
        raise InputError(f"A {family.short_name} model cannot be written as ONNX. Save it as .npz.")
    linear = _decision(model.predictor, X)
    mean = linear
    for operator in family.link.onnx_inverse:
        mean = mean.op(operator)
    amounts = {"prediction": mean, "scores": linear}
    if encoder.exposure is not None:
        rate, over = amounts["prediction"], encoder.exposure
        amounts |= {"prediction": rate * (over >= 0).choose(over, np.nan), "rate": rate}
    return {name: (value, DOUBLE, ()) for name, value in amounts.items()}


def _classes(model: Portable, encoder: Encoder, X: Value) -> Outputs:
    predictor, names = model.predictor, model.schema.outcome.names
    plain, count, risks = predictor.plain, len(names), None
    pairs = _pair_decisions(plain.machine, X) if isinstance(plain, Pairwise) else None
    decisions = _decision(plain, X, pairs)
    if isinstance(predictor, Adjusted) and predictor.sigmoids is not None:
        margins = _margins(plain, decisions, pairs, count)
        risks = _coupled(margins * predictor.sigmoids[:, 0] + predictor.sigmoids[:, 1], count)
    elif plain.gives_probabilities:
        risks = (decisions @ np.array([[0.0, 1.0]]) if count == 2 else decisions).op("Softmax", axis=1)
    if isinstance(predictor, Adjusted) and predictor.threshold is not None:
        chosen = ((decisions if risks is None else risks.take([1])) >= predictor.threshold).op(
            "Cast", to=TensorProto.INT64
        )
    elif count == 2:
        chosen = (decisions >= 0 if isinstance(plain, Pairwise) else decisions > 0).op("Cast", to=TensorProto.INT64)
    else:
        chosen = (decisions.op("Round") if isinstance(plain, Pairwise) else decisions).op("ArgMax", axis=1)
    # A vote or a bound would make a number of a row that has none.
    unreadable = X.total().op("IsNaN")
    labels = unreadable.choose("", X.graph.op("Gather", np.array(names), chosen))
    outputs: Outputs = {"prediction": (labels, STRING, ())}
    outputs |= {} if risks is None else {"probabilities": (unreadable.choose(np.nan, risks), DOUBLE, (count,))}
    return outputs | {"scores": (unreadable.choose(np.nan, decisions), DOUBLE, (count,) * (count > 2))}


def _decision(predictor: Predictor, X: Value, pairs: Value | None = None) -> Value:
    """(rows, 1) for two classes or none, and else (rows, classes)."""
    match predictor:
        case Linear(coef=coef):
            return X @ coef[:, :-1].T + coef[:, -1]
        case OneVersusRest(kernel=kernel, landmarks=landmarks, coef=coef):
            return _kernel_values(kernel, X, landmarks) @ coef[:-1] + coef[-1]
        case Pairwise(machine=machine, classes=2):
            return _margin(machine, X, pairs)
        case Pairwise(machine=machine, classes=count):
            return (_votes(machine, X, pairs) + 1) @ np.eye(count)[machine.classes] - 1
        case Ensemble(members=members, classes=2):
            return _median_margin(members, X)
        case Ensemble(members=members, classes=count):
            return reduce(add, (_ballot(machine, X, count, len(members)) for machine in members))
    raise TypeError(f"no ONNX is written for {type(predictor).__name__}")


def _kernel_values(kernel: Kernel, X: Value, vectors: np.ndarray) -> Value:
    if kernel.name == "rbf":  # about the vectors' centre, so that large unscaled numbers keep their digits
        X, vectors = X - (centre := vectors.mean(axis=0)), vectors - centre
        distances = (X * X).total() + np.square(vectors).sum(axis=1) - X @ (2 * vectors.T)
        return (distances * -kernel.gamma).op("Exp")
    if kernel.name == "linear":
        return X @ vectors.T
    inner = X @ (kernel.gamma * vectors.T) + float(kernel.coef0)
    return inner.op("Pow", kernel.degree) if kernel.name == "poly" else inner.op("Tanh")


def _pair_decisions(machine: PairwiseMachine, X: Value) -> Value | None:
    """None for a machine that knows one class."""
    if len(machine.classes) == 1:
        return None
    X.graph.require_room(8 * len(machine.vectors) * len(machine.intercept))
    if machine.kernel.name != "linear" and not len(machine.vectors):
        return 0 * X.total() + machine.intercept
    values = X if machine.kernel.name == "linear" else _kernel_values(machine.kernel, X, machine.vectors)
    return values @ machine.coef.to_dense() + machine.intercept


def _margin(machine: PairwiseMachine, X: Value, pairs: Value | None) -> Value:
    return 0 * X.total() + (2.0 * machine.classes[0] - 1) if pairs is None else -pairs


def _votes(machine: PairwiseMachine, X: Value, pairs: Value | None) -> Value:
    if pairs is None:
        return 0 * X.total()
    net = -second_less_first(count := len(machine.classes)).T
    confidence = pairs @ net
    return (pairs > 0).as_double() @ net + np.arange(count, dtype=float) + confidence / (3 * (abs(confidence) + 1))


def _ballot(machine: PairwiseMachine, X: Value, count: int, members: int) -> Value:
    scores, places = _votes(machine, X, _pair_decisions(machine, X)), np.eye(count)[machine.classes]
    vote = scores.op("Round").op("ArgMax", axis=1).op("Equal", np.arange(len(places))).as_double()
    return (vote + scores / (2 * count * members)) @ places


def _median_margin(members: list[PairwiseMachine], X: Value) -> Value:
    margins = X.graph.joined([_margin(machine, X, _pair_decisions(machine, X)) for machine in members])
    signs, paired = (margins >= 0).choose(1, -1), np.array([len(machine.classes) - 1.0 for machine in members])
    lead, confidence = signs.total(), ((signs + 2 * margins / (3 * (abs(margins) + 1))) * paired).total()
    ordered, count = margins.op("TopK", np.array([len(members)]), outputs=2, axis=1), len(members)
    median = ordered.take([(count - 1) // 2, count // 2]).total() / 2
    return (lead.op("Equal", 0).choose(confidence, lead) > 0).choose(1, -1) * abs(median).op("Max", 1e-300)


def _margins(plain: Predictor, decisions: Value, pairs: Value | None, count: int) -> Value:
    if count == 2:
        return decisions
    if not isinstance(plain, Pairwise):
        return decisions @ second_less_first(count)
    known, (first, second) = np.isin(np.arange(count), plain.machine.classes), np.triu_indices(count, 1)
    otherwise = 0 * decisions.total() + (1.0 * known[second] - known[first])
    if pairs is None:
        return otherwise
    both = known[first] & known[second]
    return otherwise - pairs.take(np.maximum(both.cumsum() - 1, 0)) * (1.0 * both)


def _coupled(odds: Value, count: int) -> Value:
    """ONNX has no solver. The system is positive definite, so Gauss and Jordan's elimination needs no pivoting."""
    if count == 2:
        return (odds @ np.array([[0.0, 1.0]])).op("Softmax", axis=1)
    wins = (1 / (1 + (-odds).op("Exp"))).op("Max", LEAST_IN_PAIR).op("Min", 1 - LEAST_IN_PAIR)
    (first, second), places = np.triu_indices(count, 1), np.zeros((count, count), int)
    places[second, first], places[first, second] = np.arange(len(first)), len(first) + np.arange(len(first))
    beats = odds.graph.joined([wins, 1 - wins]).take(places) * (1 - np.eye(count))
    system = (beats * beats).total() * np.eye(count) - beats * beats.op("Transpose", perm=[0, 2, 1]) + 1
    system = odds.graph.joined([system, 0 * system.take([0], axis=2) + 1], axis=2)
    for at, unit in enumerate(np.eye(count)[:, :, None]):
        row = system.take([at]) / system.take([at]).take([at], axis=2)
        system = system - (system.take([at], axis=2) - unit) * row
    shares = system.take(count, axis=2).op("Max", 0)
    return shares / shares.total()
