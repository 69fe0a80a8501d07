"""How a site's memory knows a study: by its ID, by a digest of what it asks, and by a few words."""

import hashlib
from typing import TYPE_CHECKING

from dsml_flower.protocol.messages import Header
from dsml_flower.site.cohorts.memory import Ledger, StudyRecord
from dsml_flower.support.errors import RunError

if TYPE_CHECKING:
    from dsml_flower.site.site import Rows


def digest_of_study(rows: "Rows") -> str:
    """Return a digest of the study's run, settings and data."""
    header = rows.header
    about = repr((rows.run, header.options, header.split, header.proposal.table, rows.fingerprint))
    return hashlib.sha256(about.encode(errors="backslashreplace")).hexdigest()[:32]


def id_of_study(rows: "Rows") -> str:
    """Return the ID that the coordinator gave the study for all sites, or else this site's digest of it."""
    return rows.header.cohort_id or digest_of_study(rows)


def record_of(rows: "Rows", ledger: Ledger) -> StudyRecord | None:
    """Return what the site remembers of this study, if anything."""
    record = ledger.study(id_of_study(rows))
    if record is not None and record.digest != digest_of_study(rows):
        raise RunError("it remembers another study under this one's ID. Run the study again.")
    return record


def study_in_words(header: Header) -> str:
    """Return enough words for the study's analyst to recognise it."""
    options = header.options
    if options.describing:
        words = f"a description by {options.by}" if options.by else "a description"
    elif options.columns:  # Only a saved model fixes the columns in advance.
        words = "the scoring of a model"
    else:
        words = options.formula or f"a model of {options.label or 'the label'}"
    if options.where:
        words += f" where {options.where}"
    if header.proposal.purpose:
        words += f"; purpose: {header.proposal.purpose}"
    return words
