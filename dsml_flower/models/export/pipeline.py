"""A model as a fitted scikit-learn pipeline, which refers to nothing in this package."""

from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.svm import LinearSVC

from dsml_flower.models.export.forms import SklearnForm
from dsml_flower.models.export.portable import Portable, RawColumn, as_number
from dsml_flower.models.predictors import Predictor, cut_of
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.structure import Term
from dsml_flower.tables.limits import LARGEST_NUMBER
from dsml_flower.tables.names import column_key
from dsml_flower.tables.table import Column

_FUNCTIONS = {"log": np.log, "sqrt": np.sqrt}
_LARGEST_BLURRED = 1e5  # Below this, `predict` also knows a code in its 32-bit form.
_EMPTY = ("", "nan", "None", "<NA>")  # What an empty cell of a data frame becomes as text.


def to_pipeline(model: Portable, classes: np.ndarray) -> Pipeline:
    """Return the model as a pipeline, or refuse it for the first part that scikit-learn lacks."""
    family = model.schema.family
    plain = model.predictor.plain
    if not family.predicts_classes and family.sklearn_regressor is None:
        raise _no_part_for(f"a {family.short_name} model", plain)
    form = plain.sklearn_form()
    if form is None:
        raise _no_part_for(plain.in_words, plain)
    _require_simple_sigmoid(model.predictor, len(classes))
    _require_simple_terms(model.schema.design, plain)
    if family.sklearn_regressor is None:
        estimator = _classifier(model.predictor, form, classes)
    else:
        estimator = _regressor(family.sklearn_regressor, form)
    return Pipeline([("columns", _column_transformer(model)), *form.steps, ("model", estimator)])


def _no_part_for(what: str, plain: Predictor) -> InputError:
    has_onnx = plain.overrides("onnx_form")
    advice = "ONNX has: use the command dsml-flower export." if has_onnx else "Save the model as .npz."
    return InputError(f"scikit-learn has no part for {what}. {advice}")


def _require_simple_sigmoid(predictor: Predictor, n_classes: int) -> None:
    if predictor.adjustment.sigmoids is None:
        return
    if n_classes > 2:
        raise _no_part_for("probabilities that are coupled over pairs of classes", predictor.plain)
    if cut_of(predictor) is None:
        raise _no_part_for("probabilities that fall as the margin rises", predictor.plain)


def _require_simple_terms(design: Design, plain: Predictor) -> None:
    """Refuse any term but a column, its logarithm or its square root."""
    for term in design.model_terms:
        source = _feature_of(design, term).source
        is_column = source is None or source.op == "column"
        is_function_of_column = source is not None and source.op in _FUNCTIONS and source.of[0].op == "column"
        if len(term) > 1 or term[0].df or not (is_column or is_function_of_column):
            name = ":".join(factor.name for factor in term)
            raise _no_part_for(f"the term {quoted(name)}", plain)


# The estimator


def _regressor(class_name: str, form: SklearnForm) -> Any:
    # Fitting to one made-up row sets it up. The model's own figures then replace what that gave.
    regressor = getattr(linear_model, class_name)().fit(np.zeros_like(form.coef, float), [1])
    regressor.coef_ = form.coef[0]
    regressor.intercept_ = float(form.intercept[0])
    return regressor


def _classifier(predictor: Predictor, form: SklearnForm, classes: np.ndarray) -> Any:
    """Return the form's linear functions as a classifier, with the predictor's sigmoid and threshold."""
    coef = form.coef
    intercept = form.intercept
    sigmoids = predictor.adjustment.sigmoids
    if sigmoids is not None:
        slope, shift = sigmoids[0]
        coef = slope * coef
        intercept = slope * intercept + shift
    classifier: Any = LogisticRegression() if predictor.gives_probabilities else LinearSVC()
    classifier.coef_ = coef
    classifier.intercept_ = intercept
    classifier.classes_ = classes
    classifier.n_features_in_ = coef.shape[1]
    if predictor.plain is predictor:
        return classifier
    response_method = "predict_proba" if predictor.gives_probabilities else "decision_function"
    with_threshold = FixedThresholdClassifier(classifier, threshold=cut_of(predictor), response_method=response_method)
    with_threshold.estimator_ = classifier
    return with_threshold


# The columns


def _feature_of(design: Design, term: Term) -> Feature:
    return design.feature(term[0].feature)


def _column_of(model: Portable, term: Term) -> RawColumn:
    return model.columns[column_key(_feature_of(model.schema.design, term).columns[0])]


def _column_transformer(model: Portable) -> ColumnTransformer:
    """Return the encoding of the columns. It takes an array if the model was fitted to one, and else a data frame."""
    design = model.schema.design
    names = [column.name for column in model.columns.values()]
    takes_array = names == [str(number) for number in range(1, len(names) + 1)]
    transformers = []
    numeric_terms = {}
    for number, terms in enumerate(_groups_of_terms(model), start=1):
        feature = _feature_of(design, terms[0])
        column = _column_of(model, terms[0])
        if feature.levels is None:
            name = f"numbers-{number}"
            numeric_terms[name] = terms
            steps = _number_steps(column, feature) if _needs_steps_of_its_own(model, terms[0]) else []
            steps += [SimpleImputer(), StandardScaler()]
        else:
            name = f"category-{number}"
            steps = _one_hot_steps(design, feature, column)
        inputs: list[Any] = [_column_of(model, term).name for term in terms]
        if takes_array:
            inputs = [int(column_name) - 1 for column_name in inputs]
        transformers.append((name, make_pipeline(*steps), inputs))

    # Fitting to two made-up rows sets each part up. The model's own figures then replace what they gave.
    made_up = np.full((2, len(names)), _number_that_is_no_code(model))
    fitted = ColumnTransformer(transformers).fit(made_up if takes_array else pd.DataFrame(made_up, columns=names))
    for name, terms in numeric_terms.items():
        _set_means_and_scales(fitted.named_transformers_[name], design, terms)
    return fitted


def _needs_steps_of_its_own(model: Portable, term: Term) -> bool:
    """Return whether a term is more than a column of numbers that is taken as it is."""
    feature = _feature_of(model.schema.design, term)
    return feature.levels is not None or feature.source is not None or bool(_column_of(model, term).named_cells())


def _groups_of_terms(model: Portable) -> list[list[Term]]:
    """Return the terms in order, in groups that each get one transformer. Neighbouring plain numbers share theirs."""
    groups = []
    for stands_alone, terms in groupby(model.schema.design.model_terms, partial(_needs_steps_of_its_own, model)):
        if stands_alone:
            groups += [[term] for term in terms]
        else:
            groups.append(list(terms))
    return groups


def _number_that_is_no_code(model: Portable) -> float:
    """Return a number that has a logarithm, and that no column replaces."""
    codes: set[float] = set()
    for term in model.schema.design.model_terms:
        codes.update(_column_of(model, term).replaced_numbers())
    number = 1.5
    while number in codes:
        number += 1
    return number


def _set_means_and_scales(steps: Pipeline, design: Design, terms: list[Term]) -> None:
    imputer = steps[-2]
    imputer.statistics_ = np.array([_feature_of(design, term).mean for term in terms])
    centres, scales = np.array([design.scaling_of(term) for term in terms]).T
    scaler = steps[-1]
    scaler.mean_ = centres
    scaler.scale_ = scales
    scaler.var_ = scales**2


def _applying(function: Any, **keywords: Any) -> FunctionTransformer:
    return FunctionTransformer(function, kw_args=keywords)


def _number_steps(column: RawColumn, feature: Feature) -> list[Any]:
    """Return the steps that replace a numeric column's codes, and then take any logarithm or root.

    A code is a cell that the study recodes or takes for missing. It may arrive as text, such as "-99", or as a number,
    so text is replaced first and numbers second.
    """
    steps = []
    cells = column.named_cells()
    if cells:
        # Each named cell first becomes a number that no column holds, so that all are replaced at once and by value.
        stand_ins = {cell: LARGEST_NUMBER * multiple for multiple, cell in enumerate(cells, start=2)}
        for_stand_ins = {stand_ins[cell]: as_number(column.read(cell)) for cell in cells}
        for_codes = column.replaced_numbers()
        # A code such as 99.9 is a slightly different number if it was stored in 32 bits, and `predict` knows both.
        for_32_bits = {float(np.float32(old)): new for old, new in for_codes.items() if abs(old) < _LARGEST_BLURRED}
        steps += _replacing_steps(object, stand_ins)
        steps += _replacing_steps(float, for_stand_ins | for_32_bits | for_codes)
    steps.append(_applying(np.asarray, dtype=float))
    if feature.source is not None and feature.source.op in _FUNCTIONS:
        steps.append(_applying(_FUNCTIONS[feature.source.op]))
    return steps


def _replacing_steps(dtype: type, replacements: dict[Any, float]) -> list[FunctionTransformer]:
    return [
        _applying(np.asarray, dtype=dtype),
        _applying(pd.DataFrame),
        _applying(pd.DataFrame.replace, to_replace=replacements),
    ]


def _one_hot_steps(design: Design, feature: Feature, column: RawColumn) -> list[Any]:
    """Return the steps that look up each usual spelling of a value, and give it the slot that `predict` would."""
    values = [*(feature.levels or ()), *column.named_cells()]
    spellings = sorted(_usual_spellings(values) | column.missing | set(_EMPTY))
    empty_spellings = set(_EMPTY)
    if "None" in values:  # It is a real level here.
        empty_spellings.remove("None")
    cells = [column.read("" if spelling in empty_spellings else spelling) for spelling in spellings]
    codes = np.array([-1 if cell is None else index for index, cell in enumerate(cells)])
    slots = design.slots_of(feature, Column(codes, tuple(cell or "" for cell in cells)))
    slots = np.append(slots, feature.unknown_slot)  # An unknown spelling gets the index -1, and so this slot.
    return [
        _applying(np.asarray, dtype=str),
        OrdinalEncoder(categories=[spellings], dtype=int, handle_unknown="use_encoded_value", unknown_value=-1),
        _applying(partial(np.take, slots)),
        OneHotEncoder(categories=[list(range(feature.width))], handle_unknown="ignore", sparse_output=False),
    ]


def _usual_spellings(values: list[str]) -> set[str]:
    """Return each value in the usual letter cases, each also with a final `.` or `.0`."""
    spellings = set()
    for value in values:
        for cased in (value, value.lower(), value.upper(), value.capitalize(), value.title()):
            spellings |= {cased, cased + ".", cased + ".0"}
    return spellings
