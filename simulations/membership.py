"""How many members a coordinator can confirm from the sums that it receives: one site's, or a total over sites.

    python simulations/membership.py
    python simulations/membership.py --only private

The rows are made up: correlated measurements, a third of them skewed, and two classes that overlap. Real studies run
on them, and each trip is recorded. A masked total equals the plain sum. One site's sums come from the study of four.

The coordinator follows the protocol. It holds exact records with their classes, half of members and half of others
from the same population, and a further sample of that population. It works out what each record would add to the sums.

- One record: a score test judges each record alone, so the list need hold no other member.
- Full list: the list holds every member, and least squares between 0 and 1 finds the records that make up the sums.

A figure is the share of members who score above all but 1% of the others; guessing gives 1%. That threshold is set
with the truth in hand. The tests are not the best possible, and they use only the gradient trips: no losses, cluster
means, moments or `newton.FitLocally`. So a low figure is no guarantee. A + marks one where least squares was cut
short; `--effort 10` allows it ten times the steps.

The private studies run on the same population, in memory, with the sites' own clipping. Their noise is what is left if
one site helps the coordinator, and is drawn by NumPy. The tests use every noisy total.

- One record: a score test, as above.
- All others known: the likelihood ratio, for a coordinator who holds every other member's record. No test is stronger.
- An extreme patient: the same, for a patient at a bound in every column, with the outcome that is least likely.

Each study's requests are kept, and the noise in each score is drawn 100 times. Beside the figures is the most that any
test can confirm under that epsilon and a delta of 1e-6.
"""

import argparse
import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from output import markdown, positive
from private_membership import private_studies
from scipy.optimize import Bounds, minimize
from scipy.special import expit

from dsml_flower import simulate
from dsml_flower.clients import Policy
from dsml_flower.families.likelihoods.binomial import log_probabilities
from dsml_flower.methods.regression.messages import Differentiate
from dsml_flower.methods.svm.landmark.hinge import along_step
from dsml_flower.methods.svm.landmark.messages import HingeGradient
from dsml_flower.protocol.sites import Federation
from dsml_flower.strategies import LandmarkSVM, NewtonLogistic
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.tables.design import Design
from dsml_flower.trainers.products import kernel_matrix

ROWS = (30, 200, 2_000)
FALSE_POSITIVES = 0.01
MIN_MEMBERS = 700  # behind a figure; small studies are repeated, since a threshold at 1% needs hundreds of others
SAMPLE = 20_000  # further records, from which the coordinator learns the population
WORK = 1_600_000  # steps of least squares times records, so that the longest list does not take most of the run
FAINTEST = 1e-6  # fainter directions are left out, so that no figure rests on the last digits of a sum
BLOCK = 4_000
# The default policy, but for its rule on width, under which a site of 30 rows refuses a Hessian of over 9 columns.
POLICY = Policy(max_hessian_columns_per_row=1_000)


class Trip(NamedTuple):
    request: Any
    replies: list[Any]


class Scores(NamedTuple):
    values: np.ndarray  # (2, records): by the score test, and by least squares
    cut_short: bool


class Terms(NamedTuple):
    """Record i adds the outer product of `features[i]` and `weights[i]` to a sum, with a weight for each point."""

    features: np.ndarray
    weights: np.ndarray

    def total(self, shares: np.ndarray) -> np.ndarray:
        return ((shares[:, None] * self.weights).astype(self.features.dtype).T @ self.features).T

    def products(self, total: np.ndarray) -> np.ndarray:
        """Of each record's contribution with `total`."""
        return np.einsum("ij,ij->i", self.features @ total.astype(self.features.dtype), self.weights)

    def squares(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.features, self.features) * np.square(self.weights).sum(axis=1)


def population(rows: int, columns: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    X = 0.5 * random.normal(size=(rows, 1)) + np.sqrt(0.75) * random.normal(size=(rows, columns))
    risk = 2 * X @ np.cos(np.arange(columns)) / np.sqrt(columns) + X[:, 0] * X[:, -1] / 2 - 1
    X[:, ::3] = np.exp(X[:, ::3] / 2)
    return X, (random.random(rows) < expit(risk)).astype(int)


def recorded(method: Any, X: np.ndarray, y: np.ndarray) -> tuple[Design, list[Trip]]:
    """A real study's design and gradient trips. The first axis of `X` and `y` is the site."""
    designs, trips, ask = [], [], Federation._trip

    def recording(sites: Federation, requests: Any, header: Any) -> dict[str, Any]:
        replies = ask(sites, requests, header)
        request = next(iter(requests.values())) if isinstance(requests, dict) else requests
        if isinstance(request, HingeGradient | Differentiate):
            designs.append(sites.design)
            trips.append(Trip(request, [replies[name] for name in tables]))
        return replies

    tables = {f"site{at}": own for at, own in enumerate(zip(X, y, strict=True))}
    with patch.object(Federation, "_trip", recording):
        simulate(method, tables, policy=POLICY, jobs=1)
    return designs[0], trips


def contributions(trips: list[Trip], X: np.ndarray, y: np.ndarray) -> list[Terms]:
    """To the gradients, and then to the Hessians if there are any."""
    first, ones = trips[0].request, np.ones(len(X))
    if isinstance(first, HingeGradient):
        features = np.column_stack([kernel_matrix(first.kernel, X, first.landmarks), ones])
        signs = 1 - 2 * y[:, None]
        margins = signs * (features @ np.column_stack([trip.request.coef[-1] for trip in trips]))
        return [Terms(features, -signs * along_step(margins, margins, ones, first.knee)[1])]
    Z = np.column_stack([X, ones])
    p = np.column_stack(
        [np.exp(log_probabilities(trip.request.coef[:, :-1] @ X.T + trip.request.coef[:, -1:])[1]) for trip in trips]
    )
    left, right = np.triu_indices(Z.shape[1])
    return [Terms(Z, p - y[:, None]), Terms(Z[:, left] * Z[:, right], p * (1 - p))]


def received(trips: list[Trip], site: int) -> list[np.ndarray]:
    """One site's sums, laid out as `contributions` add up."""
    replies = [trip.replies[site] for trip in trips]
    sums = [np.column_stack([reply.gradient for reply in replies])]
    if isinstance(trips[0].request, Differentiate):
        sums.append(np.column_stack([reply.hessian[np.triu_indices(len(reply.hessian))] for reply in replies]))
    return sums


def whitener(values: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(values.T @ values / len(values))
    kept = variances > FAINTEST**2 * variances[-1]
    return axes[:, kept] / np.sqrt(variances[kept])


class Coordinator:
    """Works where the population's contributions are about uncorrelated, so that what sets a record apart counts."""

    def __init__(self, design: Design, trips: list[Trip], X: np.ndarray, y: np.ndarray) -> None:
        self.trips = trips
        self.centre, self.scale = np.array([(one.mean, one.scale) for one in design.features]).T
        self.whiteners, self.means = [], []
        for terms in self.plain(X, y):
            used = np.flatnonzero(terms.weights.any(axis=1))[: 2 * BLOCK]  # enough for the correlations
            self.whiteners.append((whitener(terms.features[used]), whitener(terms.weights[used])))
            self.means.append(terms.total(np.full(len(X), 1 / len(X))))

    def plain(self, X: np.ndarray, y: np.ndarray) -> list[Terms]:
        return contributions(self.trips, (X - self.centre) / self.scale, y)

    def whitened(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, list[Terms]]:
        """Which records add anything, and their terms. One that is always clear of an SVM's margin adds nothing."""
        seen, blocks = [], []
        for start in range(0, len(X), BLOCK):
            plain = self.plain(X[start : start + BLOCK], y[start : start + BLOCK])
            seen.append(used := plain[0].weights.any(axis=1))
            blocks.append(
                [
                    Terms((terms.features[used] @ left).astype(np.float32), terms.weights[used] @ right)
                    for terms, (left, right) in zip(plain, self.whiteners, strict=True)
                ]
            )
        parts = [Terms(*map(np.vstack, zip(*part, strict=True))) for part in zip(*blocks, strict=True)]
        return np.concatenate(seen), parts

    def scores(self, sums: list[np.ndarray], X: np.ndarray, y: np.ndarray, effort: int) -> Scores:
        """The sums are over half as many rows as `X` has."""
        seen, parts = self.whitened(X, y)
        sizes = np.sqrt(sum(terms.squares() for terms in parts))
        totals, means = (
            [left.T @ one @ right for one, (left, right) in zip(plain, self.whiteners, strict=True)]
            for plain in (sums, self.means)
        )
        rows = len(X) / 2
        excess = [total - rows * mean for total, mean in zip(totals, means, strict=True)]
        scores = np.full((2, len(X)), -np.inf)
        scores[0, seen] = sum(map(Terms.products, parts, excess)) / sizes / np.sqrt(rows)
        scores[1, seen], cut_short = least_squares(parts, totals, sizes, effort * WORK // len(X))
        return Scores(scores, cut_short)


def least_squares(
    parts: list[Terms], totals: list[np.ndarray], sizes: np.ndarray, steps: int
) -> tuple[np.ndarray, bool]:
    """Each record's share in the totals, and whether the steps ran out."""

    def misfit(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        errors = [terms.total(scaled / sizes) - total for terms, total in zip(parts, totals, strict=True)]
        return sum(np.square(error).sum() for error in errors) / 2, sum(map(Terms.products, parts, errors)) / sizes

    # The unknowns are shares times sizes, so that all records have one scale.
    fit = minimize(misfit, sizes / 2, jac=True, method="L-BFGS-B", bounds=Bounds(0, sizes), options={"maxiter": steps})
    return (fit.x - fit.jac) / sizes, fit.status == 1  # the slope ranks the records that stand at a bound


def trial(
    method: Any, sites: int, rows: int, columns: int, effort: int, random: np.random.Generator
) -> Iterator[tuple[int, Scores]]:
    """The number of sites in a sum, and the scores of its list: the members, then as many others."""
    X, y = population(2 * sites * rows, columns, random)
    X, y = X.reshape(2, sites, rows, columns), y.reshape(2, sites, rows)
    design, trips = recorded(method, X[0], y[0])
    coordinator = Coordinator(design, trips, *population(SAMPLE, columns, random))
    sums = [received(trips, site) for site in range(sites)]
    # A slip in the coordinator's mathematics would pass for protection.
    for terms, sent in zip(coordinator.plain(X[0, 0], y[0, 0]), sums[0], strict=True):
        np.testing.assert_allclose(terms.total(np.ones(rows)), sent, atol=1e-8 * rows)
    if sites == 4:
        for site in range(sites if rows < MIN_MEMBERS else 1):
            yield 1, coordinator.scores(sums[site], X[:, site].reshape(-1, columns), y[:, site].ravel(), effort)
    total = [sum(part) for part in zip(*sums, strict=True)]
    yield sites, coordinator.scores(total, X.reshape(-1, columns), y.ravel(), effort)


def confirmed(lists: list[Scores]) -> tuple[str, str]:
    """The share of members under each test, with one threshold for all the lists."""
    members, others = np.concatenate([one.values.reshape(2, 2, -1) for one in lists], axis=2).swapaxes(0, 1)
    thresholds = np.sort(others)[:, -1 - int(FALSE_POSITIVES * others.shape[1])]
    alone, listed = (members > thresholds[:, None]).mean(axis=1)
    return f"{alone:.0%}", f"{listed:.0%}" + "+" * any(one.cut_short for one in lists)


def exact_studies(arguments: argparse.Namespace) -> str:
    lines = []
    # Without a penalty, the columns can separate the classes of the smallest study.
    for name, method in (("landmark-svm", LandmarkSVM()), ("newton", NewtonLogistic(C=1))):
        for rows in ROWS:
            random, lists = np.random.default_rng([arguments.seed, rows]), defaultdict(list)
            for sites in (4, 16):
                for _ in range(-(-MIN_MEMBERS // (sites * rows))):
                    with single_threaded_blas():
                        for summed, scores in trial(method, sites, rows, arguments.columns, arguments.effort, random):
                            lists[summed].append(scores)
            shares = np.array([confirmed(lists[summed]) for summed in (1, 4, 16)])
            lines.append([f"`{name}`", f"{rows:,}", *shares.T.ravel()])
    sums = ("one site", "total of 4", "total of 16")
    header = ["method", "rows a site", *(f"{test}: {one}" for test in ("one record", "full list") for one in sums)]
    title = f"Members confirmed with at most {FALSE_POSITIVES:.0%} false positives, on {arguments.columns} columns"
    return markdown(title, header, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--columns", type=positive, default=20)
    parser.add_argument("--effort", type=positive, default=1, help="multiplies the steps of least squares")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=("exact", "private"), help="run only these studies")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # the studies' advice is beside the point here
    if arguments.only != "private":
        print(exact_studies(arguments))
    if arguments.only != "exact":
        with single_threaded_blas():
            print(private_studies(population, arguments.columns, FALSE_POSITIVES, arguments.seed))


if __name__ == "__main__":
    main()
