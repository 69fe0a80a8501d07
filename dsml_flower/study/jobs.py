"""A study is a list of jobs, whose messages share trips. A method sees one job."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from dsml_flower.engines.grid.link import Link
from dsml_flower.flower_adapters.strategy import StudyGrid, train
from dsml_flower.models.model import Model
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.total_messages import Compare
from dsml_flower.report.contents import Findings
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.text import quoted, sites_named


class Fitted(NamedTuple):
    model: Model
    findings: Findings
    result: Any  # Flower's `Result`


class Held(NamedTuple):
    """What a job does not train on."""

    parts: tuple[int, ...] = ()
    site: str | None = None

    @property
    def agreed(self) -> int | str | None:
        """Whose columns and scaling it has. A fit that only chooses for a fold takes that fold's."""
        return self.site or (self.parts[0] if self.parts else None)


ALL_ROWS = Held()


class FitJob(NamedTuple):
    """Fit `strategy` to the rows that are not `held` back."""

    strategy: Any
    held: Held = ALL_ROWS
    on_trial: bool = False  # if it has no fit, that is its result, and the study goes on

    def run(self, sites: Federation, link: Link) -> Fitted | RunError:
        strategy = self.strategy if self.held == ALL_ROWS else copy.deepcopy(self.strategy)
        try:
            predictor, findings, result = train(strategy, StudyGrid(sites, link.roster.nodes))
        except RunError as error:
            if self.on_trial and type(error) is RunError:
                return error
            raise
        return Fitted(Model(sites.schema, predictor), findings, result)


class SitesJob(NamedTuple):
    """Anything else that asks the sites, such as a description or a scoring."""

    work: Callable[[Federation], Any]
    held: Held = ALL_ROWS

    def run(self, sites: Federation, link: Link) -> Any:
        return self.work(sites)


class CompareJob(NamedTuple):
    """In a masked study, have each site compare itself with the total. It gives warnings."""

    request: Compare
    heed: Callable[[list[str]], None]  # called with them at once, so that it can stop the other jobs
    held: Held = ALL_ROWS

    def run(self, sites: Federation, link: Link) -> list[str]:
        total, own = sites.total_and_own(self.request)
        assert sites.totals is not None
        sites.totals.excess = float(total.excess[0])
        sites.totals.sizes = {site: reply.size for site, reply in own.items() if reply.size is not None}
        unlike = {one.name: [site for site in own if one.name in own[site].unlike] for one in sites.design.features}
        warnings = [
            f"Column {quoted(name)} at {sites_named(where)} is unlike the other sites' taken together. Is the unit "
            "different, or does a code stand for missing (⟦missing⟧)?"
            for name, where in unlike.items()
            if where
        ]
        self.heed(warnings)
        return warnings


Job = FitJob | SitesJob | CompareJob


def in_fold(fold: int | str | None, work: Callable[[], Any]) -> Any:
    try:
        return work()
    except (InputError, RunError) as error:
        if fold is None or isinstance(error, SitesFailed):
            raise
        if isinstance(fold, str):
            raise type(error)(
                f"Without site {quoted(fold)}, which ⟦cv=sites⟧ leaves out in turn: {error.text}"
            ) from None
        raise type(error)(
            f"Without the held-back rows of fold {fold + 1}: {error.text} It may also do to hold no rows back: go "
            "without ⟦cv⟧, ⟦holdout⟧, ⟦probability⟧, lists of settings and a ⟦threshold⟧ that is to be found."
        ) from None
