"""The messages of a mixed model. A reply holds only sums over a site's groups, and no group's effect.

The derivatives in the variances are in the packed entries (see `symmetric`) of each term's `levels.Covariance`.
"""

from typing import Annotated

import numpy as np
from pydantic import NonNegativeInt

from dsml_flower.disclosure.group_sizes import Band
from dsml_flower.families import family_named
from dsml_flower.methods.regression.mixed.bands.messages import BandObjections, BandProducts, SizeCounts
from dsml_flower.methods.regression.mixed.symmetric import packed_size
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Body, Reply, Sums, SumsRequest
from dsml_flower.tables.formula.random_design import random_columns
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.schema import Schema

# A site that cannot compute its sums at a wild trial sends this loss and zeros. An error would name it.
HOPELESS_LOSS = 2.0**50

_SITES_MEANS = Discloses("moments", "how the sites' means differ, from which each one's follow if the sites are few")
# It is 0 without a column of groups. A count of the sites would tell one with a few rows from one with none.
_GroupCounts = Annotated[np.ndarray, Discloses("moments", "the number of groups within the sites")]
_Precisions = Annotated[np.ndarray, Discloses("moments", "sums over the groups of how much each tells of its effects")]
_Products = Annotated[
    np.ndarray,
    Discloses(
        "hessians",
        "sums of products of columns and outcome at trial variances, and how they change with those",
        is_stack=True,
    ),
    _SITES_MEANS,
    Discloses("moments", "the means of the groups of each size, where a policy joins a rare size to its neighbours"),
]


class MarginalDerivatives(Sums):
    loss: Annotated[np.ndarray, Discloses("gradients", "how badly a trial model fits (its loss)")]
    pearson: Annotated[np.ndarray, Discloses("gradients", "how badly a trial model fits (its loss)")]  # of a count
    gradient: Annotated[np.ndarray, Discloses("gradients", "sums that show how to improve it (its gradient)")]
    hessian: Annotated[np.ndarray, Discloses("hessians", "sums of products of columns at that model (its Hessian)")]
    precisions: Annotated[_Precisions, _SITES_MEANS]
    information: _Precisions  # on the variances, as it would be expected of a linear model with the rows' curvatures
    groups: _GroupCounts


class MarginalProducts(Sums):
    """The fields of `products.Products`."""

    log_determinant: _Precisions
    determinant_gradient: _Precisions
    determinant_hessian: _Precisions
    products: _Products
    first: _Products
    second: _Products
    banding_sites: Annotated[
        np.ndarray, Discloses("counts", "how many sites weigh a group as of another size", of_sites=True)
    ]
    groups: _GroupCounts


class AtVariances(Body):
    """The random terms are those of the schema's design."""

    references: dict[str, NonNegativeInt]  # the position of each category's reference level
    columns: tuple[NonNegativeInt, ...]  # of the fixed effects that are fitted
    roots: np.ndarray  # of the terms' covariances, as one block-diagonal matrix
    bases: np.ndarray  # likewise

    def orders(self, schema: Schema) -> list[int]:
        """Return each term's number of effects."""
        return [len(random_columns(term, schema.design, self.references)) for term in schema.design.random]

    def n_entries(self, schema: Schema) -> int:
        return sum(map(packed_size, self.orders(schema)))


class DifferentiateMarginal(AtVariances, SumsRequest[MarginalDerivatives], name="newton.DifferentiateMarginal"):
    doing = "summing the mixed model's gradients and Hessians"

    point: np.ndarray  # the fixed effects of `columns`
    by_quadrature: bool  # which is only for one effect. Otherwise the approximation is Laplace's

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_entries = self.n_entries(schema)
        size = len(self.columns) + n_entries
        return {
            "loss": (1,),
            "pearson": (1,),
            "gradient": (size,),
            "hessian": (size, size),
            "precisions": (n_entries,),
            "information": (n_entries, n_entries),
            "groups": (1,),
        }


class SumMarginalProducts(AtVariances, SumsRequest[MarginalProducts], name="newton.SumMarginalProducts"):
    doing = "summing the mixed model's products"

    bands: tuple[Band, ...] = ()  # of the finest groups' sizes. Each is from the total of `CountSizes`

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_entries = self.n_entries(schema)
        size = len(self.columns) + 1
        return {
            "log_determinant": (1,),
            "determinant_gradient": (n_entries,),
            "determinant_hessian": (n_entries, n_entries),
            "products": (size, size),
            "first": (n_entries, size, size),
            "second": (packed_size(n_entries), size, size),
            "banding_sites": (1,),
            "groups": (1,),
        }


def replies_of_mixed_models(options: ColumnOptions) -> tuple[type[Reply], ...]:
    """Return what a study's random terms add to the replies of a regression."""
    if not options.formulas().all_random():
        return ()
    if family_named(options.family).is_least_squares:
        return SizeCounts, BandProducts, BandObjections, MarginalProducts
    return SizeCounts, MarginalDerivatives
