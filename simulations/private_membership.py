"""The private studies of `membership.py`, which explains their tests."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from output import markdown

from dsml_flower.analyses import SITE_HALVES
from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.disclosure.privacy.contributions import UNITS, Contributions, InCells, Products, Vectors
from dsml_flower.protocol.noisy_messages import NoisyRequest, sensitivities
from dsml_flower.site.handlers import handler_for, load_on_demand
from dsml_flower.site.private.handlers import clipped_totals
from dsml_flower.site.private.rehearsed import RehearsedSites
from dsml_flower.site.private.rows import PrivateRows
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.keywords import study_with
from dsml_flower.tables.private.reading import read_privately
from dsml_flower.tables.private.schema import public_schema
from dsml_flower.tables.private.settings import DEFAULT_DELTA

EPSILONS = (0.5, 1, 2, 4, 10)
STUDIES = {"describe": {"by": "y"}, "newton": {"label": "y"}, "additive": {"label": "y"}}
BOUNDS = (-4, 6)
N_MEMBERS = 400
N_REPEATS = 3
N_SAMPLE = 1_200  # further records, from which the coordinator learns the population
N_DRAWS = 100  # of the noise in each record's score

Population = Callable[[int, int, np.random.Generator], tuple[np.ndarray, np.ndarray]]


class Released(NamedTuple):
    """One field of a noisy total."""

    request: NoisyRequest[Any]
    field: str
    noise_sd: float


class Scores(NamedTuple):
    """A test's scores, which are linear in the totals. Both are (2, records): the members, and then the others."""

    without_noise: np.ndarray
    noise_sd: np.ndarray


class RecordingSites(RehearsedSites):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.released: list[Released] = []

    def totals(self, requests: Sequence[NoisyRequest[Any]]) -> list[Any]:
        for request in requests:
            for field, share in request.shares.items():
                noise_sd = self.noise_sd(share, sensitivities(request.answer)[field])
                self.released.append(Released(request, field, noise_sd))
        return super().totals(requests)


def rows_of(X: np.ndarray, y: np.ndarray, analysis: Analysis) -> PrivateRows:
    options = analysis.study.column_options()
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    table = read_privately(frame, replace(options, site="all"))
    return PrivateRows(table, public_schema(options, table.origin.offered), lambda key, compute: compute())


def released_by(analysis: Analysis, rows: PrivateRows, random: np.random.Generator) -> list[Released]:
    """Run a study with the noise of one site alone, which is what is left if the coordinator has one site's help."""
    sites = RecordingSites(rows.table, rows.schema, analysis.study.epsilon, DEFAULT_DELTA, 1, random)
    analysis.run_privately(sites)
    return sites.released


def by_record(contributions: Contributions, sensitivity: float) -> np.ndarray:
    """Return what each record would add to a total, as records by entries."""
    n_rows = contributions.n_rows
    if isinstance(contributions, InCells):
        values = np.ones(n_rows) if contributions.values is None else contributions.values
        weights = contributions.term_weights
        cells = [
            codes[:, None] == np.arange(size)
            for codes, size in zip(contributions.codes, contributions.sizes, strict=True)
        ]
        in_cells = np.hstack(cells) * (1.0 if weights is None else np.repeat(weights, contributions.sizes))
        added = in_cells[:, :, None] * values.reshape(n_rows, 1, -1)
    elif isinstance(contributions, Products):
        added = contributions.matrix[:, :, None] * contributions.matrix[:, None, :]
    else:
        assert isinstance(contributions, Vectors)
        added = contributions.matrix
    added = added.reshape(n_rows, -1).astype(float)
    added[~np.isfinite(added).all(axis=1)] = 0
    return added / np.maximum(np.sqrt(np.einsum("ij,ij->i", added, added)) / sensitivity, 1)[:, None]


def exact_total(released: Released, rows: PrivateRows) -> np.ndarray:
    units = clipped_totals(released.request, rows)[released.field]
    return units.ravel() * sensitivities(released.request.answer)[released.field] / UNITS


def scores_of_records(totals: list[Released], members: PrivateRows, everyone: PrivateRows) -> tuple[Scores, Scores]:
    """Return the score test's scores, and the likelihood ratio's.

    `everyone` has the members, as many others, and then the sample.
    """
    n_members = members.n_rows
    signals, noise_variances, variances, squared_distances = np.zeros((4, 2 * n_members))
    for released in totals:
        contributions = handler_for(released.request.wire_name)[1](released.request, everyone)[released.field]
        added = by_record(contributions, sensitivities(released.request.answer)[released.field])
        listed, sample = added[: 2 * n_members], added[2 * n_members :]
        exact = listed[:n_members].sum(axis=0)
        # A slip in the coordinator's mathematics would pass for protection.
        np.testing.assert_allclose(exact, exact_total(released, members), atol=1e-3 * n_members)

        mean = sample.mean(axis=0)
        precision = 1 / (n_members * sample.var(axis=0) + released.noise_sd**2)
        squares = np.square(listed - mean)
        signals += (listed - mean) @ (precision * (exact - n_members * mean))
        noise_variances += squares @ (precision * released.noise_sd) ** 2
        variances += squares @ precision
        squared_distances += np.square(listed).sum(axis=1) / released.noise_sd**2
    alone = Scores((signals / np.sqrt(variances)).reshape(2, -1), np.sqrt(noise_variances / variances).reshape(2, -1))
    return alone, with_all_others_known(np.sqrt(squared_distances[:n_members]))


def with_all_others_known(distances: np.ndarray) -> Scores:
    """The standardised log likelihood ratio is the noise along a patient's move, plus that move if they are present."""
    return Scores(np.array([distances, np.zeros(len(distances))]), np.ones((2, len(distances))))


def distance_of_the_last(totals: list[Released], with_them: PrivateRows, without: PrivateRows) -> float:
    """Return how far one patient moves all the totals, in SDs of their noise, by the sites' own clipping."""
    moves = [(exact_total(total, with_them) - exact_total(total, without)) / total.noise_sd for total in totals]
    return float(np.linalg.norm(np.concatenate(moves)))


def repeats(
    analysis: Analysis, population: Population, n_columns: int, random: np.random.Generator
) -> Iterator[tuple[Scores, Scores, Scores]]:
    """Yield each study's scores under each test. Its last member is the extreme patient."""
    for _ in range(N_REPEATS):
        X, y = population(2 * N_MEMBERS + N_SAMPLE, n_columns, random)
        last = N_MEMBERS - 1
        X[last] = np.where(np.cos(np.arange(n_columns)) > 0, BOUNDS[1], BOUNDS[0])  # the highest risk,
        y[last] = 0  # and no event
        members = rows_of(X[:N_MEMBERS], y[:N_MEMBERS], analysis)
        totals = released_by(analysis, members, random)
        distance = distance_of_the_last(totals, members, rows_of(X[:last], y[:last], analysis))
        of_the_extreme = with_all_others_known(np.full(N_MEMBERS, distance))
        yield *scores_of_records(totals, members, rows_of(X, y, analysis)), of_the_extreme


def share_confirmed(studies: Sequence[Scores], false_positives: float, random: np.random.Generator) -> float:
    """Draw each score's noise many times, or chance would move the share by more than a small epsilon allows."""
    without_noise, noise_sd = np.concatenate(studies, axis=2)
    members, others = (without_noise + noise_sd * random.normal(size=(N_DRAWS, *noise_sd.shape))).swapaxes(0, 1)
    return float(np.mean(members > np.quantile(others, 1 - false_positives)))


def most_allowed(epsilon: float, false_positives: float) -> float:
    """Return the most true positives of any test of an (epsilon, delta)-private study (Kairouz and others, 2015)."""
    by_the_positives = math.exp(epsilon) * false_positives + DEFAULT_DELTA
    by_the_negatives = 1 - math.exp(-epsilon) * (1 - false_positives - DEFAULT_DELTA)
    return min(by_the_positives, by_the_negatives)


def private_studies(population: Population, n_columns: int, false_positives: float, seed: int) -> str:
    load_on_demand(SITE_HALVES)
    stated = {"bounds": {f"x{column}": BOUNDS for column in range(n_columns)}, "levels": {"y": ["0", "1"]}}
    lines = []
    for strategy, settings in STUDIES.items():
        for epsilon in EPSILONS:
            analysis = analysis_of(study_with({"strategy": strategy, "epsilon": epsilon, **stated, **settings}))
            random = np.random.default_rng(seed)
            by_test = zip(*repeats(analysis, population, n_columns, random), strict=True)
            shares = [share_confirmed(studies, false_positives, random) for studies in by_test]
            shares.append(most_allowed(epsilon, false_positives))
            lines.append([f"`{strategy}`", f"{epsilon:g}", *(f"{share:.1%}" for share in shares)])
    header = ["study", "epsilon", "one record", "all others known", "an extreme patient", "the most allowed"]
    title = (
        f"Members confirmed with at most {false_positives:.0%} false positives, in private studies of {N_MEMBERS} "
        f"patients and {n_columns} columns"
    )
    return markdown(title, header, lines)
