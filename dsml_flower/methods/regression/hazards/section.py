"""What a report says of the baseline hazard."""

from collections.abc import Iterator
from typing import Any, Self

from dsml_flower.methods.regression.hazards.timeline import Timeline
from dsml_flower.models.baseline_hazard import BaselineHazard
from dsml_flower.models.risks import in_full
from dsml_flower.report.blocks import Block, Paragraph
from dsml_flower.report.contents import Report
from dsml_flower.report.section import Place, Section
from dsml_flower.support.text import counted
from dsml_flower.tables.schema import Schema


class BaselineSection(Section, name="regression.BaselineHazard"):
    place = Place.METHOD

    is_shared: bool  # The coefficients were fitted under it too.
    n_steps: int
    min_events: int  # In a step.
    follow_up_ends: float | None  # None if the model has no baseline, and so gives no risks.
    goes_on_in_some_strata: bool
    is_used: bool  # Some result of the study rests on it.

    @classmethod
    def of(cls, timeline: Timeline, hazard: BaselineHazard | None, schema: Schema) -> Self:
        is_shared = schema.options.baseline is not None
        return cls(
            is_shared=is_shared,
            n_steps=len(timeline.steps.ends),
            min_events=1 if timeline.has_own_rules else timeline.min_cell,
            follow_up_ends=None if hazard is None else hazard.horizon,
            goes_on_in_some_strata=hazard is not None and bool(hazard.horizons.max() > hazard.horizon),
            is_used=is_shared or bool(schema.options.times),
        )

    def json(self) -> dict[str, Any]:
        return {"baseline_hazard": {"shared": self.is_shared, "steps": self.n_steps, "until": self.follow_up_ends}}

    def shared_with(self, site: str) -> Self:
        return self

    def blocks(self, report: Report) -> Iterator[Block]:
        whose = "All sites share one baseline hazard"
        if not self.is_shared:
            whose = "The model's baseline hazard is for the sites' mix, at the estimates within sites"
        reach = ""
        if self.follow_up_ends is not None:
            later = ", and in some strata beyond" if self.goes_on_in_some_strata else ""
            reach = f" It gives risks up to time {in_full(self.follow_up_ends)}{later}."
        yield Paragraph(f"{whose}, in {counted(self.n_steps, 'step')}.{reach}")

    def summary(self, report: Report, verbose: bool, room: int) -> Iterator[Block]:
        if verbose or self.is_used:
            yield from self.blocks(report)

    def methods_sentences(self, report: Report) -> list[str]:
        grid = f"a grid of {counted(self.n_steps, 'interval')} between round times"
        if self.min_events > 1:
            grid += f", each with at least {self.min_events} events"
        if self.is_shared:
            return [f"The shared baseline hazard was estimated on {grid}."]
        if not self.is_used:
            return []
        whose = (
            "all sites' patients in the first imputation" if report.settings.get("impute") else "all sites' patients"
        )
        return [
            f"For absolute risks we estimated one baseline hazard from {whose} at the fitted coefficients, "
            f"by Breslow's method with Efron's rule for ties, on {grid}, and calibrated it to the mean risk under the "
            "sites' own baseline hazards."
        ]

    def approximations(self, report: Report) -> list[str]:
        if self.is_shared:
            return ["the fit with a shared baseline hazard"]
        return ["the baseline hazard"] if self.is_used else []
