"""Describing the table, judging the models on held-back rows, and keeping the delivered one."""

from dataclasses import replace

import numpy as np

from dsml_flower.clients.handlers import sgd, svm
from dsml_flower.clients.site import Rows
from dsml_flower.clients.site_file import CACHE_NAME
from dsml_flower.errors import InputError
from dsml_flower.files import write_atomically
from dsml_flower.models.predictors import Logistic, Pairwise, Predictor, columns_for, predictor_from
from dsml_flower.models.storage import to_model_file
from dsml_flower.models.tally import tally
from dsml_flower.plain import unstack
from dsml_flower.protocol.sgd import SGDSettings
from dsml_flower.protocol.study import Deliver, Delivered, Describe, Description, Evaluate, Evaluation, OwnModel
from dsml_flower.protocol.svm import SVMSettings
from dsml_flower.solvers.logistic import fit_penalised, for_every_class
from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.summary import summarise
from dsml_flower.tables.table import Table

_MOST_BINS = 4_000  # over all classes


def describe(request: Describe, rows: Rows) -> Description:
    options = rows.header.options
    absent = tuple(name for name in rows.table.origin.absent_columns if name in options.named_columns())
    table = replace(rows.table, origin=replace(rows.table.origin, absent_columns=absent))
    folds = [summarise(table.take(np.flatnonzero(rows.parts != fold)), options) for fold in rows.header.split.folds]
    return Description(summary=summarise(table, options), folds=tuple(folds), fingerprint=rows.fingerprint)


def evaluate(request: Evaluate, rows: Rows) -> Evaluation:
    classes = rows.schema.classes
    truths, shared, own, scores, probabilities = [], [], [], [], False
    for fold, schema, arrays in zip(rows.header.split.folds, request.schemas, unstack(request.arrays), strict=True):
        held = rows.table.take(np.flatnonzero(rows.parts == fold))
        places = _places(schema, rows.schema)
        model, X = predictor_from(arrays, schema.width, len(places)).at_site(rows.site.name), schema.encode(held)[0]
        probabilities = model.gives_probabilities
        fold_scores = np.full((held.rows, len(classes) + 1), 0.0 if probabilities else -1.0)
        fold_scores[:, places] = model.scores(X)
        scores.append(fold_scores[:, :-1])
        truths.append(rows.schema.encode_labels(held))
        shared.append(places[model.choose(fold_scores[:, places])])
        alone = _on_own_scale(schema, rows.table.take(np.flatnonzero(rows.parts != fold)))
        own_model = _own_model(request.own, replace(rows, header=replace(rows.header, fold=fold, schema=alone)))
        own.append(places[own_model.predict(alone.encode(held)[0])])
    y, predicted = np.concatenate(truths), np.concatenate(shared)
    shared_right, own_right = predicted == y, np.concatenate(own) == y
    least, most = rows.site.policy.min_group_rows, max(200, _MOST_BINS // len(classes))
    counted = tally(y, predicted, np.vstack(scores), probabilities=probabilities, least=least, most=most)
    return Evaluation(
        **vars(counted),
        only_shared=int(np.sum(shared_right & ~own_right)),
        only_own=int(np.sum(own_right & ~shared_right)),
    )


def _places(fold: Schema, whole: Schema) -> np.ndarray:
    """Where a fold's classes are among the study's: it lacks any whose rows were all held back."""
    if whole.options.positive:
        return np.arange(2)
    key = str if whole.options.lists("distinct_levels", whole.label) else folded_key
    known = [key(name) for name in whole.classes]
    return np.array([known.index(key(name)) for name in fold.classes])


def _on_own_scale(schema: Schema, table: Table) -> Schema:
    """Alone, a site would have standardised and imputed with its own figures."""
    names = schema.order if table.origin.positional else table.columns
    own = dict(zip(map(column_key, names), summarise(table, schema.options).columns, strict=True))
    columns = []
    for feature in schema.columns:
        local = own[column_key(feature.name)]
        if feature.levels is None and local.mean is not None:
            feature = replace(
                feature, mean=local.mean, scale=float(np.sqrt(local.squares / table.rows)) or feature.scale
            )
        columns.append(feature)
    schema = replace(schema, columns=tuple(columns))
    return replace(schema, variance=float(schema.encode(table)[0].var()) or 1.0)


def _own_model(settings: OwnModel, rows: Rows) -> Predictor:
    classes = len(rows.schema.classes)
    if isinstance(settings, SVMSettings):
        return Pairwise(svm.fit(settings, rows)[0], classes)
    if isinstance(settings, SGDSettings):
        return Logistic(sgd.descend(settings, rows, np.zeros((columns_for(classes), rows.schema.width + 1)), 1))
    return Logistic(for_every_class(fit_penalised(rows.X, rows.y, classes, settings.C)))


def deliver(request: Deliver, rows: Rows) -> Delivered:
    predictor, out = predictor_from(request.arrays, rows.schema.width, len(rows.schema.classes)), rows.site.out
    if out is None:
        return Delivered(stored=False)
    model = to_model_file(rows.schema, predictor.at_site(rows.site.name))
    try:
        write_atomically({out / "models" / f"{rows.run}.npz": model, out / "model.npz": model})
    except InputError as error:
        raise InputError(
            "it cannot store the model. Its operator should check the output folder.", str(error)
        ) from None
    (out / CACHE_NAME).unlink(missing_ok=True)
    return Delivered(stored=True)


HANDLERS = {Describe: describe, Evaluate: evaluate, Deliver: deliver}
