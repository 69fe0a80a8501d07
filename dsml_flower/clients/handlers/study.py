"""Describing the table, judging the models on held-back rows, and keeping the delivered one."""

from dataclasses import replace

import numpy as np

from dsml_flower.clients.alone import train_alone
from dsml_flower.clients.site import Rows
from dsml_flower.clients.site_file import CACHE_NAME
from dsml_flower.errors import InputError
from dsml_flower.files import write_atomically
from dsml_flower.models.predictors import predictor_from
from dsml_flower.models.scoring import score
from dsml_flower.models.storage import to_model_file
from dsml_flower.models.tally import tally
from dsml_flower.plain import unstack
from dsml_flower.protocol.study import Deliver, Delivered, Describe, Description, Evaluate, Evaluation
from dsml_flower.tables.summary import summarise

_MOST_BINS = 4_000  # over all classes


def describe(request: Describe, rows: Rows) -> Description:
    options, table = rows.header.options, rows.table
    folds = [summarise(table.take(np.flatnonzero(rows.parts != fold)), options) for fold in rows.header.split.folds]
    return Description(summary=summarise(table, options), folds=tuple(folds), fingerprint=rows.fingerprint)


def evaluate(request: Evaluate, rows: Rows) -> Evaluation:
    classes, shared, own = rows.schema.classes, [], []
    for fold, schema, arrays in zip(rows.header.split.folds, request.schemas, unstack(request.arrays), strict=True):
        held = rows.table.take(np.flatnonzero(rows.parts == fold))
        model = predictor_from(arrays, schema.width, len(schema.classes)).at_site(rows.site.name)
        shared.append(score(model, schema, held, classes))
        training = replace(rows, header=replace(rows.header, fold=fold, schema=schema))
        own_schema, own_model = train_alone(request.own, training)
        own.append(score(own_model, own_schema, held, classes).predicted)
    y, predicted, scores = map(np.concatenate, zip(*shared, strict=True))
    shared_right, own_right = predicted == y, np.concatenate(own) == y
    least, most = rows.site.policy.min_group_rows, max(200, _MOST_BINS // len(classes))
    counted = tally(y, predicted, scores, probabilities=model.gives_probabilities, least=least, most=most)
    only_shared, only_own = int(np.sum(shared_right & ~own_right)), int(np.sum(own_right & ~shared_right))
    return Evaluation(**vars(counted), only_shared=only_shared, only_own=only_own)


def deliver(request: Deliver, rows: Rows) -> Delivered:
    predictor, out = predictor_from(request.arrays, rows.schema.width, len(rows.schema.classes)), rows.site.out
    if out is None:
        return Delivered()
    schema = replace(rows.schema, options=rows.site.options_for(rows.schema.options))  # to predict as it trained
    model = to_model_file(schema, predictor.at_site(rows.site.name))
    try:
        write_atomically({out / "models" / f"{rows.run}.npz": model, out / "model.npz": model})
    except InputError as error:
        raise InputError(
            "it cannot store the model. Its operator should check the output folder.", str(error)
        ) from None
    (out / CACHE_NAME).unlink(missing_ok=True)
    return Delivered()


HANDLERS = {Describe: describe, Evaluate: evaluate, Deliver: deliver}
