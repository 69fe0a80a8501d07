"""Under ⟦cohort⟧, finding an earlier study's rows in a site's memory, whichever export the file now is.

⟦cohort⟧ is the setting that asks for just the rows of an earlier result. The *memory* is the site's lasting record of
its studies, which knows a row by a digest (`Identities`). A *rehearsal* simulates the sites on one machine, each with a
folder of its own.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.site.cohorts.memory import FILE_NAME, Held, Memory, memory_in
from dsml_flower.support.errors import InputError
from dsml_flower.tables.names import site_among
from dsml_flower.tables.patients.settings import Identities, PatientColumn, PatientSettings, SiteColumn


def settings_at_site(column: PatientColumn, out: Path | None, policy: Policy, table: str) -> PatientSettings:
    """Return how a site's table is read for its patients, with the site's memory if it keeps one."""
    settings = PatientSettings(column=column, protected=True, table=table)
    memory = memory_in(out, policy)
    if memory is None:
        return settings
    return replace(settings, memory=memory.folder, recall=partial(recall, memory.folder))


def recall(folder: Path, cohort_id: str, identities: Identities, site_column: SiteColumn | None) -> np.ndarray:
    """Return whether each row is in the cohort. The file is one site's, whatever its columns say."""
    held = _held(folder, cohort_id, identities)
    _require_all_found(held.rows, held.size)
    return held.rows


def recall_at_sites(
    folders: Mapping[str, Path], cohort_id: str, identities: Identities, site_column: SiteColumn | None
) -> np.ndarray:
    """Return whether each row is in the cohort, for one file that a rehearsal splits into sites.

    Each site is asked about its own rows, since two sites may know different patients by the same number.
    """
    if not folders:
        raise _not_remembered()
    in_cohort = np.zeros(len(identities.rows), bool)
    size = 0
    # The site column has its distinct texts, and for each row the index of its text. Several may mean one site.
    spellings, site_codes = site_column or ((), np.empty(0, int))
    sites_meant = [site_among(spelling, folders) for spelling in spellings]
    for site, folder in folders.items():
        row_indices = np.arange(len(in_cohort))
        if site_column is not None:
            codes_of_site = [code for code, meant in enumerate(sites_meant) if meant == site]
            row_indices = np.flatnonzero(np.isin(site_codes, codes_of_site))
        held = _held(folder, cohort_id, identities.take(row_indices))
        in_cohort[row_indices[held.rows]] = True
        size += held.size
    _require_all_found(in_cohort, size)
    return in_cohort


def sites_remembering(audit: Path, cohort_id: str) -> tuple[str, ...]:
    """Return the names of a rehearsal's sites that remember this cohort."""
    sites = []
    for path in sorted(audit.glob(f"*/{FILE_NAME}")):
        with Memory(path.parent, read_only=True).opened() as ledger:
            if ledger.study(cohort_id) is not None:
                sites.append(unquote(path.parent.name))
    return tuple(sites)


def _held(folder: Path, cohort_id: str, identities: Identities) -> Held:
    """Return which of these rows the cohort had. Raise if the memory in this folder does not know it."""
    held = Memory(folder, read_only=True).holds(cohort_id, identities)
    if held is None:
        raise _not_remembered()
    return held


def _not_remembered() -> InputError:
    return InputError(
        "it has no memory of the result in ⟦cohort⟧. Name a result of these very sites (in a rehearsal, one with "
        "the same ⟦audit⟧), or run the study without ⟦cohort⟧."
    )


def _require_all_found(in_cohort: np.ndarray, size: int) -> None:
    """Raise if rows of the cohort have gone. How many is not said, since it may be one."""
    if np.count_nonzero(in_cohort) < size:
        raise InputError(
            "not all rows of ⟦cohort⟧ are in its file any more, or some cannot be known again. Use the export that "
            "had them, or run the study without ⟦cohort⟧, which may need the operators' own approval."
        )
