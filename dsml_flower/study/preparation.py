"""What an analysis wants prepared before it runs."""

from dataclasses import dataclass

from dsml_flower.tables.outcome import Outcome


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """The defaults are those of a study that fits a model."""

    known_outcome: Outcome | None = None  # It is then not agreed from the sites' tables.
    builds_terms: bool = True  # The agreed columns are given the formula's terms, and the folds their own schemas.
    fits_a_model: bool = True  # The rules on leverage, on rare terms and on thin folds then apply.
    keeps_declared_levels: bool = False  # A level that ⟦levels⟧ lists stays, even if no patient has it.
    scores_whole_sites: bool = False  # The sites tell their numbers of rows only with their own figures.

    @property
    def is_for_a_saved_model(self) -> bool:
        """Whether a saved model is scored. It says for itself which classes and levels it knows."""
        return self.known_outcome is not None


FOR_A_FIT = Preparation()
FOR_A_DESCRIPTION = Preparation(fits_a_model=False, keeps_declared_levels=True)


def for_a_saved_model(outcome: Outcome) -> Preparation:
    """Return the preparation for scoring a model that brings its own outcome and terms."""
    return Preparation(known_outcome=outcome, builds_terms=False, fits_a_model=False, scores_whole_sites=True)
