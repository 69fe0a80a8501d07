"""DSVM: each site fits a model, the others score it, and the sites vote (Govada, Gauri and Sahay, arXiv 1512.00664)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit, require_count
from dsml_flower.methods.svm.dsvm.coarse_means import few_means, has_few_means
from dsml_flower.methods.svm.dsvm.guessing import Elected, fault_of, standing_of, weight_of_classes
from dsml_flower.methods.svm.dsvm.messages import Accuracies, FitSVM, ScoreSVMs, published_as
from dsml_flower.methods.svm.dsvm.voting import count_votes, over_all_rows, scoring_plan
from dsml_flower.methods.svm.kernel_method import KernelMethod
from dsml_flower.models.predictors import Pairwise
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Findings, Vote
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.serialisation.arrays import Arrays, stack
from dsml_flower.support.text import listed, quoted
from dsml_flower.trainers.pairwise import PairwiseMachine

_MANY_SITES = 64
_FEWEST_SCORES = 4


@dataclass(kw_only=True, eq=False)
class DSVM(KernelMethod):
    """The published method. Its models are kernel SVMs, whose support vectors are training rows.

    row_free: publish each SVM over cluster means in place of its support vectors.
    score_sites: score each model at a seeded sample of so many sites; traffic otherwise grows with sites squared.
    """

    row_free: bool = False
    score_sites: int | None = None
    _refuses_a_guess: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.score_sites is not None:
            require_count(self, "score_sites")

    def train(self, sites: Federation) -> Fit:
        names = sites.names
        if len(names) < 2:
            raise InputError(
                f"DSVM needs at least two sites, and there is only {quoted(names[0])}. Give more files, split this one "
                "with ⟦sites=N⟧ or ⟦site_column⟧, or use another ⟦strategy⟧."
            )
        # 1. Each site fits its own SVM.
        fitted = list(sites.ask(FitSVM(settings=self.own_model(), row_free=self.row_free)).values())
        models = [reply.arrays for reply in fitted]
        # 2. The models circulate, and each site scores the others'.
        matrix, at_home = self._cross_scores(sites, models)
        # 3. Each site votes for the model that did best on its rows.
        classes = weight_of_classes(sites)
        rows = classes.sum(axis=1).tolist()
        winner, choices, _ = count_votes(matrix, True, rows, at_home)
        machine = PairwiseMachine.from_arrays(models[winner])
        warnings = _doubts(sites, names[winner], machine.classes.tolist())
        if self.row_free and has_few_means(fitted[winner]):
            warnings.append(few_means([names[winner]]))
        votes = [None if choice is None else names[choice] for choice in choices]
        vote = Vote(np.where(np.isnan(matrix), None, matrix).tolist(), votes, names[winner])  # type: ignore[call-overload]
        overall = over_all_rows(matrix[winner], winner, at_home[winner], rows)
        standing = standing_of(
            names[winner], len(machine.classes) < 2, matrix[winner], overall, classes, sites.outcome.weights
        )
        return Elected(Pairwise(machine, sites.outcome.count), vote=vote, warnings=warnings, standing=standing)

    def _cross_scores(self, sites: Federation, models: list[Arrays]) -> tuple[np.ndarray, np.ndarray]:
        """The accuracy of site i's model at site j; and at its own site, which only settles ties."""
        others = scoring_plan(len(models), self.score_sites, self.seed)
        plan = [sorted([site, *chosen]) for site, chosen in enumerate(others)]
        if self.score_sites is None:
            everyone = stack(models)
            requests = [ScoreSVMs(arrays=everyone, chosen=tuple(chosen)) for chosen in plan]
        else:
            requests = [
                ScoreSVMs(arrays=stack([models[at] for at in chosen]), chosen=tuple(range(len(chosen))))
                for chosen in plan
            ]
        matrix = np.full((len(models), len(models)), np.nan)
        for site, reply in enumerate(sites.ask(dict(zip(sites.names, requests, strict=True))).values()):
            matrix[plan[site], site] = reply.accuracies
        at_home = matrix.diagonal().copy()
        np.fill_diagonal(matrix, np.nan)
        return matrix, at_home

    def judge(self, fit: Findings) -> None:
        """Refuse a winner that does no better than guessing. Folds, candidates and `compare` are not judged."""
        if not (isinstance(fit, Elected) and (fault := fault_of(fit.standing))):
            return
        if self._refuses_a_guess:
            raise RunError(f"No model was delivered. {fault}")
        fit.warnings.append(fault)

    def replies(self) -> tuple[type[Reply], ...]:
        return published_as(self.kernel, self.row_free), Accuracies

    def advice(self, sites: Federation) -> list[str]:
        others = len(sites.names) - 1
        scored = min(self.score_sites or others, others)
        scoring = 0.3 * sites.rows**2 * (scored + 1) / len(sites.names)  # about a third of the rows are support vectors
        warnings = advice.long_kernel_job(sites, advice.svm_fitting_work(sites) + scoring)
        if scored >= _MANY_SITES:
            warnings.append(f"Every site will download {scored:,} models. ⟦score_sites=8⟧ would send each site 8.")
        if scored < min(others, _FEWEST_SCORES):
            warnings.append(f"With ⟦score_sites={scored}⟧, a poor model can win by luck. Use {_FEWEST_SCORES} or more.")
        return warnings


def _doubts(sites: Federation, winner: str, known: list[int]) -> list[str]:
    remedy = "⟦strategy=landmark-svm⟧ learns from all sites' rows."
    if lacking := [name for at, name in enumerate(sites.outcome.names) if at not in known]:
        return [
            f"The winner, site {quoted(winner)}, lacks the classes {listed(lacking)}, so the model never "
            f"predicts them. {remedy}"
        ]
    if advice.mixes_differ(sites):
        return [f"The sites' class mixes differ widely, and the winner learnt from one site's rows only. {remedy}"]
    return []
