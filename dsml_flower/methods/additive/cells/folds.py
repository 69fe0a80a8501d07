"""A fold's cells, which are unions of the cells of all rows. `by_part` has the patients by cell and part."""

from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.model_cells import ENOUGH_IN_CELLS
from dsml_flower.methods.additive.grid import Cuts
from dsml_flower.protocol.messages import Header
from dsml_flower.tables.feature import Feature


def held_back_folds(header: Header) -> list[tuple[int, ...]]:
    """Return the parts of each fold that the job holds back."""
    held_back = set(header.parts_held_back())
    return [fold for fold in header.split.joined(header.joins) if held_back.intersection(fold)]


def groups_in_a_fold(cuts: Cuts, by_part: np.ndarray, header: Header, is_bound: bool, min_cell: int) -> np.ndarray:
    """Return groups of cells with enough training patients or, if a policy `is_bound`, with enough in every fold.

    The latter are the same whichever fold is held back.
    """
    in_all = by_part.sum(axis=1)
    if is_bound:
        by_fold = np.column_stack([by_part[:, fold].sum(axis=1) for fold in header.split.joined(header.joins)])
        needed = ENOUGH_IN_CELLS.behind_differences(by_fold[:, by_fold.any(axis=0)], in_all)
    else:
        needed = np.delete(by_part, header.parts_held_back(), axis=1).sum(axis=1, keepdims=True)
    counts = np.column_stack([needed, in_all])
    if not cuts.is_category:
        return ENOUGH_IN_CELLS.of_a_number(counts, cuts.n_value_cells, min_cell)
    gaps_are_apart = cuts.gap_cell == cuts.n_cells - 1 and cuts.gap_cell not in cuts.cell_of_slot[:-1]
    return ENOUGH_IN_CELLS.of_a_category(counts, min_cell, cuts.gap_cell if gaps_are_apart else None)


def in_slots_of(cuts: Cuts, whole: Feature, fold: Feature, by_part: np.ndarray) -> tuple[Cuts, np.ndarray]:
    """Return the cuts by the slots of a fold's feature, and the groups of cells that this makes.

    A fold's feature may count several levels as one, whose cells must then be merged. A level for which it has no slot
    counts as a gap, as in any cuts.
    """
    groups = np.arange(cuts.n_cells)
    if not cuts.is_category:
        return cuts, groups
    slot_of_level = {level: slot for slot, level in enumerate(fold.levels or ())}
    fold_slots = [slot_of_level.get(level, fold.unknown_slot) for level in whole.levels or ()]
    if whole.other_level:
        fold_slots.append(fold.unknown_slot)
    if whole.missing_level:
        fold_slots.append(fold.gap_slot)

    commonest = int(by_part.sum(axis=1).argmax())
    cell_of_slot = {} if fold.gap_slot >= 0 else {-1: commonest}
    for slot, cell in zip(fold_slots, cuts.cell_of_slot.tolist(), strict=True):
        other = cell_of_slot.setdefault(slot if slot >= 0 else fold.gap_slot, cell)
        low, high = sorted((groups[cell], groups[other]))
        groups[groups == high] = low
    groups = np.unique(groups, return_inverse=True)[1]
    cells = groups[[cell_of_slot.get(slot, commonest) for slot in range(fold.width)]]
    gap_cell = groups[cell_of_slot.get(fold.gap_slot, commonest)]
    return replace(cuts, cell_of_slot=cells, gap_cell=int(gap_cell)), groups
