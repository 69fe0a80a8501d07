"""How many observed cells the sites set aside and impute too, as a recipe of imputation carries it."""

from dataclasses import dataclass, field

from dsml_flower.disclosure.hidden_gaps import SetAside


@dataclass(frozen=True)
class Cover:
    """What hides the gaps of all sites together. A site with its own rules may set more aside, by its own counts."""

    columns: dict[str, SetAside] = field(default_factory=dict, hash=False)  # for each incomplete column
    sets_aside: bool = False  # Some site may set cells aside, so that the chains draw different ones.
    at_each_site: bool = False  # Each site is to give figures of its own rows, in which no other's gaps hide its own.
