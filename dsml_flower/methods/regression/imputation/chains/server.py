"""Multiple imputation by chained equations (van Buuren and Groothuis-Oudshoorn, 2011), from totals.

The parameters are drawn by data augmentation (Tanner and Wong, 1987): from each chain's completed rows, and not from
the rows in which a column is observed. So all columns and all chains share one trip for each sweep.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.methods.regression.imputation.chains import mixing
from dsml_flower.methods.regression.imputation.chains.drawing import next_parameters, starting_parameters
from dsml_flower.methods.regression.imputation.chains.messages import FindStructure, SumSweep, SweepSums
from dsml_flower.methods.regression.imputation.chains.planning import plan_for, require_narrow
from dsml_flower.methods.regression.imputation.chains.section import ChainsSection, notices_of, section_of
from dsml_flower.methods.regression.imputation.gaps.server import Gaps, count_gaps
from dsml_flower.protocol.imputation import Imputation
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.section import Section
from dsml_flower.support.notices import Notice
from dsml_flower.tables.chained.layout import Layout


@dataclass(frozen=True)
class Chains:
    """The imputations, as recipes from which each site completes its own rows. Without a gap there are none."""

    imputations: list[Imputation] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    notes: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    level_shares: dict[str, np.ndarray] = field(default_factory=dict)  # These two are as in `Gaps`.
    is_protected: bool = False

    def completed(self, sites: Federation, index: int) -> Federation:
        """Return the sites with their training rows as one imputation completes them."""
        return sites.with_header(imputation=self.imputations[index])


def run_chains(sites: Federation, count: int | None = None, quick: bool = False, own_figures: bool = False) -> Chains:
    """Run `count` chains, or as many as the study asks for. If `quick`, make only one sweep, to rehearse its trip."""
    count = count or sites.schema.options.impute
    assert count is not None
    counting = partial(count_gaps, for_own_figures=own_figures)
    gaps, structure = sites.together(
        [(sites.schema, counting), (sites.schema, lambda job: job.evidence(FindStructure()))]
    )
    if not gaps.incomplete:
        return Chains([], [gaps.section], list(gaps.notes), list(gaps.warnings), gaps.level_shares)

    layout = Layout(plan_for(sites, [feature.name for feature in gaps.incomplete], structure))
    require_narrow(layout, count, sites)
    draws, section = _sweep(sites, layout, gaps, count, quick)
    imputations = [
        Imputation(plan=layout.plan, cover=gaps.cover, chain=index, draws=tuple(map(tuple, chain.tolist())))
        for index, chain in enumerate(draws)
    ]
    notes, warnings = notices_of(section, layout)
    sections: list[Section] = [gaps.section, section]
    return Chains(
        imputations, sections, [*gaps.notes, *notes], [*gaps.warnings, *warnings], gaps.level_shares, gaps.is_protected
    )


def _sweep(sites: Federation, layout: Layout, gaps: Gaps, count: int, quick: bool) -> tuple[np.ndarray, ChainsSection]:
    """Return the draws by chain, sweep and parameter, and their report. Sweep 0 draws the starting values.

    Each chain has its own generator, and the first decides how long they run. So more chains take no more trips.
    """
    generators = [np.random.default_rng([sites.header.split.seed, index]) for index in range(count)]
    points = np.tile(starting_parameters(layout, gaps.level_shares), (count, 1))
    draws = points[:, None]
    moments: list[np.ndarray] = []
    # A class's share among the drawn cells would give their number, and so that of a few gaps.
    with_few = {column.column for column in gaps.section.columns if not column.patients}
    has_few_gaps = np.array([equation.source.name in with_few for equation in layout.equations])
    n_needed = 1
    while len(moments) < n_needed:
        sums = sites.evidence(SumSweep(plan=layout.plan, cover=gaps.cover, draws=draws, points=points))
        moments.append(_moments_to_show(sums, has_few_gaps, sites))
        drawn = [next_parameters(layout, sums, index, points[index], generators[index]) for index in range(count)]
        latest, points = map(np.array, zip(*drawn, strict=True))
        draws = np.concatenate([draws, latest[:, None]], axis=1)
        if not quick:
            n_needed = mixing.sweeps_needed(layout, gaps.largest_share, latest[0])
    return draws, section_of(layout, np.array(moments), draws)


def _moments_to_show(sums: SweepSums, has_few_gaps: np.ndarray, sites: Federation) -> np.ndarray:
    """Return the number, sum and squares of the imputed values, with zeros where they are a few patients'."""
    min_cell = 1 if sites.totals is None else sites.totals.min_cell
    is_withheld = has_few_gaps | is_few(np.rint(sums.imputed_patients), min_cell)
    return np.where(is_withheld[:, :, None], 0, sums.imputed)
