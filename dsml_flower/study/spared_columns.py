"""Leaving out the numbers whose mean and scale would show a few patients, where a method need not be refused for them.

That holds for a method that `fits_cells`, if no formula names its columns.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from dsml_flower.disclosure.leverage import LOW_LEVERAGE, judged_columns
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rare_values import NO_RARE_VALUES, Support
from dsml_flower.protocol.leverage_messages import JudgeColumns
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed
from dsml_flower.tables.design import Design


@dataclass
class SparedColumns:
    """The columns that a study goes without."""

    rare: list[str] = field(default_factory=list)
    dominated: list[str] = field(default_factory=list)

    def find_rare(self, support: Support, design: Design, sites: Federation, policy: Policy) -> None:
        """Note the numbers in which only a few patients stand off the commonest value."""
        names = [line.name for line in NO_RARE_VALUES.rare(support, policy) if line.kind == "number"]
        self.rare = _that_can_go(names, design, sites)

    def find_dominated(self, design: Design, sites: Federation, policy: Policy) -> None:
        """Note the numbers of which one patient makes nearly all the variation. This takes a trip."""
        schema = replace(sites.schema, design=self.without(design))
        judged = judged_columns(schema)
        if not LOW_LEVERAGE.applies(policy) or all(schema.has_role(feature.name) for feature in judged):
            return
        objections = sites.under(schema).total(JudgeColumns()).sites
        names = [feature.name for feature, n_sites in zip(judged, objections, strict=True) if n_sites]
        self.dominated = _that_can_go(names, schema.design, sites)

    def without(self, design: Design) -> Design:
        spared = {*self.rare, *self.dominated}
        return replace(design, features=tuple(feature for feature in design.features if feature.name not in spared))

    def notes(self) -> list[Notice]:
        notes = []
        if self.rare:
            notes.append(
                f"The model goes without {listed(self.rare)}, where too few patients (min-group-rows) have a value, "
                "or stand off the commonest."
            )
        if self.dominated:
            notes.append(
                f"The model goes without {listed(self.dominated)}, where one patient makes nearly all the variation "
                "(max-leverage). If that value is a code for a missing one, declare it (⟦missing⟧). A ⟦formula⟧ can "
                "take the logarithm of a skewed column."
            )
        return [Notice.general(note) for note in notes]


def _that_can_go(names: Collection[str], design: Design, sites: Federation) -> list[str]:
    """Return the predictors among these, unless no other would be left. The rules then refuse the study."""
    predictors = [feature.name for feature in design.features if not sites.schema.has_role(feature.name)]
    spared = [name for name in predictors if name in names]
    return spared if len(spared) < len(predictors) else []
