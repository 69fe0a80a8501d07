"""What the opening of a private study may see of a site's table: the names of its columns."""

from collections.abc import Sequence
from typing import NamedTuple

from dsml_flower.site.site import Call
from dsml_flower.tables.table import Table


class Heading(NamedTuple):
    """Given, in place of rows, to a handler whose reply has no noise."""

    call: Call
    columns_read: Sequence[str]  # by this study
    offered: Sequence[str]  # all that a study could use

    @classmethod
    def of(cls, call: Call, table: Table) -> "Heading":
        return cls(call, table.columns_read(), table.origin.offered)
