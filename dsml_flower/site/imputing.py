"""A site's replay of the chained equations. The imputed values follow from its own rows and the recipe, and stay here.

Each chain is worked by itself, from the start or from where the workspace has it, so that a restarted site draws the
same values to the last digit.
"""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from dsml_flower.protocol.gap_cover import Cover
from dsml_flower.protocol.imputation import Imputation
from dsml_flower.protocol.messages import Header
from dsml_flower.site.gap_cells import cells_to_draw, private_seed
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.support.serialisation.json import to_json
from dsml_flower.tables.chained.chain import Chain, new_chain, swept
from dsml_flower.tables.chained.frame import Frame
from dsml_flower.tables.chained.plan import Plan
from dsml_flower.tables.gaps import values_of, with_values
from dsml_flower.tables.table import Table

# The streams of random numbers that a chain has in each sweep.
_FOR_CELLS = 0
FOR_SUMS = 1
_DECIMALS_IN_A_SEED = 4  # of a parameter. Engines and masks change only much later digits.


@dataclass
class _Latest:
    """How far a chain has been replayed. Every sweep's cells take the same room, so they replace the last one's."""

    chain: Chain
    n_sweeps: int
    digest: bytes  # of the draws that led here


class Replay:
    """The chains of one job at a site. Only its training rows are completed."""

    def __init__(self, rows: Rows, plan: Plan, cover: Cover) -> None:
        if plan.schema.options != rows.header.options:
            raise RunError("it was asked to impute under other settings than the study's.")
        self.rows = _as_the_chains_saw(rows, plan)
        self._cover = cover
        self._key = ("chains", to_json(Plan, plan), to_json(Cover, cover))
        self.frame = self.rows.keep(self._key, lambda: Frame(self.rows.training, plan))
        self._secret = self.rows.keep((self._key, "secret"), lambda: private_seed(self.rows))

    def random(self, index: int, draws: np.ndarray, stream: int) -> np.random.Generator:
        """Return the generator of a chain after these `draws`. Only the holder of the site's values can build it.

        Two studies with nearly the same parameters and the same random numbers would draw the same classes but for a
        patient or two, and their totals would differ by those rows. So the parameters are part of the seed.
        """
        rounded = np.round(draws[-1], _DECIMALS_IN_A_SEED) + 0.0  # This turns -0.0 into 0.0.
        of_parameters = int.from_bytes(_digest_of(rounded), "little")
        return np.random.default_rng([self._secret, self.rows.split.seed, index, len(draws), stream, of_parameters])

    def chain(self, index: int, draws: np.ndarray) -> Chain:
        """Return a chain after a sweep under each row of `draws`."""
        layout = self.frame.layout
        if draws.ndim != 2 or draws.shape[1] != layout.n_parameters:
            raise RunError("it was sent parameters that do not fit the imputation models.")
        latest = self.rows.keep((self._key, index), lambda: self._start(index))
        if latest.digest != _digest_of(draws[: latest.n_sweeps]):
            latest = self._start(index)
        chain = latest.chain
        for sweep in range(latest.n_sweeps, len(draws)):
            random = self.random(index, draws[: sweep + 1], _FOR_CELLS)
            chain = swept(self.frame, chain, draws[sweep], random)
        latest.chain = chain
        latest.n_sweeps = len(draws)
        latest.digest = _digest_of(draws)
        return chain

    def _start(self, index: int) -> _Latest:
        in_table = cells_to_draw(self.rows, self._cover, index)
        to_draw = {name: mask[self.rows.training_indices] for name, mask in in_table.items()}
        return _Latest(new_chain(self.frame, to_draw), 0, _digest_of(np.empty(0)))


def completed(rows: Rows, imputation: Imputation) -> Table:
    """Return the site's table, with the gaps of its training rows as this imputation fills them."""
    if not rows.table.n_rows:
        return rows.table
    schema = imputation.plan.schema
    replay = Replay(rows, imputation.plan, imputation.cover)
    chain = replay.chain(imputation.chain, np.array(imputation.draws))
    observed = values_of(rows.table, schema)
    values = {}
    for equation, cells in zip(replay.frame.layout.equations, chain, strict=True):
        source = equation.source
        values[source.name] = observed[source.name].copy()
        values[source.name][replay.rows.training_indices[cells.row_indices]] = source.values_of(cells.lines)
    drawn = tuple(rows.table.patients(replay.rows.training_indices[cells.row_indices]) for cells in chain)
    return replace(with_values(rows.table, schema, values), imputed_patients=drawn)


def _as_the_chains_saw(rows: Rows, plan: Plan) -> Rows:
    """Return the rows under a header that says only which they are, so that every model of a job shares one replay."""
    header = rows.header
    plain = Header(
        options=header.options,
        split=header.split,
        fold=header.fold,
        also=header.also,
        joins=header.joins,
        schema=plan.schema,
        peers=header.peers,
        own_rules=header.own_rules,
        census=header.census,
    )
    return replace(rows, header=plain)


def _digest_of(draws: np.ndarray) -> bytes:
    return hashlib.sha256(draws.tobytes()).digest()
