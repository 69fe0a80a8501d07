"""What a site lets leave. The gate applies it to every message, and no request can loosen it."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, NamedTuple

import numpy as np

from dsml_flower.federation.masking import key_fingerprint
from dsml_flower.federation.messages import Header, Peer
from dsml_flower.tables.names import column_key
from dsml_flower.tables.splitting import Split
from dsml_flower.tables.table import Table
from dsml_flower.wording.errors import InputError, RunError
from dsml_flower.wording.text import counted, listed, sites_named


class Refusal(RunError):
    def __init__(self, rule: str, why: str) -> None:
        super().__init__(f"its policy refuses this ({rule}): {why}")
        self.rule = rule


class Sizes(NamedTuple):
    """Of a job's training rows, and of the smallest part that validation holds back."""

    rows: int
    patients: int
    held_back: int | None
    held_back_patients: int | None

    @classmethod
    def of(cls, table: Table, split: Split, kept: np.ndarray | None = None) -> "Sizes":
        rows, patients = (table.rows, table.patients()) if kept is None else (len(kept), table.patients(kept))
        held_patients = None if table.groups is None else split.smallest_part(table, patients=True)
        return cls(rows, patients, split.smallest_part(table), held_patients)

    @classmethod
    def in_total(cls, header: Header) -> "Sizes":
        """The roster's word can be taken, since a site that was given another roster spoils the total."""
        rows = np.sum([peer.rows for peer in header.peers], axis=0)
        patients = np.sum([peer.patients or peer.rows for peer in header.peers], axis=0)
        kept, split = header.trains_on(np.arange(len(rows))), bool(header.split.folds)
        held_patients = int(patients.min()) if split and header.options.group else None
        return cls(int(rows[kept].sum()), int(patients[kept].sum()), int(rows.min()) if split else None, held_patients)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The `[policy]` table of a site.toml, where the names have hyphens.

    allow_rows: whether training rows, such as support vectors, may leave.
    allowed_columns: the columns that a study may use, its label among them.
    min_rows: the least rows in all (patients, under `group`), and in each part that validation holds back.
    min_group_rows: the least rows behind a cluster mean, a column's mean, a category's name, a class count or
        a line of a Hessian.
    max_hessian_columns_per_row: a Hessian that is wide for its rows can be solved for them.
    min_sites_in_total: above 1, a sum leaves only masked among so many sites. From 3, those rules are for the total.
    mask_with: the fingerprints of the keys that it will mask with. Without any, it takes the coordinator's word.
    """

    allow_rows: bool = False
    allowed_columns: Literal["all"] | Sequence[str] = "all"
    min_rows: int = 10
    min_group_rows: int = 5
    max_hessian_columns_per_row: float = 0.33
    min_sites_in_total: int = 1
    mask_with: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.allow_rows, bool):
            raise InputError("allow-rows must be true or false.")
        if isinstance(self.allowed_columns, str) and self.allowed_columns != "all":
            raise InputError('allowed-columns must be "all" or a list of names.')
        if not all(isinstance(least, Integral) and least >= 1 for least in (self.min_rows, self.min_group_rows)):
            raise InputError("min-rows and min-group-rows must be whole numbers of 1 or more.")
        if not (isinstance(self.min_sites_in_total, Integral) and self.min_sites_in_total >= 1):
            raise InputError("min-sites-in-total must be a whole number of 1 or more.")
        if not all(re.fullmatch("[0-9a-f]{32}", str(one)) for one in self.mask_with):
            raise InputError("mask-with must be a list of fingerprints, each of 32 digits from 0 to f.")
        if not (isinstance(self.max_hessian_columns_per_row, Real) and self.max_hessian_columns_per_row >= 0):
            raise InputError("max-hessian-columns-per-row must be a number of 0 or more.")

    @property
    def on_totals(self) -> bool:
        """Among two sites, each could work out the other's part."""
        return self.min_sites_in_total >= 3

    def check_peers(self, own: str, peers: Sequence[Peer]) -> None:
        """Also for a sum that is not masked, which has no peers."""
        if max(len({peer.key for peer in peers}), 1) < self.min_sites_in_total:
            raise Refusal(
                f"min-sites-in-total = {self.min_sites_in_total}",
                "it sends a sum only masked among so many sites. Add sites, use a method that asks for sums only "
                "through sites.total, or ask the operator.",
            )
        if self.mask_with and (
            unknown := [p.name for p in peers if p.name != own and key_fingerprint(p.key) not in self.mask_with]
        ):
            raise Refusal("mask-with", f"it does not know the key of {sites_named(unknown)}. Ask the operator.")

    def check_split(self, split: Split) -> None:
        if split.by_site and self.min_sites_in_total > 1:
            raise Refusal(
                f"min-sites-in-total = {self.min_sites_in_total}",
                "the totals of ⟦cv=sites⟧ give each site's sums by difference. Use ⟦cv=5⟧, or evaluate the model at "
                f"{self.min_sites_in_total} or more other sites at once.",
            )

    def allows(self, sizes: Sizes) -> bool:
        with suppress(Refusal):
            self.admit([], sizes)
            return True
        return False

    def check_columns(self, columns: Sequence[str]) -> None:
        if self.allowed_columns == "all":
            return
        allowed = set(map(column_key, self.allowed_columns))
        if barred := [name for name in columns if column_key(name) not in allowed]:
            raise Refusal(
                "allowed-columns",
                f"the study uses {listed(barred)}. Leave them out with ⟦drop⟧, or ask the operator to allow them.",
            )

    def admit(self, columns: Sequence[str], sizes: Sizes) -> None:
        self.check_columns(columns)
        if sizes.patients < self.min_rows:
            raise Refusal(
                f"min-rows = {self.min_rows}",
                "it has fewer usable rows than that, counting a ⟦group⟧ as one. Go on without it (⟦min_sites⟧), or ask "
                "the operator.",
            )
        if sizes.held_back is not None and sizes.held_back < self.min_rows:
            raise Refusal(
                f"min-rows = {self.min_rows}",
                "a held-back part has fewer rows than that, and the difference of two sums would reveal it. Use "
                "fewer folds, or a larger ⟦holdout⟧ in their place.",
            )
        if sizes.held_back_patients is not None and sizes.held_back_patients < self.min_group_rows:
            raise Refusal(
                f"min-group-rows = {self.min_group_rows}",
                "a held-back part has fewer patients than that. Use fewer folds, or a larger ⟦holdout⟧ in their place.",
            )

    def check_rare_values(self, columns: Sequence[str], grouped: bool = False, in_fold: bool = False) -> None:
        if columns:
            raise Refusal(
                f"min-group-rows = {self.min_group_rows}",
                f"in {listed(columns)}, fewer {'patients' if grouped else 'rows'} than that have one of the levels or "
                f"stand off the commonest value{' once a fold is held back' * in_fold}, and a Hessian would reveal "
                "their rows. Merge the rare level or value with another (⟦recode=COL:OLD=NEW⟧), leave the column out "
                "(⟦drop⟧), use ⟦complete_cases=True⟧ if the few are gaps, or use plain one-shot-sgd.",
            )

    def check_disclosure(self, declared: bool = True) -> None:
        if not (self.allow_rows or declared):
            raise Refusal("allow-rows = false", "its reply holds training rows, though it declares none.")
        if not self.allow_rows:
            raise Refusal(
                "allow-rows = false",
                "it is asked for rows (support vectors are training rows). Use ⟦row_free=True⟧ (with dsvm or "
                "ensemble-svm) or "
                "⟦strategy=landmark-svm⟧, or ask for the operator's consent: allow-rows = true in site.toml, or "
                "Policy(allow_rows=True).",
            )

    def check_groups(self, sizes: np.ndarray) -> None:
        if np.any((sizes > 0) & (sizes < self.min_group_rows)):
            raise Refusal(
                f"min-group-rows = {self.min_group_rows}", "a mean or a count stands for fewer rows. Ask the operator."
            )

    def check_hessian(self, columns: int, sizes: Sizes, per_patient: bool = False) -> None:
        if per_patient:
            self.check_hessian(columns, sizes)
        rows, unit = (sizes.patients, "patient") if per_patient else (sizes.rows, "row")
        least = rows if per_patient else min(rows, sizes.held_back or rows)
        if columns > self.max_hessian_columns_per_row * least:
            where, also = ("", "") if least == rows else (" in a held-back part", ", fewer folds or a larger ⟦holdout⟧")
            raise Refusal(
                f"max-hessian-columns-per-row = {self.max_hessian_columns_per_row:g}",
                f"a Hessian of {counted(columns, 'column')} is too wide for {counted(least, unit)}{where}. Use "
                f"fewer columns (⟦drop⟧) or classes (⟦positive⟧){also}, or plain one-shot-sgd, or ask the operator.",
            )


UNRESTRICTED = Policy(allow_rows=True, min_rows=1, min_group_rows=1, max_hessian_columns_per_row=math.inf)
