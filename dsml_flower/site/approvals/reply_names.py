"""The names by which a proposal and a stored approval know the types of reply."""

from collections.abc import Iterable, Iterator

from dsml_flower.protocol.messages import Reply
from dsml_flower.site.handlers import load_all
from dsml_flower.support.errors import RunError
from dsml_flower.support.installed import load_installed
from dsml_flower.support.text import quoted

_OUR_MODULES = "dsml_flower."


def name_of(reply: type[Reply]) -> str:
    return without_our_module(f"{reply.__module__}.{reply.__qualname__}")


def without_our_module(name: str) -> str:
    """Our own types go by their class alone, so that they can move. Approvals of format 1 name the module too."""
    return name.rpartition(".")[2] if name.startswith(_OUR_MODULES) else name


def installed_replies() -> dict[str, type[Reply]]:
    load_all()
    return {name_of(reply): reply for reply in _below(Reply)}


def replies_named(names: Iterable[str], strategy: object = None) -> list[type[Reply]]:
    """Return the types of reply with these names. A name is looked up among those installed, and never imported.

    `strategy` is the method that asks for them, for the message if any is not installed.
    """
    wanted = [without_our_module(name) for name in names]
    installed = installed_replies()
    if not set(wanted) <= set(installed):
        load_installed()
        installed = installed_replies()
    missing = [name for name in wanted if name not in installed]
    if missing:
        method = "the study's method" if strategy is None else f"the method {quoted(str(strategy))}"
        raise RunError(
            f"it does not have {method}, whose reply {quoted(missing[0])} is unknown here. Install the package that "
            "provides it, in the coordinator's version."
        )
    return [installed[name] for name in wanted]


def _below(kind: type[Reply]) -> Iterator[type[Reply]]:
    """Yield every subclass, at any depth."""
    for child in kind.__subclasses__():
        yield child
        yield from _below(child)
