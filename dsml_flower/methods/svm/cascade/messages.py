"""The messages of the cascade SVM. Its replies are training rows."""

from typing import Annotated

import numpy as np

from dsml_flower.methods.svm.messages import SVMSettings
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Reply, Request
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.tables.schema import Schema


class TrainingRows(Reply, name="cascade.TrainingRows"):
    vectors: Annotated[np.ndarray, Discloses("rows", "training rows")]
    labels: Annotated[np.ndarray, Discloses("rows", "their classes")]
    weights: Annotated[np.ndarray, Discloses("rows", "their weights")]
    positions: Annotated[np.ndarray, Discloses("rows", "their positions in the table")]


class _RowsRequest(Request[TrainingRows]):
    def check(self, reply: TrainingRows, schema: Schema) -> None:
        vectors = checked(vars(reply), "vectors", (None, schema.design.width))
        labels = checked(vars(reply), "labels", (len(vectors),), "i")
        checked(vars(reply), "positions", (len(vectors),), "i")
        schema.outcome.require_known(labels)
        if (checked(vars(reply), "weights", labels.shape) <= 0).any():
            raise ValueError("a weight is not above 0")


class SendSupport(_RowsRequest, name="cascade.SendSupport"):
    doing = "collecting support vectors"

    settings: SVMSettings


class SendViolators(_RowsRequest, name="cascade.SendViolators"):
    doing = "collecting the rows that violate the margin"

    arrays: Arrays  # the pooled SVM
    already_sent: np.ndarray
