"""Among which other sites a site's sums must hide."""

from collections.abc import Mapping

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.tables.splitting import Split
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


class NoSiteByDifference(Limit[Split]):
    setting = "min-sites-in-total"
    promise = "No two totals of a study differ by one site."

    def judge(self, evidence: Split, policy: Policy) -> Refusal | None:
        if not evidence.by_site or policy.min_sites_in_total == 1:
            return None
        return self.refusal(
            policy,
            "the totals of ⟦cv=sites⟧ give each site's sums by difference. Use ⟦cv=5⟧, or evaluate the model at "
            f"{policy.min_sites_in_total} or more other sites at once.",
        )


ENOUGH_SITES = EnoughSites()
KNOWN_KEYS = KnownKeys()
NO_SITE_BY_DIFFERENCE = NoSiteByDifference()
