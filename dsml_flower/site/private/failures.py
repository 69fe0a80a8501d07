"""What a private study is told when work on a site's rows fails. Even an error's type could depend on a patient."""

from collections.abc import Iterator
from contextlib import contextmanager

from dsml_flower.support.errors import RunError
from dsml_flower.support.log import site_log

CAUSE_WITHHELD = (
    "it failed, and a study with ⟦epsilon⟧ is not told why, since that could tell of a patient. The details are in its "
    "own log; ⟦verbose=True⟧ shows that of a simulated site."
)


@contextmanager
def cause_withheld(but_for: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Replace a failure with one fixed sentence, and keep its cause for the site's own log."""
    try:
        yield
    except but_for:
        raise
    except Exception as error:
        site_log.error("Work for a private study failed", exc_info=error)
        raise RunError(CAUSE_WITHHELD) from None
