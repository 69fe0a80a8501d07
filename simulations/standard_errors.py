"""How often a regression's default 95% intervals hold the truth, and how often alike sites are said to differ.

    python simulations/standard_errors.py --repeats 1000

Each repeat makes up new rows, deals them to sites, and runs the method's two halves. The truth is the model that made
the rows. Two standard errors of a coverage near 95% are 1.4 points with 1,000 repeats.
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from output import markdown, positive

from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.engines.local.local_sites import agreement_of, read_sites, split_sites
from dsml_flower.methods.regression import site as _handlers  # noqa: F401
from dsml_flower.methods.regression.report.contents import Coefficient
from dsml_flower.methods.regression.report.section import EstimatesSection
from dsml_flower.protocol.messages import QUERY, Header
from dsml_flower.protocol.shared_trips import Exchange, Trip
from dsml_flower.protocol.sites import Federation, Member
from dsml_flower.site.handlers import handler_for
from dsml_flower.site.site import Rows, Site
from dsml_flower.strategies import Regression
from dsml_flower.study.settings import Study
from dsml_flower.tables.formula.specification import specified
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

SITE = Site(name="any", load=None, policy=UNRESTRICTED)
Random = np.random.Generator
TRUTH = {"treated": -0.4, "x": 0.3}


class Scenario(NamedTuple):
    make: Callable[[Random], pd.DataFrame]
    study: dict[str, Any]
    sites: int = 3
    se: str | None = None


def patients(random: Random, rows: int, treated: int | None = None) -> pd.DataFrame:
    """Half are treated, unless their number is given."""
    table = pd.DataFrame({"treated": random.integers(2, size=rows), "x": random.normal(size=rows)})
    if treated is not None:
        table["treated"] = 1 * (np.arange(rows) < treated)
    return table.assign(risk=table[list(TRUTH)] @ list(TRUTH.values()))


def overdispersed_counts(random: Random, rows: int) -> pd.DataFrame:
    """Negative binomial, with a variance of mean + mean squared."""
    table = patients(random, rows).assign(years=random.uniform(0.5, 3, rows))
    return table.assign(y=random.poisson(2 * table.years * np.exp(table.risk) * random.exponential(size=rows)))


def binary(random: Random, rows: int) -> pd.DataFrame:
    table = patients(random, rows)
    return table.assign(y=1 * (table.risk - 1 > random.logistic(size=rows)))


def measurements(random: Random, rows: int) -> pd.DataFrame:
    table = patients(random, rows)
    return table.assign(y=table.risk + random.normal(size=rows))


def yearly_times(random: Random, rows: int) -> pd.DataFrame:
    """Ten yearly visits, at which a death in the past year is found."""
    table = patients(random, rows)
    lived, followed = np.ceil(random.exponential(6 * np.exp(-table.risk))), random.integers(3, 11, rows)
    return table.assign(time=np.minimum(lived, followed), y=1 * (lived <= followed))


def rare_treatment(random: Random, treated: int) -> pd.DataFrame:
    table = patients(random, 300, treated).assign(years=random.uniform(2, 6, 300))
    return table.assign(y=random.poisson(2 * table.years * np.exp(table.risk) * random.gamma(8, 1 / 8, 300)))


def sampled(population: Callable[[Random, int], pd.DataFrame], random: Random, rows: int) -> pd.DataFrame:
    """About a quarter of the rows, chosen by the outcome and by x, and weighted by the inverse of that chance."""
    table = population(random, 4 * rows)
    chance = 0.08 + 0.5 / (1 + np.exp(1.2 - (table.y > table.y.mean()) + table.x / 2))
    return table.assign(w=1 / chance)[random.random(len(table)) < chance]


POISSON = {"family": "poisson", "exposure": "years"}
COX = {"family": "cox", "time": "time"}
WEIGHTED = {"weights": "w"}
COVERAGE = {
    "overdispersed counts, 600 rows": Scenario(partial(overdispersed_counts, rows=600), POISSON),
    "overdispersed counts, 150 rows": Scenario(partial(overdispersed_counts, rows=150), POISSON),
    "overdispersed counts, 45 rows": Scenario(partial(overdispersed_counts, rows=45), POISSON),
    "sampling weights, logistic, 600 rows": Scenario(partial(sampled, binary, rows=600), WEIGHTED),
    "sampling weights, gaussian, 600 rows": Scenario(
        partial(sampled, measurements, rows=600), WEIGHTED | {"family": "gaussian"}
    ),
    "sampling weights, Cox, 600 rows": Scenario(partial(sampled, yearly_times, rows=600), WEIGHTED | COX),
    "robust Cox, yearly times, 600 rows": Scenario(partial(yearly_times, rows=600), COX, se="robust"),
    "counts, 3 treated of 300": Scenario(partial(rare_treatment, treated=3), POISSON),
    "counts, 10 treated of 300": Scenario(partial(rare_treatment, treated=10), POISSON),
}
ALIKE = {
    "logistic, 3 sites of 200": Scenario(partial(binary, rows=600), {}),
    "logistic, 30 sites of 8": Scenario(partial(binary, rows=240), {}, sites=30),
    "overdispersed counts, 10 sites of 15": Scenario(partial(overdispersed_counts, rows=150), POISSON, sites=10),
}


class DirectSites(Federation):
    """Each site's handler is called as a function. Messages and the gate would take most of the time."""

    tables: dict[str, Table]

    def under(self, schema: Schema, exchange: Exchange | None = None) -> "DirectSites":
        sites = DirectSites(exchange or self.exchange, replace(self.header, schema=schema), self.members, {})
        sites.tables = self.tables
        return sites

    def _trip(self, each: Mapping[str, Any], header: Header) -> dict[str, Any]:
        self.exchange(Trip({}, QUERY, ""))  # so that fits which share trips still take turns
        return {
            name: handler_for(request.wire_name)[1](request, Rows(SITE, 0, header, self.tables[name]))
            for name, request in each.items()
        }


def run(scenario: Scenario, seed: int) -> list[Coefficient]:
    """The table's lines, without the intercept."""
    study = Study(formula="y ~ treated + x", site_column="site", **scenario.study)
    method = Regression(se=scenario.se)
    study = study.resolved(method)
    frame = scenario.make(np.random.default_rng(seed))
    frame["site"] = np.arange(len(frame)) % scenario.sites
    tables = split_sites(read_sites({"all": frame}, study), study)
    schema = specified(agreement_of(tables, study).settled())
    members = {name: Member(n_rows=table.n_rows, fingerprint="", class_counts={}) for name, table in tables.items()}
    sites = DirectSites(lambda trip: {}, Header(options=schema.options, schema=schema), members, {})
    sites.tables = tables
    return [line for line in method.train(sites).section(EstimatesSection).estimates.coefficients if line.term in TRUTH]


def covers(line: Coefficient) -> bool:
    """The interval is the ratio's, where there is one."""
    truth = TRUTH[line.term] if line.ratio is None else np.exp(TRUTH[line.term])
    return line.estimate is None or line.ci_low < truth < line.ci_high


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=positive, default=1_000)
    parser.add_argument("--only", default="", help="the scenarios whose names hold this text")
    options = parser.parse_args()
    rows = []
    for name, scenario in (COVERAGE | ALIKE).items():
        if options.only not in name:
            continue
        tables = [run(scenario, seed) for seed in range(options.repeats)]
        coverage = np.mean([[covers(line) for line in lines] for lines in tables], axis=0)
        alarms = np.mean([any(line.differs_within_sites for line in lines) for lines in tables])
        rows.append([name, *(f"{share:.1%}" for share in (*coverage, alarms))])
    header = ["rows", *(f"coverage of {term}" for term in TRUTH), "said to differ within sites"]
    print(markdown(f"{options.repeats:,} repeats", header, rows))


if __name__ == "__main__":
    main()
