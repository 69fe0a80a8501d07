"""What a study must know of a method before it asks any site."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from dsml_flower.families import Family
from dsml_flower.protocol.declarations import Kind, kinds_of
from dsml_flower.protocol.messages import Reply
from dsml_flower.tables.options import ColumnOptions

Replies = tuple[type[Reply], ...]


@dataclass(frozen=True, kw_only=True)
class Needs:
    """A method's replies, and the studies that it suits. The defaults are those of a classifier with probabilities."""

    # What the sites will send, so that they can say beforehand whether their policies allow it.
    replies: Replies = ()
    replies_if_weighted: Replies = ()
    replies_if_masked: Replies = ()
    replies_by_options: Callable[[ColumnOptions], Replies] | None = None  # Those that only some studies ask for.
    private_replies: Replies = ()  # Those of `train_privately`. A study with ⟦epsilon⟧ asks for none of the others.

    # What it can fit.
    families: tuple[str, ...] | None = None  # By name. None stands for those that any classifier suits.
    takes_weights: bool = False  # Its handlers heed `rows.weights`.
    takes_any_formula: bool = False  # Also one without an intercept, and a second one to test against.
    imputes: bool = False  # It fills missing values by multiple imputation, if the study asks for that.

    # What its model is.
    gives_probabilities: bool = True
    gives_estimates: bool = False  # Its coefficients are reported, so no level may be merged or filled in silence.
    has_a_column_for_each_level: bool = True  # So a category of many levels takes much memory.
    is_scale_free: bool = False  # Its fit is the same however the columns are scaled.

    # What the disclosure rules must allow for, beyond the declarations of its replies.
    shows_site_models: bool = False  # It sends a model of one site's rows, which no total can hide.
    fits_cells: bool = False  # It sums over cells that it has judged, and can go without a column that it may not use.
    fits_site_intercepts: bool = False
    fits_each_term_alone: bool = False
    is_protected_by_flower: bool = False  # A privacy wrapper or SecAgg+ works on each site's own reply.

    # How far `check` runs it.
    is_slow: bool = False  # Its trips after the first are costly, and meet no new rule.
    slow_replies: Replies = ()  # These can take hours at a large site.

    @property
    def kinds(self) -> set[Kind]:
        """The kinds of disclosure among its replies."""
        return set(kinds_of(*self.replies))

    def in_a_private_study(self) -> "Needs":
        """Return them with the private replies in the place of all others."""
        return replace(
            self, replies=self.private_replies, replies_if_weighted=(), replies_if_masked=(), replies_by_options=None
        )

    def suits(self, family: Family) -> bool:
        if self.families is None:
            return family.suits_classifiers
        return family.name in self.families
