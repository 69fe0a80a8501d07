"""Table 1: the counts first, and then only those means and quartiles that enough patients stand behind."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dsml_flower.federation.messages import Reply
from dsml_flower.federation.sites import Federation
from dsml_flower.methods.base import Method
from dsml_flower.methods.description import NAME, differences, survival
from dsml_flower.methods.description.messages import (
    Bins,
    CellCounts,
    CountCells,
    Moments,
    Series,
    SumMoments,
    described,
    groups_of,
    is_indicator,
    lines_of,
    numbers_of,
)
from dsml_flower.methods.description.quantiles import Wanted, quantiles
from dsml_flower.methods.description.small_cells import hidden_cells, hidden_groups, hidden_numbers
from dsml_flower.report.contents import Findings, Statistic, StatisticName, TableOne
from dsml_flower.tables.design import Feature
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import EVENT
from dsml_flower.tables.survival_status import values_meaning
from dsml_flower.wording.errors import InputError
from dsml_flower.wording.text import listed, quoted

MAX_GROUPS = 50
_OF_NUMBERS: tuple[StatisticName, ...] = ("mean", "sd", "median", "q1", "q3")


@dataclass(kw_only=True, eq=False)
class Describer(Method):
    times: Sequence[float] = ()

    @property
    def _name(self) -> str:
        return NAME

    def require_suited(self, options: ColumnOptions) -> None:
        if options.weights is not None:
            raise InputError("A description counts rows, so it cannot take ⟦weights⟧. Take them out of the study.")
        if options.time is not None and options.label is None:
            raise InputError("⟦time⟧ needs ⟦label⟧, the column that says whether the event happened.")
        if self.times and options.time is None:
            raise InputError("⟦times⟧ are those of the survival curves, which need ⟦time⟧.")

    def replies(self) -> tuple[type[Reply], ...]:
        return CellCounts, Moments, Bins

    def describe(self, sites: Federation) -> Findings:
        table = _Table(sites)
        found = Findings(table1=TableOne(sites.schema.options.by, table.names(), list(table.statistics()), []))
        assert found.table1 is not None
        if sites.schema.options.time is not None:
            curves, found.warnings = table.curves(self.times)
            found.table1.survival.extend(curves)
            found.table1.table1.extend(table.follow_up(curves))
            if curves and table.has_clusters:
                found.notes.append(
                    "The curves count rows, and have no intervals: a patient's rows are not independent. Under a "
                    "policy, each site merges neighbouring times, so the curves are approximate."
                )
        if any(any(one.withheld) for one in found.table1.table1):
            found.notes.append(
                "A figure is withheld if too few patients stand behind it (min-group-rows), or if it would give such "
                "a figure away. Quartiles also need 5 values."
            )
        if (group := sites.schema.options.group) is not None:
            found.notes.append(
                f"Each row counts, so a patient ({quoted(group)}) with more rows counts for more. For a table of "
                "patients, choose one row of each with ⟦where⟧."
            )
        if table.by_sites:
            found.notes.append(
                "Some sites hold their own counts to their policy. A figure that is small at one of them is withheld "
                "for all, and since they merge neighbouring values, the quartiles, curves and numbers at risk are "
                "approximate. With min-sites-in-total = 3, the rules are for the total alone."
            )
        return found


def _rounded(figures: np.ndarray) -> np.ndarray:
    """To three digits of the SD, where the number of values is withheld: a whole mean shows its denominator."""
    return np.round(figures, 2 - int(np.floor(np.log10(figures[1])))) if figures[1] > 0 else figures


class _Table:
    """An array's last axis is the groups, and then all rows. NaN is unknown."""

    def __init__(self, sites: Federation) -> None:
        self.sites, self.schema, self.groups = sites, sites.schema, groups_of(sites.schema)
        self.least = least = sites.totals.least if sites.totals else 1
        if len(self.groups) - 1 > MAX_GROUPS:
            raise InputError(f"⟦by⟧ makes {len(self.groups) - 1:,} groups, and the limit is {MAX_GROUPS}.")
        total, features = sites.total(CountCells()), described(self.schema)
        self.small = hidden_groups(total.patients[0], least, total.withheld[0] > 0)
        self.sizes, self.patients, self.by_sites = total.counts[0], total.patients[0], bool(total.own_rules[0])
        self.has_clusters = self.patients[-1] < self.sizes[-1]
        self.shown = [len(self.groups), *np.flatnonzero(((self.sizes > 0) | self.small)[:-1])]
        self.compared = [at for at in self.shown[1:] if at < len(self.groups) - 1]  # a gap is no group to compare
        ends = np.cumsum([len(lines_of(feature, self.schema)) for feature in features])
        self.counts, self.hidden, present = {}, {}, {}
        for feature, lines in zip(features, np.split(1 + np.arange(len(total.counts) - 1), ends), strict=False):
            self.hidden[feature] = hidden_cells(total.patients[lines], least, (total.withheld[lines] > 0) | self.small)
            self.counts[feature], present[feature] = total.counts[lines], total.patients[lines[0]]
        self.numbers = numbers_of(self.schema)
        behind = [np.vstack([present[one], apart]) for one, apart in zip(self.numbers, total.apart, strict=True)]
        unwanted = np.reshape([hidden_numbers(own, least, self.small) for own in behind], (-1, len(self.sizes)))
        self._measure(unwanted.astype(bool), total.apart[:, 0] == 0)

    def _measure(self, unwanted: np.ndarray, steady: np.ndarray) -> None:
        """`steady` is where no site has two different values."""
        self.figures = np.full((len(_OF_NUMBERS), *unwanted.shape), np.nan)
        self.unmeasured = np.zeros(self.figures.shape, bool)
        if not self.numbers:
            return
        total = self.sites.total(SumMoments(wanted=1 * ~unwanted))
        (rows, sums, squares), (centres, scales) = (
            total.sums,
            np.array([[one.mean, one.scale] for one in self.numbers]).T,
        )
        with np.errstate(all="ignore"):
            spread = np.where(squares - sums**2 / rows > 1e-13 * squares, squares - sums**2 / rows, 0)
            means, sds = (
                centres[:, None] + scales[:, None] * sums / rows,
                scales[:, None] * np.sqrt(spread / (rows - 1)),
            )
        lone = steady & (spread > 0) & (self.least > 1)  # each different value is a whole site's, which may be tiny
        self.unmeasured[:] = hidden = unwanted | (total.withheld > 0) | lone
        self.unmeasured[2:] |= (rows > 0) & (rows < 5)
        self.figures[:] = [means, sds, means, means, means]
        asked = np.argwhere(~hidden & (rows >= 5) & (sds > 0)).tolist()
        wanted = [
            Wanted(self._series(self.numbers[at], group), means[at, group], sds[at, group], (0.25, 0.5, 0.75))
            for at, group in asked
        ]
        for (at, group), found in zip(asked, quantiles(self.sites, wanted), strict=True):
            self.figures[2:, at, group] = np.nan if found is None else found[0][[1, 0, 2]]

    def _series(self, feature: Feature, group: int) -> Series:
        return Series(feature.name, None if group == len(self.groups) else int(group))

    def names(self) -> list[str]:
        return ["overall", *(f"{self.schema.options.by}={self.groups[at]}" for at in self.shown[1:])]

    def _line(
        self,
        place: tuple[str, str | None],
        name: StatisticName,
        values: np.ndarray,
        hidden: np.ndarray,
        smd: float | None = None,
    ) -> Statistic:
        told = [None if hidden[at] or np.isnan(values[at]) else float(values[at]) for at in self.shown]
        whole = name in ("rows", "patients", "count", "missing", "followed", "events")
        return Statistic(
            *place,
            name,
            [int(one) if whole and one is not None else one for one in told],
            hidden[self.shown].tolist(),
            smd,
        )

    def statistics(self) -> Iterator[Statistic]:
        yield self._line(("", None), "rows", self.sizes, self.small)
        if self.schema.options.group is not None:
            yield self._line(("", None), "patients", self.patients, self.small)
        order = list(map(column_key, [*self.schema.options.variables(), *self.schema.design.order]))
        for feature in sorted(self.counts, key=lambda one: [*order, key := column_key(one.name)].index(key)):
            counts, hidden, place = self.counts[feature], self.hidden[feature], (feature.name, None)
            if feature in self.numbers:
                figures, unknown = (one[:, self.numbers.index(feature)] for one in (self.figures, self.unmeasured))
                figures = np.column_stack(
                    [_rounded(own) if gaps else own for own, gaps in zip(figures.T, hidden[-1], strict=True)]
                )
                smd = differences.averaged(
                    differences.of_numbers, list(np.where(unknown, np.nan, figures)[:2].T[self.compared])
                )
                for at, name in enumerate(_OF_NUMBERS):
                    yield self._line(place, name, figures[at], unknown[at], None if at else smd)
            else:
                unknown = hidden[:-1] | hidden[-1]  # a share of those with a value would tell how many have none
                with np.errstate(all="ignore"):
                    shares = counts[:-1] / (self.sizes - counts[-1])
                smd = differences.averaged(
                    differences.of_shares, list(np.where(unknown, np.nan, shares).T[self.compared])
                )
                levels = list(enumerate(lines_of(feature, self.schema)[:-1]))
                if is_indicator(feature, self.schema):
                    levels = levels[1:]
                else:
                    levels = [(at, level) for at, level in levels if (counts + hidden)[at].any()]
                for at, level in levels:
                    first = at == levels[0][0]
                    yield self._line((feature.name, level), "count", counts[at], hidden[at], smd if first else None)
                    yield self._line((feature.name, level), "percent", 100 * shares[at], unknown[at])
            yield self._line(place, "missing", counts[-1], hidden[-1])

    def curves(self, times: Sequence[float]) -> tuple[list[survival.Survival], list[str]]:
        """With warnings. Under `by` there is no curve of all rows, which would give a withheld one away."""
        options, time = self.schema.options, self.schema.design.feature(self.schema.options.time or "")
        usual = survival.default_times(time.mean, time.scale * (not time.constant))
        names = dict(zip(self.shown, self.names(), strict=True))
        groups = {names[at]: at for at in self.compared} if self.groups else {"overall": len(self.groups)}
        event = self.hidden.get(self.schema.design.feature(options.label or ""), np.zeros((1, len(self.small)), bool))
        # A curve's counts would give away those that the table withholds of a two-valued event.
        hidden = self.small | (event[:-1].all(axis=0) & (len(event) in (3, 4)))
        asked = [(name, self._series(time, at).group) for name, at in groups.items() if not hidden[at]]
        shown = np.union1d(0.0, times) if times else usual
        found = list(filter(None, survival.curves(self.sites, asked, shown, usual, self.least)))
        if self.has_clusters:
            found = [curve._replace(low=[], high=[]) for curve in found]
        found = [self._without_telling_events(curve, groups[curve.group]) for curve in found]
        self._require_censored(found, len(groups))
        warnings = []
        if lacking := [name for name in groups if name not in [one.group for one in found]]:
            warnings.append(f"There is no survival curve for {listed(lacking)}: it could give a small count away.")
        if found and not any(one.events[-1] for one in found):
            warnings.append(f"The curves show no event. Check ⟦positive⟧ against {quoted(options.label or '')}.")
        return found, warnings

    def _without_telling_events(self, curve: survival.Survival, group: int) -> survival.Survival:
        """Beside the table's count of events, the curve's would tell the status of a few rows that it lacks."""
        lacking = self.sizes[group] - curve.rows
        return curve._replace(all_events=None) if 0 < lacking < self.least else curve

    def _require_censored(self, curves: list[survival.Survival], groups: int) -> None:
        """Each site has looked at its own rows, but a small one cannot tell this from chance."""
        followed = sum(curve.rows for curve in curves)
        if len(curves) < groups or any(curve.all_events != curve.rows for curve in curves):
            return
        if followed < self.sizes[self.compared or -1].sum() and self.schema.options.negative == ():
            options = self.schema.options
            raise InputError(
                f"No censored row is left once those without {quoted(options.time or '')} or "
                f"{quoted(options.label or '')} are left out. Give each patient without the event a status and the "
                "time of last contact. If every patient did have the event, say so by naming its value in ⟦positive⟧ "
                "and the censored value in ⟦negative⟧."
            )

    def follow_up(self, curves: list[survival.Survival]) -> Iterator[Statistic]:
        """The rows and the events behind each curve, and behind all of them."""
        options, places = self.schema.options, dict(zip(self.names(), self.shown, strict=True))
        counts = np.full((2, len(self.sizes)), np.nan)
        for curve in curves:
            counts[:, places[curve.group]] = curve.rows, np.nan if curve.all_events is None else curve.all_events
        if self.groups:
            counts[:, -1] = counts[:, self.compared].sum(axis=1)
        has_curve = np.isin(np.arange(len(self.sizes)), [*self.compared, len(self.groups)])
        status = self.schema.design.feature(options.label or "")
        event = " or ".join(options.positive or values_meaning(EVENT, status.levels or (), options) or ["1"])
        rows, events = counts
        yield self._line((status.name, event), "followed", rows, np.isnan(rows) & has_curve)
        yield self._line((status.name, event), "events", events, np.isnan(events) & has_curve)
