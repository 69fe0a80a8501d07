"""A site notes in its memory how far it has answered a study, before the reply leaves.

A study that is stopped before its result can be read need not stand in the way of a corrected one. So each has a
progress: "columns" until the site sends a sum for its result, and then "answered", or "in doubt" if another site may
have spoilt that total. The first and the last are *unsettled*, until the next study shows whether it was "stopped".
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from dsml_flower.disclosure.stopped_studies import UNSETTLED, Progress
from dsml_flower.protocol.census_messages import CensusRequest
from dsml_flower.protocol.cohort_messages import Remember
from dsml_flower.protocol.declarations import kinds_of
from dsml_flower.protocol.leverage_messages import SumProducts, Verdict
from dsml_flower.protocol.messages import Request
from dsml_flower.protocol.study_messages import Deliver
from dsml_flower.protocol.total_messages import Compare, SumColumns
from dsml_flower.site import workspace
from dsml_flower.site.cohorts.guard import memory_of
from dsml_flower.site.cohorts.study_ids import id_of_study, record_of
from dsml_flower.support.errors import RunError

if TYPE_CHECKING:
    from dsml_flower.site.site import Rows


def note_sent(request: Request, rows: "Rows", behind_a_verdict: bool) -> None:
    """Note that a true reply is leaving. The noise that a site sends when it objects is not noted.

    `behind_a_verdict` means that this message asked the sites whether they object to a patient's leverage. Any of them
    may then have sent noise, so it is in doubt whether the study has a result.
    """
    memory = memory_of(rows)
    if memory is None or rows.header.schema is None or _precedes_the_result(request, rows):
        return
    # X'X is no result, but it holds sums over each level. So the levels stay remembered even if the study is stopped.
    are_products = isinstance(request, SumProducts)
    progress: Progress = "in doubt" if behind_a_verdict else "answered"

    def note() -> None:
        with memory.opened(writing=True) as ledger:
            record = record_of(rows, ledger)
            if record is not None and record.progress == "stopped":
                raise RunError("it answered another study meanwhile, and took this one for stopped. Run it again.")
            if record is None or record.progress not in UNSETTLED:
                return
            if are_products:
                ledger.keep_study(replace(record, sent_products=True))
            else:
                ledger.keep_study(replace(record, progress=progress))

    workspace.remember(rows.run, rows.site.name, ("sent", id_of_study(rows), are_products, progress), note)


def _precedes_the_result(request: Request, rows: "Rows") -> bool:
    """Whether the request only prepares the study, and gives none of its result.

    Counts are the result of a description or a scoring. Before a fit, they only find its knots and rare levels.
    """
    if isinstance(request, CensusRequest | Remember | SumColumns | Verdict | Compare):
        return True
    options = rows.header.options
    scores_a_saved_model = bool(options.columns)
    if options.describing or scores_a_saved_model or isinstance(request, Deliver):
        return False
    return set(kinds_of(request.answer)) <= {"names", "counts"}
