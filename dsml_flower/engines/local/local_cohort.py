"""Taking the rows of an earlier study (⟦cohort⟧), where all tables are at hand.

To *recall* them is to look them up in a site's record of earlier studies. An *idle* site gave that study no rows.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from dsml_flower.disclosure.policy import Policy
from dsml_flower.site.cohorts.recall import recall, recall_at_sites, sites_remembering
from dsml_flower.site.site import simulated_folder
from dsml_flower.study.earlier_result import require_no_gaps, require_same_rows, require_same_sites
from dsml_flower.study.settings import Study
from dsml_flower.tables.patients.settings import Recall
from dsml_flower.tables.rows.earlier_rows import EarlierRows
from dsml_flower.tables.table import LEFT_OUT, Table


def recall_in_rehearsal(study: Study, site: str | None) -> Recall | None:
    """Return what recalls the cohort's patients for one site's file or, without a `site`, for a file of all sites."""
    if not study.audit or not isinstance(study.cohort, EarlierRows):
        return None
    if site is not None:
        return partial(recall, simulated_folder(study.audit, site))
    sites = study.cohort.sites or sites_remembering(Path(study.audit), study.cohort.id)
    return partial(recall_at_sites, {name: simulated_folder(study.audit, name) for name in sites})


def require_cohort(study: Study, given: Mapping[str, Table], sites: Mapping[str, Table], policy: Policy) -> None:
    """Refuse tables that are not those of the study's cohort. `sites` is `given`, unless one table was split."""
    if not isinstance(study.cohort, EarlierRows):
        return
    require_same_sites(study, sites)
    idle = [table for site, table in sites.items() if site in study.cohort.idle_sites]
    require_same_rows(study, _rows_read(given.values()) - _rows_read(idle), is_subgroup=False)
    gaps = dict.fromkeys(name for table in given.values() for name in table.cohort_gaps)
    require_no_gaps(list(gaps), study.column_options(), policy)


def _rows_read(tables: Iterable[Table]) -> int:
    """Count the rows that were read, whether they were kept or left out."""
    return sum(table.n_rows + sum(getattr(table.origin, step) for step in LEFT_OUT) for table in tables)
