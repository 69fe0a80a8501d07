"""A site, and its rows as one request sees them.

A site has *rules for the total* (`on_totals`) if its policy lets the rules on small numbers be judged on a masked total
over all sites. Otherwise it has *own rules*, which judge its own rows.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.disclosure.rare_values import NO_RARE_VALUES, Support
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, Sizes
from dsml_flower.disclosure.summaries import without_thin_columns
from dsml_flower.protocol.messages import Header
from dsml_flower.site import workspace
from dsml_flower.site.cohorts.memory import Memory, memory_in
from dsml_flower.site.ledger.sources import ONLY_TABLE, Source
from dsml_flower.site.witness import Witness
from dsml_flower.site.workspace import Remember, Value
from dsml_flower.support.lazy import cached_property
from dsml_flower.support.serialisation.json import to_json
from dsml_flower.tables.design import Design
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Outcome
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

CACHE_NAME = "table-cache.npz"


class Loaded(NamedTuple):
    """A site's table, as one study reads it."""

    table: Table
    digest: str  # changes when the data or the way it is read does
    file_digest: str | None = None  # SHA-256 of the file, for the audit log


class Reading(NamedTuple):
    """How a study asks for a site's table to be read."""

    options: ColumnOptions
    table: str | None  # its name, at a site that has several
    remember: Remember  # caches a value under a key, for the later trips of the run
    admit: Callable[[Sequence[str]], None]  # is given the columns before their cells are examined


@dataclass(frozen=True, kw_only=True)
class Site:
    """An institution's table and policy, and the settings of the process that answers for it."""

    name: str
    load: Callable[[Reading], Loaded]
    # Given a study's options and a table's name, it returns those options with the site's own added.
    options_for: Callable[[ColumnOptions, str | None], ColumnOptions] = lambda study, table: study
    source: Callable[[str | None], Source] = lambda table: ONLY_TABLE  # a table, as the privacy ledger knows it
    policy: Policy
    out: Path | None = None  # for its models and its audit log
    memory: Memory | None = None  # of the sets of patients that it has answered for
    jobs: int | None = None  # the cores that it may use
    device: str | None = None
    secret: bytes | None = field(default=None, repr=False)  # of its key, if that is not kept in `out`
    settings: str = ""  # a digest of its site.toml
    needs_approval: bool = False  # it is in a consortium, and answers only within what its operator has approved
    auto_approve: bool = False
    settings_that_vary: frozenset[str] = frozenset()  # a study's settings that one approval leaves free
    keep_copies: bool = False  # a readable one of each reply that leaves
    simulated: bool = False
    is_a_stand_in: bool = False  # in one site's rehearsal, for a site of which nothing is known
    # In a simulation that compares methods, the user holds all the data. The policy binds the fits, not the scoring.
    lends_held_back: bool = False
    average_only: bool = False  # Flower's privacy mods protect its SGD coefficients, so no other method may be run
    ledgers: dict[int, Any] = field(default_factory=dict, repr=False)  # by run, if it is simulated and has no folder
    witness: Witness = field(default_factory=Witness)  # by which a dry run watches the gate

    @property
    def held_back_policy(self) -> Policy:
        """The policy that binds the scoring of held-back rows."""
        return UNRESTRICTED if self.lends_held_back else self.policy


def simulated_folder(audit: str, name: str) -> Path:
    """Return a simulated site's output folder. Characters that are unsafe in a folder's name are percent-encoded."""
    folder_name = re.sub(r"^\.|[^\w .-]", lambda match: f"%{ord(match[0]):02X}", name)
    return Path(audit, folder_name)


def simulated_site(name: str, table: Callable[[], Table], policy: Policy, audit: str | None, secret: bytes) -> Site:
    """Return a site of a simulation, whose table is already typed and cannot change."""
    out = None if audit is None else simulated_folder(audit, name)
    return Site(
        name=name,
        load=lambda reading: Loaded(table(), name),
        source=lambda _: ONLY_TABLE if out is None else ONLY_TABLE._replace(export=table().digest()),
        policy=policy,
        out=out,
        memory=memory_in(out, policy),
        secret=secret,
        simulated=True,
    )


class Call(NamedTuple):
    """A request before any table is read."""

    site: Site
    run: int
    header: Header

    def load(self, admit: Callable[[Sequence[str]], None]) -> Loaded:
        """Load the site's table. `admit` is given the columns that are read, and raises if one is not allowed."""
        remember = partial(workspace.remember, self.run, self.site.name)
        options = replace(self.header.options, site=self.site.name)
        loaded = self.site.load(Reading(options, self.header.proposal.table, remember, admit))
        admit(loaded.table.columns_read())  # it may have been remembered
        return loaded


class _TrainingOutcomes(NamedTuple):
    row_indices: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Rows:
    """A site's table as one job of a study sees it.

    `X` and `y` are the training rows of the header's fold. A handler reaches held-back rows only by `table`.
    """

    site: Site
    run: int
    header: Header
    table: Table
    fingerprint: str = ""  # a digest of the run and the data. Without one, nothing is cached
    study_folder: Path | None = None  # in a consortium
    # The earlier runs from which its operator has let this very study differ by only a few patients.
    accepted_near: frozenset[str] = frozenset()
    stands_aside: bool = False  # the study leaves it too few patients, so `table` has no rows
    without_weighting: "Rows | None" = None  # the rows as the study agreed them, if the header has a `weighting`
    with_gaps: Table | None = None  # the table as it was read, if the header has an `imputation`

    @property
    def schema(self) -> Schema:
        if self.header.schema is None:
            raise ValueError("the request came before the columns were agreed")
        return self.header.schema

    @property
    def design(self) -> Design:
        return self.schema.design

    @property
    def outcome(self) -> Outcome:
        return self.schema.outcome

    @property
    def split(self) -> Split:
        return self.header.split

    @property
    def on_totals(self) -> bool:
        """Whether the rules on small numbers are for a masked total here. Only its own policy can grant that."""
        return self.site.policy.on_totals and bool(self.header.peers) and not self.header.own_rules

    @property
    def tells_roughly(self) -> bool:
        """Whether the site tells only the rough size of its table, in its first reply and in the list of sites.

        Under rules for the total it may take part with very few patients, and does not yet know if their number is safe
        to tell.
        """
        return self.site.policy.on_totals and not (self.header.own_rules or self.stands_aside)

    @property
    def min_cell(self) -> int:
        """The fewest of the site's own rows that may stand behind its part of a sum."""
        return 1 if self.on_totals else self.site.policy.min_group_rows

    @property
    def sizes(self) -> Sizes:
        """The site's own rows and patients, in training and in the smallest held-back part."""

        def measure() -> Sizes:
            split = Split() if self.site.lends_held_back else self.header.split
            return Sizes.of(self.table, split, None if self.header.schema is None else self.training_indices)

        return self.keep("sizes", measure)

    @property
    def has_enough_patients(self) -> bool:
        """Whether the site has enough patients for a result of its own."""
        return ENOUGH_PATIENTS.allows(self.sizes, self.site.policy)

    @property
    def support(self) -> Support:
        """The number of the site's own patients with each level, class and term of this job's model."""
        return self.keep("support", lambda: NO_RARE_VALUES.measure(self))

    @property
    def parts_laid_bare(self) -> list[np.ndarray]:
        """Masks of the rows whose sums a fold reveals: its training rows, and each fold's held-back rows.

        The latter follow by subtraction, as the sums over all rows less those over a fold's training rows.
        """
        if self.header.fold is None:
            return []
        masks = [self.header.trains_on(self.parts)]
        if not self.site.lends_held_back:
            masks += [np.isin(self.parts, fold) for fold in self.split.joined(self.header.joins)]
        return masks

    def remember(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return `compute()`, kept for later trips if there is room. It may depend only on `key` and these rows."""
        return self.keep(("a handler's", key), compute)

    def keep(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Do as `remember` does, for the site's own code, under keys that no handler shares."""
        if not self.fingerprint:
            return compute()
        return workspace.remember(self.run, self.site.name, (self._job_digest, key), compute)

    @cached_property
    def _job_digest(self) -> bytes:
        """A digest of everything that a kept value can depend on."""
        header = to_json(Header, self.header)
        about = f"{self.fingerprint} {self.stands_aside} {self.site.policy} {self.site.settings} {header}"
        return hashlib.sha256(about.encode()).digest()

    @cached_property
    def parts(self) -> np.ndarray:
        """The part of the split that each row of `table` is in."""
        return self.keep("parts", lambda: self.header.split.parts(self.table))

    @cached_property
    def _training_outcomes(self) -> _TrainingOutcomes:
        def choose() -> _TrainingOutcomes:
            y = self.schema.encode_outcome(self.table)
            row_indices = np.flatnonzero(self.outcome.usable(y) & self.header.trains_on(self.parts))
            return _TrainingOutcomes(row_indices, y[row_indices])

        return self.keep("y", choose)

    @property
    def training_indices(self) -> np.ndarray:
        """The indices in `table` of the training rows.

        A class that no site's policy would name is unknown, and its rows are left out.
        """
        return self._training_outcomes.row_indices

    @property
    def y(self) -> np.ndarray:
        """The encoded outcome of each training row."""
        return self._training_outcomes.y

    @property
    def frequency_weights(self) -> np.ndarray:
        """Each training row's value in the column of weights, or else 1. They may also be sampling weights."""
        name = self.schema.options.weights
        return np.ones(len(self.y)) if name is None else self.table.column(name).values[self.training_indices]

    @cached_property
    def weights(self) -> np.ndarray:
        """Each training row's frequency weight, times the weight of its class."""
        if not self.outcome.weights:
            return self.frequency_weights
        return self.frequency_weights * np.array(self.outcome.weights)[self.y]

    @property
    def training(self) -> Table:
        """The training rows, as a table."""
        return self.table if len(self.training_indices) == self.table.n_rows else self.table.take(self.training_indices)

    @cached_property
    def X(self) -> np.ndarray:
        """The design matrix of the training rows. A column that too few patients have counts as missing."""

        def encode() -> np.ndarray:
            table = without_thin_columns(self.training, self.min_cell)
            return self.design.encode(table)[0]

        return self.keep("X", encode)

    @property
    def cluster_parts(self) -> np.ndarray:
        """For each training row, the part within which it is clustered when rows are replaced by cluster means.

        Two folds' means of nearly the same rows would reveal the rest, so a policy keeps each cluster within one part.
        Without one, all rows count as part 0. This has nothing to do with clustered standard errors.
        """
        parts = self.parts[self.training_indices]
        if self.site.held_back_policy.min_group_rows > 1:
            return parts
        return np.zeros_like(parts)
