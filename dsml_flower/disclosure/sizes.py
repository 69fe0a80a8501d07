"""How many patients a study must have: in all, in each held-back part, and for the width of its model."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.disclosure.small_sites import Bounds
from dsml_flower.support.errors import RunError
from dsml_flower.support.text import counted
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.table import Table


class Sizes(NamedTuple):
    """The sizes of a job's training rows, and of the smallest part that validation holds back."""

    rows: int
    patients: int
    held_back: int | None  # in rows; None if nothing is held back
    held_back_patients: int | None  # None also if each row is a patient

    @classmethod
    def of(cls, table: Table, split: Split, kept: np.ndarray | None = None) -> "Sizes":
        """Return the sizes in one site's table. `kept` has the positions of the training rows, if they are not all."""
        n_rows = table.n_rows if kept is None else len(kept)
        n_patients = table.patients() if kept is None else table.patients(kept)
        held_patients = None if table.patient_numbers is None else split.smallest_part(table, patients=True)
        return cls(n_rows, n_patients, split.smallest_part(table), held_patients)


class Census(NamedTuple):
    """The rows and the patients in each part of the split, at one site or over all of them."""

    rows: tuple[int, ...]
    patients: tuple[int, ...]

    @classmethod
    def of(cls, table: Table, parts: np.ndarray, split: Split) -> "Census":
        rows = np.bincount(parts, minlength=split.part_count).tolist()
        if table.patient_numbers is None:
            return cls(tuple(rows), tuple(rows))
        return cls(tuple(rows), tuple(table.patients(parts == part) for part in range(split.part_count)))

    def fits(self, roster: Collection[Bounds], split: Split) -> bool:
        """Return whether this can be the total of the sites in `roster`, which has each one's range of patients."""
        if not len(self.rows) == len(self.patients) == split.part_count or min(*self.rows, *self.patients) < 0:
            return False
        fewest = sum(site.fewest for site in roster)
        most = sum(site.most for site in roster)
        return fewest <= sum(self.patients) <= min(most, sum(self.rows))

    def sizes(self, split: Split, held_back: Collection[int | None] = ()) -> Sizes:
        """Return the sizes of a job that trains on all parts but those `held_back`."""
        training = [part for part in range(len(self.rows)) if part not in held_back]
        rows = sum(self.rows[part] for part in training)
        patients = sum(self.patients[part] for part in training)
        if not split.folds:
            return Sizes(rows, patients, None, None)
        return Sizes(rows, patients, min(self.rows), None if self.patients == self.rows else min(self.patients))


class EnoughPatients(Limit[Sizes]):
    setting = "min-rows"
    promise = "Every result rests on at least this many patients."

    def judge(self, evidence: Sizes, policy: Policy) -> Refusal | None:
        """Refuse too few patients to train on, or too few rows or patients in a held-back part.

        A limit of 1 is no limit, and so allows an empty part too.
        """
        if evidence.patients < policy.min_rows:
            return self.refusal(
                policy,
                "it has fewer usable patients than that. Go on without it (⟦min_sites⟧), or ask the operator.",
            )
        if evidence.held_back is not None and max(evidence.held_back, 1) < policy.min_rows:
            return self.refusal(
                policy,
                "a held-back part has fewer rows than that, and the difference of two sums would reveal it. Use "
                "fewer folds, or a larger ⟦holdout⟧ in their place.",
            )
        if evidence.held_back_patients is not None and max(evidence.held_back_patients, 1) < policy.min_group_rows:
            return Refusal(
                policy.stated("min-group-rows"),
                "a held-back part has fewer patients than that. Use fewer folds, or a larger ⟦holdout⟧ in their place.",
            )
        return None

    def require_of_total(self, sizes: Sizes, policy: Policy) -> None:
        """Raise at the coordinator. The words are the same for no patient as for a few, and name no site."""
        refusal = self.judge(sizes, policy)
        if refusal is None:
            return
        why = refusal.why
        if sizes.patients < policy.min_rows:
            why = (
                "all sites together have fewer usable patients than that, or none. Choose more rows (⟦where⟧), leave "
                "out a column that has many gaps, or add sites."
            )
        raise RunError(f"The sites' policy refuses this ({refusal.rule}): {why}") from refusal


class Hessian(NamedTuple):
    columns: int  # those that are not all zero
    sizes: Sizes


class NarrowHessian(Limit[Hessian]):
    setting = "max-hessian-columns-per-row"
    promise = "A model has far fewer terms than patients, so that its sums cannot be solved for them."

    def judge(self, evidence: Hessian, policy: Policy) -> Refusal | None:
        sizes = evidence.sizes
        columns = evidence.columns
        most_per_row = policy.max_hessian_columns_per_row
        unit = "row" if sizes.patients == sizes.rows else "patient"  # a patient's rows may all be alike
        held_back = sizes.held_back if sizes.held_back_patients is None else sizes.held_back_patients
        if held_back and held_back < sizes.patients and columns > most_per_row * held_back:
            where = f"{counted(held_back, unit)} in a held-back part"
            return self._too_wide(policy, columns, where, ", fewer folds or a larger ⟦holdout⟧")
        if columns > most_per_row * sizes.patients:
            return self._too_wide(policy, columns, counted(sizes.patients, unit))
        return None

    def _too_wide(self, policy: Policy, columns: int, where: str, further_remedy: str = "") -> Refusal:
        return self.refusal(
            policy,
            f"a Hessian of {counted(columns, 'column')} is too wide for {where}. Use fewer columns (⟦drop⟧) or classes "
            f"(⟦positive⟧){further_remedy}, or plain one-shot-sgd, or ask the operator.",
        )


ENOUGH_PATIENTS = EnoughPatients()
NARROW_HESSIAN = NarrowHessian()
