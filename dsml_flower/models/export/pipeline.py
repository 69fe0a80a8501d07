"""A model as a fitted scikit-learn pipeline, which refers to nothing in this package."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Binarizer, FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import LinearSVC

from dsml_flower.models.export.portable import Portable, RawColumn, as_number
from dsml_flower.models.predictors import Adjusted, Ensemble, Linear, OneVersusRest, Pairwise, cut_of
from dsml_flower.models.probabilities import second_less_first
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.design import Design, Feature
from dsml_flower.tables.formula.parsing import Term
from dsml_flower.tables.limits import LARGEST_NUMBER
from dsml_flower.tables.names import column_key
from dsml_flower.tables.table import Column
from dsml_flower.trainers.kernel import Kernel

_FUNCTIONS = {"log": np.log, "sqrt": np.sqrt}
_LARGEST_BLURRED = 1e5  # the codes that `predict` also knows in their 32-bit form
_EMPTY = ("", "nan", "None", "<NA>")  # what an empty cell of a data frame becomes as text


def to_pipeline(model: Portable, classes: np.ndarray) -> Pipeline:
    for what in _beyond_scikit_learn(model):
        raise InputError(f"scikit-learn has no part for {what}. ONNX has: use the command dsml-flower export.")
    return Pipeline([("columns", _columns(model)), *_predictor(model, classes)])


def _beyond_scikit_learn(model: Portable) -> Iterator[str]:
    schema, predictor, design = model.schema, model.predictor, model.schema.design
    if not schema.family.predicts_classes and schema.family.sklearn_regressor is None:
        yield f"a {schema.family.short_name} model"
    if isinstance(predictor.plain, Ensemble):
        yield "the vote of ensemble-svm"
    if isinstance(predictor, Adjusted) and predictor.sigmoids is not None:
        if schema.outcome.count > 2:
            yield "probabilities that are coupled over pairs of classes"
        elif cut_of(predictor) is None:
            yield "probabilities that fall as the margin rises"
    for term in design.model_terms:
        source = design.feature(term[0].feature).source
        simple = source is None or source.op == "column" or (source.op in _FUNCTIONS and source.of[0].op == "column")
        if len(term) > 1 or term[0].df or not simple:
            yield f"the term {quoted(':'.join(factor.name for factor in term))}"


def _columns(model: Portable) -> ColumnTransformer:
    """It takes an array if the model was fitted to one, and else a data frame."""
    design, names = model.schema.design, [one.name for one in model.columns.values()]
    numbered = names == [str(at + 1) for at in range(len(names))]

    def raw(term: Term) -> RawColumn:
        return model.columns[column_key(design.feature(term[0].feature).columns[0])]

    def alone(term: Term) -> Term | None:
        feature = design.feature(term[0].feature)
        return term if feature.levels is not None or feature.source or raw(term).named_cells() else None

    parts, numeric = [], {}
    for at, (own, run) in enumerate(groupby(design.model_terms, alone)):
        terms = list(run)
        first, columns = design.feature(terms[0][0].feature), [raw(term).name for term in terms]
        if first.levels is None:
            steps = [*(_replacing(raw(own), first) if own else ()), SimpleImputer(), StandardScaler()]
            numeric[name := f"numbers-{at + 1}"] = terms
        else:
            steps, name = _one_hot(design, first, raw(terms[0])), f"category-{at + 1}"
        parts.append((name, make_pipeline(*steps), [int(one) - 1 for one in columns] if numbered else columns))
    # Fitting to two made-up rows sets each part up. The model's own figures then replace what they gave.
    usual = next(
        value
        for value in np.arange(1.5, 1e6)
        if not any(value in raw(t).replaced_numbers() for t in design.model_terms)
    )
    made_up = np.full((2, len(names)), usual)
    fitted = ColumnTransformer(parts).fit(made_up if numbered else pd.DataFrame(made_up, columns=names))
    for name, terms in numeric.items():
        *_, imputer, scaler = (step for _, step in fitted.named_transformers_[name].steps)
        imputer.statistics_ = np.array([design.feature(term[0].feature).mean for term in terms])
        scaler.mean_, scaler.scale_ = np.array([design.scaling_of(term) for term in terms]).T
        scaler.var_ = scaler.scale_**2
    return fitted


def _applying(function: Any, **keywords: Any) -> FunctionTransformer:
    return FunctionTransformer(function, kw_args=keywords)


def _replacing(column: RawColumn, feature: Feature) -> Iterator[FunctionTransformer]:
    if cells := column.named_cells():
        # Each named cell first becomes a number that no column holds, so that all are replaced at once and by value.
        stand_ins = {cell: LARGEST_NUMBER * (2 + at) for at, cell in enumerate(cells)}
        codes = column.replaced_numbers()
        in_32_bits = {float(np.float32(old)): new for old, new in codes.items() if abs(old) < _LARGEST_BLURRED}
        replaced = {stand_ins[cell]: as_number(column.read(cell)) for cell in cells} | in_32_bits | codes
        for dtype, replacements in ((object, stand_ins), (float, replaced)):
            yield from (_applying(np.asarray, dtype=dtype), _applying(pd.DataFrame))
            yield _applying(pd.DataFrame.replace, to_replace=replacements)
    yield _applying(np.asarray, dtype=float)
    if feature.source is not None and feature.source.op in _FUNCTIONS:
        yield _applying(_FUNCTIONS[feature.source.op])


def _one_hot(design: Design, feature: Feature, column: RawColumn) -> list[Any]:
    """Each usual spelling of a value is listed, and leads to the slot that `predict` would give it."""
    stems = [*(feature.levels or ()), *column.named_cells()]
    cased = {form(stem) for stem in stems for form in (str, str.lower, str.upper, str.capitalize, str.title)}
    spellings = sorted({stem + end for stem in cased for end in ("", ".", ".0")} | column.missing | set(_EMPTY))
    real = {"None"} & set(stems)
    read = [column.read("" if cell in _EMPTY and cell not in real else cell) for cell in spellings]
    cells = Column(
        np.array([-1 if one is None else at for at, one in enumerate(read)]), tuple(one or "" for one in read)
    )
    slots = np.append(design.slots_of(feature, cells), feature.unknown_slot)
    return [
        _applying(np.asarray, dtype=str),
        OrdinalEncoder(categories=[spellings], dtype=int, handle_unknown="use_encoded_value", unknown_value=-1),
        _applying(partial(np.take, slots)),
        OneHotEncoder(categories=[list(range(feature.width))], handle_unknown="ignore", sparse_output=False),
    ]


def _predictor(model: Portable, classes: np.ndarray) -> list[tuple[str, Any]]:
    predictor = model.predictor
    family = model.schema.family
    steps, coef, intercept = _linear_in_the_end(predictor.plain, len(classes))
    if family.sklearn_regressor is not None:
        regressor = getattr(linear_model, family.sklearn_regressor)().fit(0 * coef, [1])
        regressor.coef_, regressor.intercept_ = coef[0], float(intercept[0])
        return [("model", regressor)]
    if isinstance(predictor, Adjusted) and predictor.sigmoids is not None:
        coef, intercept = (
            predictor.sigmoids[0, 0] * coef,
            predictor.sigmoids[0, 0] * intercept + predictor.sigmoids[0, 1],
        )
    last: Any = LogisticRegression() if predictor.gives_probabilities else LinearSVC()
    last.coef_, last.intercept_, last.classes_, last.n_features_in_ = coef, intercept, classes, coef.shape[1]
    if isinstance(predictor, Adjusted):
        method = "predict_proba" if predictor.gives_probabilities else "decision_function"
        last = FixedThresholdClassifier(inner := last, threshold=cut_of(predictor), response_method=method)
        last.estimator_ = inner
    return [*steps, ("model", last)]


def _linear_in_the_end(plain: Any, count: int) -> tuple[list[tuple[str, Any]], np.ndarray, np.ndarray]:
    """The steps before a last linear one, and that one's coefficients and intercepts."""
    if isinstance(plain, Linear):
        return [], plain.coef[:, :-1].copy(), plain.coef[:, -1].copy()
    if isinstance(plain, OneVersusRest):
        return _kernel(plain.kernel, plain.landmarks), plain.coef[:-1].T.copy(), plain.coef[-1].copy()
    assert isinstance(plain, Pairwise)
    machine, places = plain.machine, np.eye(count)[:, plain.machine.classes]
    if len(machine.classes) == 1:
        sure = places[count == 2 :, 0] * 2 - 1
        return [], np.zeros((len(sure), machine.n_features)), sure
    steps = [] if machine.kernel.name == "linear" else _kernel(machine.kernel, machine.vectors)
    if count == 2:
        return steps, -machine.coef.to_dense().T, -machine.intercept
    steps += [
        ("pairs", _applying(np.dot, b=machine.coef.to_dense())),
        ("intercepts", _applying(partial(np.add, machine.intercept))),
        ("votes", Binarizer()),
    ]
    return steps, -places @ second_less_first(len(machine.classes)), places @ np.arange(1, len(machine.classes) + 1) - 1


def _kernel(kernel: Kernel, vectors: np.ndarray) -> list[tuple[str, Any]]:
    settings = {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.coef0}
    return [
        ("kernel", _applying(pairwise_kernels, Y=vectors.copy(), metric=kernel.name, filter_params=True, **settings))
    ]
