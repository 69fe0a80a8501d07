"""The messages of DSVM and the ensemble.

A row-free SVM has been rewritten over cluster means, so that it holds no training row.
"""

from typing import Annotated

import numpy as np

from dsml_flower.methods.svm.messages import SVMSettings
from dsml_flower.methods.svm.predictors import checked_machine
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Reply, Request
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.tables.schema import Schema


class LocalSVM(Reply, name="svm.LocalSVM"):
    arrays: Annotated[Arrays, Discloses("results", "with the linear kernel, a weight vector for each pair of classes")]
    counts: Annotated[tuple[int, ...], Discloses("counts", "if row-free, the rows of each cluster")] = ()


class SVMOverRows(LocalSVM):
    arrays: Annotated[
        Arrays, Discloses("rows", "otherwise support vectors, which are training rows, with their weights")
    ]


class SVMOverMeans(LocalSVM):
    arrays: Annotated[Arrays, Discloses("means", "if row-free, cluster means with their weights")]


def published_as(kernel: str, row_free: bool) -> type[LocalSVM]:
    """Return the type of reply that declares what a site's SVM discloses."""
    if kernel == "linear":
        return LocalSVM
    return SVMOverMeans if row_free else SVMOverRows


class FitSVM(Request[LocalSVM], name="svm.FitSVM"):
    doing = "fitting an SVM at each site"

    settings: SVMSettings
    row_free: bool

    @property
    def answer(self) -> type[LocalSVM]:
        return published_as(self.settings.kernel, self.row_free)

    def check(self, reply: LocalSVM, schema: Schema) -> None:
        checked_machine(reply.arrays, schema)


class Accuracies(Reply, name="svm.Accuracies"):
    accuracies: Annotated[np.ndarray, Discloses("results", "the accuracy of each site's model")]


class ScoreSVMs(Request[Accuracies], name="svm.ScoreSVMs"):
    doing = "scoring the sites' models"

    arrays: Arrays  # stacked; the same arrays for every site are uploaded once
    chosen: tuple[int, ...]  # which of them this site scores

    def check(self, reply: Accuracies, schema: Schema) -> None:
        accuracies = checked(vars(reply), "accuracies", (len(self.chosen),))
        if (np.abs(accuracies - 0.5) > 0.5).any():
            raise ValueError("an accuracy lies outside 0 to 1")
