"""Whether a difference between the sites passes for an effect, in a mixed model that has no term for them.

The model without its random terms is fitted both pooled and adjusted for site, in the mixed model's trips. The two are
compared as in any regression, but with the mixed model's standard errors. A clustered sandwich is not asked for: it
weighs a group by the square of its size, and so would undo the bands that hide a rare size.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from dsml_flower.methods.regression.estimates import Estimated, estimated
from dsml_flower.methods.regression.fitting import Solution, Summed
from dsml_flower.methods.regression.messages import FitSettings
from dsml_flower.methods.regression.within_sites import fit_both
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import RunError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, printable
from dsml_flower.tables.schema import Schema

PLAIN_JOB = "without random terms"
# Averaged over groups of variance v, a log odds ratio shrinks by the root of 1 + v times this.
_SHRINKING = (16 * math.sqrt(3) / (15 * math.pi)) ** 2


class PlainFits(NamedTuple):
    """The lines of the model without random terms."""

    pooled: Estimated
    within_sites: Estimated


def plain_jobs(
    sites: Federation, rows_of: Callable[[Federation], Summed], settings: FitSettings
) -> dict[str, tuple[Schema, Callable[[Federation], Any]]]:
    """Return the job, if this is the final fit of a mixed model whose terms could take up how the sites differ."""
    has_only_groups = bool(sites.design.random) and not sites.schema.options.formulas().has_random_sites
    has_slopes = sites.design.intercept and sites.design.width > 0
    if not (has_only_groups and has_slopes and sites.delivered and len(sites.names) > 1):
        return {}
    schema = replace(sites.schema, design=replace(sites.design, random=()))
    return {PLAIN_JOB: (schema, partial(_plain_fits, rows_of=rows_of, settings=settings))}


def _plain_fits(sites: Federation, rows_of: Callable[[Federation], Summed], settings: FitSettings) -> PlainFits | None:
    """Return None if either fit fails or the rules forbid it. Nobody has asked for them, so the study goes on."""
    try:
        pooled, adjusted = fit_both(sites, rows_of, settings)
    except RunError as error:
        if type(error) is not RunError:  # A subclass means that a site has failed, and not just this model.
            raise
        return None
    return None if adjusted.lines is None else PlainFits(estimated(pooled), adjusted.lines)


def on_sites(mixed: Solution, fits: PlainFits | None, n_sites: int) -> tuple[list[Notice], list[Notice]]:
    """Return the notes and the warnings."""
    column = printable(mixed.terms.schema.design.random[0].column or "")
    remedy = f"To allow for them, add (1 | site), as (1 | site/{column}) does."
    if fits is None:
        return [Notice.general(f"The model has no effect for the sites, and may reflect how they differ. {remedy}")], []
    changes = _changes(mixed, fits, n_sites)
    changed = [name for name, is_changed in changes.items() if is_changed]
    if changed:
        warning = (
            f"The model has no effect for the sites, and the estimate of {listed(changed, 10)} may only reflect how "
            f"they differ: without the random terms, adjusting for site changes the conclusion. {remedy}"
        )
        return [], [Notice.general(warning)]
    unknown = [line.name for line in estimated(mixed).lines if line.term and line.name not in changes]
    but = f", but {listed(unknown, 10)} could not be compared within sites" if unknown else ""
    note = (
        "The model has no effect for the sites. Without the random terms, adjusting for site changes no "
        f"conclusion{but}. {remedy}"
    )
    return [Notice.general(note)], []


def _changes(mixed: Solution, fits: PlainFits, n_sites: int) -> dict[str, bool]:
    """Return, for each line that all three fits estimate, whether adjusting for site changes its conclusion."""
    from dsml_flower.methods.regression import conclusions, inference  # SciPy is slow to import.

    assert mixed.random is not None
    family = mixed.terms.schema.family
    variance = float(mixed.random.components[0].covariance[0, 0])
    shrinkage = math.sqrt(1 + _SHRINKING * variance) if family.predicts_classes else 1.0
    of_mixed, of_pooled, of_within = (_by_name(lines) for lines in (estimated(mixed), *fits))
    names = [name for name in of_mixed if name in of_pooled and name in of_within]
    changes = {}
    for name in names:
        design_factor = of_mixed[name][1] / shrinkage / of_pooled[name][1]
        pooled, within = (
            inference.figures(estimate, design_factor * error, family.has_ratios)
            for estimate, error in (of_pooled[name], of_within[name])
        )
        sites_per_group = n_sites / mixed.random.components[0].n_groups
        changes[name] = conclusions.differs(pooled, within, len(names), sites_per_group, family.small_sites_inflate)
    return changes


def _by_name(fit: Estimated) -> dict[str, tuple[float, float]]:
    """Return the estimate and standard error of each slope that has them."""
    lines = zip(fit.lines, fit.values, fit.errors, strict=True)
    return {line.name: (value, error) for line, value, error in lines if line.term and error > 0}
