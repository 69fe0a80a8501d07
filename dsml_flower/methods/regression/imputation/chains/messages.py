"""The requests of the chained equations. `tables/chained/layout.py` explains lines, units and modifiers."""

from typing import Annotated

import numpy as np

from dsml_flower.methods.regression.imputation.gaps import messages as gap_messages
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.gap_cover import Cover
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.tables.chained.layout import Layout, crossed_columns
from dsml_flower.tables.chained.outcome import count_groups
from dsml_flower.tables.chained.plan import Plan, Source, sources_of
from dsml_flower.tables.schema import Schema

# The two levels of effects, by their place in a reply.
SITES = 0
CLUSTERS = 1


class Structure(Sums):
    """What decides the equations' form. A site whose own rules withhold some counts says so in `withheld`."""

    patients: Annotated[
        np.ndarray,
        Discloses("counts", "the patients with each outcome, also by level of an interaction, and with several rows"),
    ]
    withheld: Annotated[np.ndarray, Discloses("counts", "how many sites withhold these", of_sites=True)]
    varying: Annotated[
        np.ndarray, Discloses("counts", "at how many sites each column varies within a patient", of_sites=True)
    ]


class FindStructure(SumsRequest[Structure], name="chains.FindStructure"):
    """The counts are of the outcome's groups, the clusters of several rows, and then each of `crossed_classes`."""

    doing = "planning the imputation"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_groups = count_groups(schema)
        n_counts = n_groups + 1 + n_groups * sum(source.n_classes for source in crossed_classes(schema))
        return {"patients": (n_counts,), "withheld": (n_counts,), "varying": (len(sources_of(schema)),)}


def crossed_classes(schema: Schema) -> list[Source]:
    """Return the columns of classes that are in an interaction."""
    crossed = {name for name, _ in crossed_columns(schema)}
    return [source for name, source in sources_of(schema).items() if name in crossed and source.n_classes]


class SweepSums(Sums):
    """Sums over all the completed rows. Each array's first axis is the chain, or the chain and the block."""

    information: Annotated[
        np.ndarray,
        Discloses("hessians", "the cross-products of the completed columns and the outcome, with noise", is_stack=True),
    ]
    scores: Annotated[np.ndarray, Discloses("gradients", "the imputation models' gradients, with noise")]
    squares: Annotated[np.ndarray, Discloses("moments", "the imputation models' squared residuals")]
    dispersion: Annotated[np.ndarray, Discloses("moments", "the outcome's squared residuals, with noise")]
    effects: Annotated[
        np.ndarray, Discloses("moments", "the sums and squares of the sites' and the patients' drawn intercepts")
    ]
    sites: Annotated[np.ndarray, Discloses("counts", "how many sites are behind those", of_sites=True)]
    clusters: Annotated[np.ndarray, Discloses("counts", "how many patients or other groups are behind those")]
    imputed: Annotated[np.ndarray, Discloses("moments", "the sum and the squares of each column's imputed values")]
    imputed_patients: Annotated[np.ndarray, Discloses("counts", "the patients with an imputed value of each column")]


class SumSweep(SumsRequest[SweepSums], name="chains.SumSweep"):
    """Replay each chain through `draws`, and sum what its next parameters are drawn from."""

    doing = "imputing"

    plan: Plan
    cover: Cover
    draws: np.ndarray  # by chain, sweep and parameter
    points: np.ndarray  # by chain and parameter: where the gradients are taken

    @property
    def schemas(self) -> tuple[Schema, ...]:
        return (self.plan.schema,)

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        layout = Layout(self.plan)
        n_chains = len(self.points)
        n_equations = len(layout.equations)
        n_lines = sum(equation.source.width for equation in layout.equations)
        return {
            "information": (n_chains * count_blocks(layout), layout.width, layout.width),
            "scores": (n_chains, n_lines + layout.n_functions, layout.width),
            "squares": (n_chains, n_equations),
            "dispersion": (n_chains, 2),  # a numerator and a denominator, if the outcome's model has one
            "effects": (n_chains, 2, n_lines + n_equations),  # by level: each equation's sums, and then its squares
            "sites": (n_chains, n_equations),
            "clusters": (n_chains, n_equations),
            "imputed": (n_chains, n_equations, 3),  # the cells, their sum and their squares
            "imputed_patients": (n_chains, n_equations),
        }


def count_blocks(layout: Layout) -> int:
    """Return the matrices of one chain: the plain cross-products, the blocks of each other equation, the outcome's."""
    n_of_equations = sum(len(equation.class_pairs) for equation in layout.equations if not equation.has_plain_products)
    return 1 + n_of_equations + layout.n_functions


REPLIES = (*gap_messages.REPLIES, Structure, SweepSums)
