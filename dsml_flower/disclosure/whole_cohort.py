"""A study of an earlier result's rows takes them all. To drop a few would set those few apart by difference."""

from collections.abc import Sequence

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.support.text import listed, printable
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions


class WholeCohort(Limit[tuple[Sequence[str], ColumnOptions]]):
    """The evidence is the columns whose gaps would cost rows, at one site or at any, and the study's settings."""

    setting = "cohort"
    promise = "A study of an earlier result's rows leaves none of them out for a missing value."

    def judge(self, evidence: tuple[Sequence[str], ColumnOptions], policy: Policy) -> Refusal | None:
        columns, options = evidence
        if not columns:
            return None
        return Refusal(
            self.setting,
            f"⟦cohort⟧ takes exactly the earlier result's rows, but not all of them have a value of {listed(columns)}. "
            + _ways_out(columns, options),
        )


def _ways_out(columns: Sequence[str], options: ColumnOptions) -> str:
    """Return advice: to impute, or to leave out the rows with gaps by a condition that is spelled out."""
    tests = " and ".join(f"!is.na({name if name.isidentifier() else f'`{name}`'})" for name in columns)
    condition = tests if options.where is None else f"({options.where}) and {tests}"
    subgroup = f"⟦where={printable(condition)}⟧, which a policy allows only if they are more than a few."
    not_imputed = (options.label, options.grouping_column, *options.roles().values())
    essential = {column_key(name) for name in not_imputed if name is not None}
    if not options.describing and essential.intersection(map(column_key, columns)):
        return f"That cannot be imputed. Leave the others out on purpose, with {subgroup}"
    keeping = "⟦complete_cases=False⟧" if options.describing else "⟦impute=20⟧ or, to predict, ⟦complete_cases=False⟧"
    return f"Keep all rows with {keeping}; leave out the column; or leave out those rows on purpose, with {subgroup}"


WHOLE_COHORT = WholeCohort()
