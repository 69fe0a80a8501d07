"""The messages that open and close a study with differential privacy. No patient's rows can change their replies."""

from typing import Annotated

from pydantic import PositiveInt

from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Peer, Reply, Request
from dsml_flower.protocol.offers import Offer
from dsml_flower.support.serialisation.arrays import Arrays


class Opening(Reply, name="private.Opening"):
    """A site's first reply. It has no count, size, level, digest or finding."""

    columns: Annotated[tuple[str, ...], Discloses("names", "the names of the study's columns")]
    peer: Annotated[Peer, Discloses("names", "its public key")]
    sites_needed: Annotated[PositiveInt, Discloses("names", "its terms for masking")]
    mask_with: Annotated[tuple[str, ...], Discloses("names", "its terms for masking")]  # as its policy has them
    offer: Annotated[Offer, Discloses("names", "whether its budget allows the study, and whether it has it stored")]


class Open(Request[Opening], name="private.Open"):
    """Asks a site whether it can take part. It spends nothing."""

    doing = "opening the private study"
    is_private = True

    among: tuple[str, ...] = ()  # the study's sites, if it names them. Any other tells only its name

    def is_for(self, site: str) -> bool:
        return not self.among or site in self.among


class ModelKept(Reply, name="private.ModelKept"):
    """An empty acknowledgement. It is no `Delivered`, since a yes to that also covers a site's own results."""


class DeliverPrivately(Request[ModelKept], name="private.Deliver"):
    """Gives a site the finished model to store. Unlike `Deliver`, it reads no rows."""

    doing = "delivering the model"
    reads_table = False
    is_private = True
    ends_run = True

    arrays: Arrays
