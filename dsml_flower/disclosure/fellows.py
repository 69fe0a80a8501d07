"""Among which other sites a site's sums must hide.

Validation by site leaves sites out of the total in turn, so two totals differ by one site's sums. *The rest* are the
sites that are never left out, whose joint sums then follow too. A *line* is a group of rows that a model's sums single
out, such as a level, and a `Support` counts the patients behind each.
"""

from collections.abc import Mapping

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rare_values import Support
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, NARROW_HESSIAN, Hessian, Sizes
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.support.errors import RunError
from dsml_flower.support.text import sites_named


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

    def has_rare_lines(self, support: Support, has_hessians: bool, policy: Policy) -> bool:
        """Whether only a few patients stand behind some line. Without a Hessian, only a class can be too rare."""
        if not has_hessians:
            support = support.only(lambda line: line.kind == "class")
        return bool(is_few(support.patients, policy.min_group_rows).any())

    def patients_if_tiny(self, patients: int, policy: Policy) -> int:
        """Return the site's part of `at_tiny_sites`: its patients if they are only a few, and otherwise 0."""
        return patients if patients < policy.min_group_rows else 0

    def hides_the_rest(
        self, sizes: Sizes, support: Support, at_tiny_sites: int, has_hessians: bool, policy: Policy
    ) -> bool:
        """Whether the sites that are never left out meet every rule together.

        `at_tiny_sites` is the number of their patients who are at sites of only a few.
        """
        if not ENOUGH_PATIENTS.allows(sizes, policy) or self.has_rare_lines(support, has_hessians, policy):
            return False
        if not has_hessians:
            return True
        # A number that differs within no site may yet set all of a tiny site's patients apart.
        constant = support.only(lambda line: line.kind == "number").patients[0] == 0
        if constant.any() and 0 < at_tiny_sites < policy.min_group_rows:
            return False
        n_linear_predictors = max(support.schema.outcome.count - 1, 1)
        n_coefficients = (support.schema.design.width + 1) * n_linear_predictors
        return NARROW_HESSIAN.allows(Hessian(n_coefficients, sizes), policy)

    def no_site_can_be_left_out(self, policy: Policy) -> RunError:
        return RunError(
            f"The sites' policy refuses this ({policy.stated(self.setting)}): ⟦cv=sites⟧ gives each left-out site's "
            "own sums by difference, and no site can be left out such that both it and the others have enough "
            "patients for every level and term. Use folds, such as ⟦cv=3⟧, or a smaller model."
        )


ENOUGH_SITES = EnoughSites()
KNOWN_KEYS = KnownKeys()
NO_SITE_BY_DIFFERENCE = NoSiteByDifference()
