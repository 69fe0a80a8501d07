"""DSVM: each site fits a model, the others score it, and the sites vote (Govada, Gauri and Sahay, arXiv 1512.00664)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit
from dsml_flower.methods.checks import require_count
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.svm.dsvm.coarse_means import few_means_warning, has_few_means
from dsml_flower.methods.svm.dsvm.guessing import Elected, fault_of, standing_of, weight_of_classes
from dsml_flower.methods.svm.dsvm.messages import Accuracies, FitSVM, LocalSVM, ScoreSVMs, SVMOverMeans, published_as
from dsml_flower.methods.svm.dsvm.report import Vote
from dsml_flower.methods.svm.dsvm.settings import ROW_FREE, DSVMSettings
from dsml_flower.methods.svm.dsvm.voting import Ballot, count_votes, mean_score, scoring_plan
from dsml_flower.methods.svm.kernel_method import KernelMethod
from dsml_flower.methods.svm.predictors import Pairwise
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.notices import Notice
from dsml_flower.support.serialisation.arrays import Arrays, stack
from dsml_flower.support.text import listed, quoted
from dsml_flower.trainers.pairwise import PairwiseMachine

_MANY_SITES = 64  # A site that is to score so many models earns a warning about the traffic.
_MIN_SCORES = 4  # With fewer scores for each model, a poor one can win by luck.
_SUPPORT_SHARE = 0.3  # About a third of the rows are support vectors.


@dataclass(kw_only=True, eq=False)
class DSVM(DSVMSettings, KernelMethod):
    """The published method. Its models are kernel SVMs, whose support vectors are training rows.

    row_free: publish each SVM over cluster means in place of its support vectors.
    score_sites: score each model at a seeded sample of so many sites; traffic otherwise grows with sites squared.
    """

    _refuses_a_guess: ClassVar[bool] = True  # A subclass may only warn of a winner that is no better than guessing.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.score_sites is not None:
            require_count(self, "score_sites")

    def train(self, sites: Federation) -> Fit:
        """Elect one site's SVM by the votes of the others."""
        names = sites.names
        if len(names) < 2:
            raise InputError(
                f"DSVM needs at least two sites, and there is only {quoted(names[0])}. Give more files, split this one "
                "with ⟦sites=N⟧ or ⟦site_column⟧, or use another ⟦strategy⟧."
            )
        # 1. Each site fits its own SVM.
        local_svms = list(sites.ask(FitSVM(settings=self.own_model(), row_free=self.row_free)).values())
        # 2. The models circulate, and each site scores the others'.
        accuracies, at_home = self._cross_scores(sites, [svm.arrays for svm in local_svms])
        # 3. Each site votes for the model that did best on its rows.
        weight_by_site = weight_of_classes(sites)
        site_weights = weight_by_site.sum(axis=1).tolist()
        ballot = count_votes(accuracies, higher_is_better=True, rows=site_weights, at_home=at_home)
        # 4. The model with most votes is the global one.
        winner = ballot.winner
        machine = PairwiseMachine.from_arrays(local_svms[winner].arrays)

        warnings = _warnings_on_classes(sites, names[winner], machine.classes.tolist())
        if self.row_free and has_few_means(local_svms[winner]):
            warnings.append(few_means_warning([names[winner]]))
        standing = standing_of(
            winner=names[winner],
            one_class=len(machine.classes) < 2,
            scores=accuracies[winner],
            overall=mean_score(accuracies[winner], winner, at_home[winner], site_weights),
            weight_by_site=weight_by_site,
            class_weights=sites.outcome.weights,
        )
        vote = _vote_for_report(names, accuracies, ballot)
        return Elected(
            Pairwise(machine, sites.outcome.count),
            sections=[vote],
            warnings=list(warnings),
            standing=standing,
            row_free_setting=ROW_FREE,
        )

    def _cross_scores(self, sites: Federation, models: list[Arrays]) -> tuple[np.ndarray, np.ndarray]:
        """Return the accuracy [i, j] of site i's model at site j, and apart from those, each model's at its own site.

        The latter only settles ties.
        """
        others = scoring_plan(len(models), self.score_sites, self.seed)
        plan = [sorted([site, *model_indices]) for site, model_indices in enumerate(others)]
        requests = dict(zip(sites.names, self._scoring_requests(models, plan), strict=True))
        accuracies = np.full((len(models), len(models)), np.nan)
        for site, reply in enumerate(sites.ask(requests).values()):
            accuracies[plan[site], site] = reply.accuracies
        at_home = accuracies.diagonal().copy()
        np.fill_diagonal(accuracies, np.nan)
        return accuracies, at_home

    def _scoring_requests(self, models: list[Arrays], plan: list[list[int]]) -> list[ScoreSVMs]:
        """Return each site's request. Under `score_sites`, it carries only the models that the site scores."""
        if self.score_sites is None:
            all_models = stack(models)
            return [ScoreSVMs(arrays=all_models, chosen=tuple(model_indices)) for model_indices in plan]
        requests = []
        for model_indices in plan:
            sample = [models[index] for index in model_indices]
            requests.append(ScoreSVMs(arrays=stack(sample), chosen=tuple(range(len(sample)))))
        return requests

    def review(self, fit: Fit) -> None:
        """Refuse a winner that does no better than guessing."""
        if not isinstance(fit, Elected):
            return
        fault = fault_of(fit.standing)
        if fault is None:
            return
        if self._refuses_a_guess:
            raise RunError(f"No model was delivered. {fault}")
        fit.warnings.append(Notice.about([fit.standing.winner], fault))

    def needs(self) -> Needs:
        return with_site_models(super().needs(), published_as(self.kernel, self.row_free), Accuracies)

    def advice(self, sites: Federation) -> list[Notice]:
        """Warn before the fit if it will take long, or if each model is scored at too many or too few sites."""
        others = len(sites.names) - 1
        scored = min(self.score_sites or others, others)
        # This counts kernel values: each row meets the support vectors of its own site's model and of those scored.
        scoring = _SUPPORT_SHARE * sites.rows**2 * (scored + 1) / len(sites.names)
        warnings = advice.long_kernel_job(sites, advice.svm_fitting_work(sites) + scoring)
        if scored >= _MANY_SITES:
            warnings.append(
                Notice.general(f"Every site will download {scored:,} models. ⟦score_sites=8⟧ would send each site 8.")
            )
        if scored < min(others, _MIN_SCORES):
            warnings.append(
                Notice.general(f"With ⟦score_sites={scored}⟧, a poor model can win by luck. Use {_MIN_SCORES} or more.")
            )
        return warnings


def _vote_for_report(names: Sequence[str], accuracies: np.ndarray, ballot: Ballot) -> Vote:
    matrix = np.where(np.isnan(accuracies), None, accuracies).tolist()  # type: ignore[call-overload]
    choices = [None if choice is None else names[choice] for choice in ballot.choices]
    return Vote(matrix, choices, names[ballot.winner])


def _warnings_on_classes(sites: Federation, winner: str, winner_labels: list[int]) -> list[Notice]:
    """Warn if the winner's rows are a poor sample of the classes."""
    remedy = "⟦strategy=landmark-svm⟧ learns from all sites' rows."
    lacking = [name for label, name in enumerate(sites.outcome.names) if label not in winner_labels]
    if lacking:
        return [
            Notice.about(
                [winner],
                f"The winner, site {quoted(winner)}, lacks the classes {listed(lacking)}, so the model never "
                f"predicts them. {remedy}",
            )
        ]
    if advice.mixes_differ(sites):
        return [
            Notice.general(
                f"The sites' class mixes differ widely, and the winner learnt from one site's rows only. {remedy}"
            )
        ]
    return []


def with_site_models(needs: Needs, published: type[Reply], *other_replies: type[Reply]) -> Needs:
    """Return the needs of a method in which each site publishes its own SVM, as a reply of that type."""
    return replace(
        needs,
        replies=(published, *other_replies),
        shows_site_models=published is SVMOverMeans,  # It is declared as means, but it is still one site's model.
        slow_replies=(LocalSVM,),
    )
