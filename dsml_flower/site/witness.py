"""What a rehearsal, which is a dry run of a study on one's own machine, sees of the gate."""

from collections.abc import Sequence

from dsml_flower.protocol.messages import Request


class Witness:
    """The hooks that the gate calls. A subclass can stop a site's work by raising, and can allow nothing.

    A real site has this class itself, whose hooks do nothing.
    """

    def admitted(self, site: str, request: Request) -> None:
        """The request has passed the rules that come before any work."""

    def answered(self, site: str, types: Sequence[str], withheld: Sequence[str]) -> None:
        """A message with requests of these types has been answered."""

    def failed(self, site: str, error: Exception) -> None:
        """The site sends an error in the place of a reply."""
