"""A model as a fitted scikit-learn pipeline, which refers to nothing in this package."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC

from dsml_flower.models.export.forms import SklearnForm
from dsml_flower.models.export.lookups import lookups_of
from dsml_flower.models.export.pipeline_columns import encoding_transformer, lookup_transformer
from dsml_flower.models.export.pipeline_coupling import coupling_pipeline
from dsml_flower.models.export.portable import Portable
from dsml_flower.models.predictors import Predictor, cut_of
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.design import Design


def to_pipeline(model: Portable, classes: np.ndarray) -> Pipeline:
    """Return the model as a pipeline, or refuse it for the first part that scikit-learn lacks."""
    family = model.schema.family
    plain = model.predictor.plain
    if not family.predicts_classes and family.sklearn_regressor is None:
        raise _no_part_for(f"a {family.short_name} model", plain)
    form = plain.sklearn_form()
    if form is None:
        raise _no_part_for(plain.in_words, plain)
    lookups = lookups_of(model)
    if lookups is None:
        _require_simple_terms(model.schema.design, plain)
        columns = encoding_transformer(model)
    else:
        columns = lookup_transformer(model, lookups)

    sigmoids = model.predictor.adjustment.sigmoids
    if family.sklearn_regressor is not None:
        steps = [*form.steps, ("model", _regressor(family.sklearn_regressor, form))]
    elif sigmoids is not None and (len(classes) > 2 or cut_of(model.predictor) is None):
        steps = [("model", _classifier_with_coupling(form, sigmoids, classes))]
    else:
        steps = [*form.steps, ("model", _classifier(model.predictor, form, classes))]
    return Pipeline([("columns", columns), *steps])


def _no_part_for(what: str, plain: Predictor) -> InputError:
    has_onnx = plain.overrides("onnx_form")
    advice = "ONNX has: use the command dsml-flower export." if has_onnx else "Save the model as .npz."
    return InputError(f"scikit-learn has no part for {what}. {advice}")


def _require_simple_terms(design: Design, plain: Predictor) -> None:
    """Refuse a spline or an interaction."""
    for term in design.model_terms:
        if len(term) > 1 or term[0].df:
            name = ":".join(factor.name for factor in term)
            raise _no_part_for(f"the term {quoted(name)}", plain)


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
    classifier_type = LogisticRegression if predictor.gives_probabilities else LinearSVC
    classifier = _with_functions(classifier_type(), coef, intercept, classes)
    if predictor.plain is predictor:
        return classifier
    response_method = "predict_proba" if predictor.gives_probabilities else "decision_function"
    with_threshold = FixedThresholdClassifier(classifier, threshold=cut_of(predictor), response_method=response_method)
    with_threshold.estimator_ = classifier
    return with_threshold


def _classifier_with_coupling(form: SklearnForm, sigmoids: np.ndarray, classes: np.ndarray) -> Pipeline:
    """Return a classifier that predicts by the form's functions, and has probabilities from the pairs' sigmoids.

    Of scikit-learn's classifiers only SVC keeps the two apart, and its coupling stops at about three digits. So the
    steps that couple are put in the place of the method. They are stored with the classifier, as any attribute is.
    """
    classifier = Pipeline([*form.steps, ("choice", _with_functions(LinearSVC(), form.coef, form.intercept, classes))])
    classifier.predict_proba = coupling_pipeline(form.margins(len(classes)), sigmoids, len(classes)).transform
    return classifier


def _with_functions(classifier: Any, coef: np.ndarray, intercept: np.ndarray, classes: np.ndarray) -> Any:
    classifier.coef_ = coef
    classifier.intercept_ = intercept
    classifier.classes_ = classes
    classifier.n_features_in_ = coef.shape[1]
    return classifier
