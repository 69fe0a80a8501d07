"""An audit log's lines as `audit` shows them: each study under its cohort, and what was learnt in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rich.console import RenderableType

from dsml_flower.protocol.declarations import MASKABLE
from dsml_flower.report.check_and_audit import audit_summary
from dsml_flower.report.participation import Sent
from dsml_flower.report.terminal import line
from dsml_flower.site.approvals.plain_kinds import FOR_EVERY_FIGURE, in_plain_words, private_in_plain_words
from dsml_flower.site.audit import Line

_OF_A_PRIVATE_STUDY = "private."  # how the types of its opening and its delivery begin


def summary_of(messages: Sequence[Line], *, each: bool, verbose: bool) -> Iterator[RenderableType]:
    """Yield a table with a row for each run, or for `each` message of one run."""
    cohorts = {message.run: message.cohort for message in messages if message.cohort}
    names = {run: f"{run}, cohort {cohort}" for run, cohort in cohorts.items()}
    shown = [replace(message, run=names.get(message.run, message.run)) for message in messages]
    if not verbose:
        shown = list(map(_in_plain_words, shown))
    if each:
        yield line(f"Run {shown[0].run}")
    yield from audit_summary(shown, each=each)
    if not verbose:
        yield line(FOR_EVERY_FIGURE)


def _in_plain_words(message: Line) -> Line:
    if message.type == "study.Propose":  # the operator's answer, which tells nothing of the table
        return replace(message, about_each_site=("its operator's answers",) if message.about_each_site else ())
    learnt = in_plain_words(_kinds_in(message))
    if message.type.startswith(_OF_A_PRIVATE_STUDY) or message.budget is not None:
        learnt = private_in_plain_words(_kinds_in(message))
    return replace(message, only_as_totals=tuple(learnt.only_as_totals), about_each_site=tuple(learnt.about_each_site))


def _kinds_in(message: Line) -> Sent:
    """Return the kinds of disclosure that a message made, masked and in the clear."""
    if message.masked or message.in_the_clear:
        return Sent(list(message.masked), list(message.in_the_clear))
    # An earlier release logged only whether the message had a total.
    masked = [kind for kind in message.discloses if kind in MASKABLE and message.only_as_totals]
    return Sent(masked, [kind for kind in message.discloses if kind not in masked])
