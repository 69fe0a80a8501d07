"""A note or a warning, with all that code needs to know of it. No code reads the sentence itself."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

# The codes that some code acts on. A warning from the audit of a file has its finding's kind as its code.
IMPUTED_AT_A_SITE = "imputed at a site"  # Its sites wholly lack its column. A manuscript's Methods say so.
MATCHED_NO_CELL = "matched no cell"  # One more site could hold the setting's value.
ROUNDED_CURVES = "rounded curves"  # A manuscript says so under their figure.
TOO_FEW_CLASSES = "too few classes"  # One more site could hold the class that is lacking.
UNCOUNTED_CLASS = "uncounted class"  # A total of the classes over all sites could settle the doubt.
UNKNOWN_LEVEL = "unknown level"  # Some cells were encoded as none of a category's levels.


class _NeverWritten:
    """Tells pydantic to write a text as empty, and to read it so. It can then be in no message and no record."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic import AfterValidator, PlainSerializer  # Not before it is needed, since `--help` imports this.

        def blank(text: str) -> str:
            return ""

        return handler.generate_schema(Annotated[str, AfterValidator(blank), PlainSerializer(blank)])


@dataclass(frozen=True)
class Notice:
    """A sentence for the user. Write one with `general` or `about`, so that it can be shared with the right sites."""

    text: str  # It quotes no cell that must stay with a file's owner. A setting is written ⟦name⟧.
    sites: tuple[str, ...] | None = None  # Those that it names or tells of. None means that this is not known.
    code: str = ""
    columns: tuple[str, ...] = ()  # Those in which it finds a fault, or that its code is about.
    setting: str = ""  # The one that it finds fault with, as ⟦name=value⟧.
    is_routine: bool = False  # It changes no reading of the result, so a summary has it only if it is verbose.
    # The fuller wording for whoever holds the tables, which may quote cells. It is only ever shown on their screen.
    owner_text: Annotated[str, _NeverWritten()] = field(default="", compare=False, repr=False)

    @classmethod
    def general(cls, text: str, **details: Any) -> Self:
        """Return a notice that tells nothing of any one site, and so may be shared with all."""
        return cls(text, (), **details)

    @classmethod
    def about(cls, sites: Iterable[str], text: str, **details: Any) -> Self:
        """Return a notice that names these sites. A site is sent it only if it names no other."""
        if isinstance(sites, str):
            raise TypeError(f"Notice.about takes a list of sites, as in [{sites!r}].")
        return cls(text, tuple(dict.fromkeys(sites)), **details)

    def __str__(self) -> str:
        return self.text

    def may_reach(self, site: str) -> bool:
        """Return whether it is known to tell of no site but this one."""
        return self.sites is not None and set(self.sites) <= {site}

    def for_owner(self) -> "Notice":
        """Return the notice in the owner's wording. The result is for the screen, and must not be saved or sent."""
        return replace(self, text=self.owner_text or self.text)

    def opened_by(self, opening: str) -> "Notice":
        """Return the notice with these words before each of its wordings."""
        owner_text = opening + self.owner_text if self.owner_text else ""
        return replace(self, text=opening + self.text, owner_text=owner_text)


def as_notices(remarks: Iterable[Notice | str]) -> list[Notice]:
    """Return the remarks as notices. Nobody knows which sites a plain sentence tells of, so none is sent it."""
    return [remark if isinstance(remark, Notice) else Notice(str(remark)) for remark in remarks]


def for_owner(notices: Iterable[Notice]) -> list[Notice]:
    """Return the notices in the wording for whoever holds the tables."""
    return [notice.for_owner() for notice in notices]
