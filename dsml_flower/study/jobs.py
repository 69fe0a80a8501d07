"""A study is a list of jobs, whose messages share trips. A method sees one job."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from dsml_flower.methods.base import Fit, Method
from dsml_flower.models.model import Model
from dsml_flower.models.predictors import Predictor, predictor_from
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.total_messages import Compare
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import quoted, sites_named
from dsml_flower.tables.schema import Schema


class Fitted(NamedTuple):
    model: Model
    fit: Fit


class Held(NamedTuple):
    """What a job does not train on: some parts of every site's rows, one whole site, or both."""

    parts: tuple[int, ...] = ()
    site: str | None = None

    @property
    def schema_key(self) -> int | str | None:
        """The key of its schema: the site or the outer fold that is held back, or None for all rows.

        The outer fold is the first of `parts`. A fit within it shares that fold's columns and scaling.
        """
        if self.site:
            return self.site
        return self.parts[0] if self.parts else None


ALL_ROWS = Held()


class FitJob(NamedTuple):
    """Train the method on the rows that are not `held` back."""

    method: Method
    held: Held = ALL_ROWS
    on_trial: bool = False  # If it has no fit, the error is its result, and the study goes on.

    def run(self, sites: Federation) -> Fitted | RunError:
        """Return the fitted model, or the method's error if the job is `on_trial`."""
        # Jobs run side by side, and a method may keep state while it trains.
        method = self.method if self.held == ALL_ROWS else copy.deepcopy(self.method)
        try:
            fit = method.train(sites)
        except RunError as error:
            is_the_methods_own = type(error) is RunError  # A subclass is a site's failure or refusal.
            if self.on_trial and is_the_methods_own:
                return error
            raise
        return as_fitted(fit, sites.schema, f"{method.strategy_name()}.train")


def as_fitted(fit: Fit, schema: Schema, trainer: str) -> Fitted:
    """Check what the function named `trainer` has returned, and make the model of it."""
    if not isinstance(fit, Fit):
        raise InputError(f"{trainer} must return Fit(predictor), not {type(fit).__name__}.")
    # The model is what its arrays give, so that it predicts here as it will from its file and at the sites.
    predictor = predictor_from(fit.predictor.to_arrays(), schema)
    _require_same_class(fit.predictor.plain, predictor.plain)
    return Fitted(Model(schema, predictor), fit)


def _require_same_class(fitted: Predictor, reloaded: Predictor) -> None:
    """Refuse a subclass that has inherited its `kind`, and so would predict as its parent does."""
    if type(reloaded) is not type(fitted):
        raise InputError(
            f"The predictor {type(fitted).__name__} is not registered, so it would be saved and used as "
            f"{type(reloaded).__name__}. Give it a kind of its own, and decorate it with @register_predictor."
        )


class SharedJob(NamedTuple):
    """Do the part of training that is the same for all of a method's candidates."""

    method: Method
    held: Held

    def run(self, sites: Federation) -> dict[str, Any]:
        return self.method.shared_by_candidates(sites)


class SitesJob(NamedTuple):
    """Anything else that asks the sites, such as a description or a scoring."""

    work: Callable[[Federation], Any]
    held: Held = ALL_ROWS

    def run(self, sites: Federation) -> Any:
        return self.work(sites)


class CompareJob(NamedTuple):
    """In a masked study, have each site compare its columns and classes with the total."""

    request: Compare
    warn: Callable[[list[Notice]], None]  # It gets the warnings at once, so that it can stop the other jobs.
    held: Held = ALL_ROWS

    def run(self, sites: Federation) -> None:
        """Warn of unlike columns, and keep in `sites.totals` what the sites told.

        That is the size of each site that tells it, for the report, and the excess: how much more the sites' mixes of
        classes differ than they would by chance, for a method's advice.
        """
        total, replies = sites.total_and_own(self.request)
        assert sites.totals is not None
        sites.totals.excess = float(total.excess[0])
        sites.totals.sizes = {site: reply.size for site, reply in replies.items() if reply.size is not None}
        warnings = []
        for feature in sites.design.features:
            unlike_sites = [site for site, reply in replies.items() if feature.name in reply.unlike]
            if unlike_sites:
                warnings.append(
                    Notice.about(
                        unlike_sites,
                        f"Column {quoted(feature.name)} at {sites_named(unlike_sites)} is unlike the other sites' "
                        "taken together. Is the unit different, or does a code stand for missing (⟦missing⟧)?",
                    )
                )
        self.warn(warnings)


Job = FitJob | SharedJob | SitesJob | CompareJob


def in_fold(fold: int | str | None, work: Callable[[], Any]) -> Any:
    """Do the work, and say in any error which fold or site was held back."""
    try:
        return work()
    except (InputError, RunError) as error:
        if fold is None or isinstance(error, SitesFailed):
            raise
        if isinstance(fold, str):
            text = f"Without site {quoted(fold)}, which ⟦cv=sites⟧ leaves out in turn: {error.text}"
        else:
            text = (
                f"Without the held-back rows of fold {fold + 1}: {error.text} It may also do to hold no rows back: go "
                "without ⟦cv⟧, ⟦holdout⟧, ⟦probability⟧, lists of settings and a ⟦threshold⟧ that is to be found."
            )
        reworded = type(error)(text)
        reworded.is_of_a_fold = not isinstance(fold, str)
        raise reworded from None
