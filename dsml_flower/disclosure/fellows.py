"""Among which other sites a site's sums must hide."""

from collections.abc import Mapping, Sequence

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, NARROW_HESSIAN, Hessian, Sizes
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.support import patients_behind_terms, term_lines
from dsml_flower.tables.table import Table
from dsml_flower.wording.errors import RunError
from dsml_flower.wording.text import sites_named


class EnoughSites(Limit[int]):
    """The evidence is the number of different keys that a sum is masked among. For a sum in the clear it is 1."""

    setting = "min-sites-in-total"
    promise = "The coordinator gets a sum only as a total over several sites."

    def judge(self, evidence: int, policy: Policy) -> Refusal | None:
        if evidence >= policy.min_sites_in_total:
            return None
        return self.refusal(
            policy,
            "it sends a sum only masked among so many sites. Add sites, use a method that asks for sums only "
            "through sites.total, or ask the operator.",
        )


class KnownKeys(Limit[Mapping[str, str]]):
    """The evidence is the fingerprint of each other site's key, by its name."""

    setting = "mask-with"
    promise = "A site masks only with sites whose keys its operator has listed, if any are listed."

    def judge(self, evidence: Mapping[str, str], policy: Policy) -> Refusal | None:
        if not policy.mask_with:
            return None
        unknown = [site for site, fingerprint in evidence.items() if fingerprint not in policy.mask_with]
        if not unknown:
            return None
        return self.refusal(policy, f"it does not know the key of {sites_named(unknown)}. Ask the operator.")


class NoSiteByDifference(Limit[bool]):
    """The evidence is whether the own rows of a site that is left out of a total meet every rule."""

    setting = "min-sites-in-total"
    promise = (
        "Two totals of a study differ by one site only if its own rows meet every rule, and the request says so. The "
        "other sites then meet every rule together."
    )

    def judge(self, evidence: bool, policy: Policy) -> Refusal | None:
        if evidence:
            return None
        return self.refusal(
            policy,
            "the totals of ⟦cv=sites⟧ would give its own sums by difference, and its rows are too few for that. Use "
            "⟦cv=5⟧.",
        )

    def hides_the_rest(self, sizes: Sizes, behind: np.ndarray, model: Schema | None, policy: Policy) -> bool:
        """Of the sites that are never left out, together. `model` is given if its Hessian is asked for."""
        if not ENOUGH_PATIENTS.allows(sizes, policy) or is_few(behind, policy.min_group_rows).any():
            return False
        if model is None:
            return True
        columns = (model.design.width + 1) * max(model.outcome.count - 1, 1)
        return NARROW_HESSIAN.allows(Hessian(columns, sizes), policy)

    def no_site_can_be_left_out(self, policy: Policy) -> RunError:
        return RunError(
            f"The sites' policy refuses this ({policy.stated(self.setting)}): ⟦cv=sites⟧ gives each left-out site's "
            "own sums by difference, and no site can be left out such that both it and the others have enough "
            "patients for every level and term. Use folds, such as ⟦cv=3⟧, or a smaller model."
        )


ENOUGH_SITES = EnoughSites()
KNOWN_KEYS = KnownKeys()
NO_SITE_BY_DIFFERENCE = NoSiteByDifference()


def lines_in(schema: Schema, has_hessians: bool) -> int:
    """How many counts `patients_behind_lines` gives for each part."""
    if not has_hessians:
        return schema.outcome.count
    features = sum(3 if feature.levels is None else feature.width for feature in schema.design.predictors)
    return schema.outcome.count + features + len(term_lines(schema.design))


def patients_behind_lines(table: Table, schema: Schema, parts: Sequence[np.ndarray], has_hessians: bool) -> np.ndarray:
    """For each part: the patients of each class and, for a Hessian, those behind each of its lines."""
    design, outcome = schema.design, schema.outcome
    classes = outcome.classes_of(schema.encode_outcome(table))
    members = [classes == place for place in range(outcome.count)]
    if outcome.kind == "survival":
        members[0] = np.zeros(table.rows, bool)  # a censored time is in no sum by itself
    for feature, column in design.paired_with(table, design.predictors) if has_hessians else ():
        if feature.levels is None:
            members += _apart_in(column.values if column.levels is None else np.full(table.rows, np.nan))
        else:
            slots = design.slots_of(feature, column)
            members += [slots == slot for slot in range(feature.width)]
    counts = [np.array([[table.patients(chosen & part) for chosen in members] for part in parts])]
    if has_hessians:
        counts.append(patients_behind_terms(design, table, parts))
    return np.hstack(counts)


def _apart_in(values: np.ndarray) -> list[np.ndarray]:
    """The rows off the commonest value. All of a tiny site's may have the rare one, so 0s and 1s count too."""
    present = ~np.isnan(values)
    distinct, rows = np.unique(values[present], return_counts=True)
    commonest = distinct[rows.argmax()] if len(distinct) else 0
    is_flag = np.isin(distinct, (0, 1)).all()
    return [present & (values != commonest), present & (values != 0), present & ((values == 0) | ~is_flag)]
