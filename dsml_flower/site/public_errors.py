"""What a site logs of an error, and the form of it that may leave."""

from typing import Any

from dsml_flower.disclosure.cohorts import NearEarlierStudy
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.protocol import wire
from dsml_flower.protocol.wire import ErrorCode
from dsml_flower.support.errors import InputError, LabelIsMeasurement, RunError
from dsml_flower.support.log import site_log


class NotNamed(Refusal):
    """The study is among other sites, and leaves this one out."""

    def __init__(self) -> None:
        RunError.__init__(self, "the study does not name it, so it told only its name.")
        self.rule = "not named"


def as_error(error: Exception, site_name: str) -> Any:
    """Log the error at the site, and return what is sent in place of a reply."""
    _log(error)
    code, text = _public_form(error)
    return wire.encode_error(code, site_name, text)


def _log(error: Exception) -> None:
    """Write the error to the site's own log, at a level that says whether its operator need act."""
    if isinstance(error, NotNamed):
        return
    if isinstance(error, LabelIsMeasurement):  # It is no fault of the site's, and its operator has nothing to do.
        site_log.info("The study asks for classes, but %s", error)
    elif isinstance(error, InputError | RunError):
        site_log.error("%s", error)
    else:
        site_log.error("A handler failed", exc_info=error)


def _public_form(error: Exception) -> tuple[ErrorCode, str]:
    """Return the error's code and the text that may leave. We wrote it, since a library's message may quote a cell."""
    if isinstance(error, NotNamed):
        return ErrorCode.NOT_NAMED, error.text
    if isinstance(error, LabelIsMeasurement):
        return ErrorCode.MEASUREMENT, error.unspelled_public
    if isinstance(error, NearEarlierStudy):
        return ErrorCode.NEAR, error.text
    if isinstance(error, InputError):
        return ErrorCode.BAD_INPUT, error.unspelled_public
    if isinstance(error, Refusal):
        return ErrorCode.REFUSED, error.text
    if isinstance(error, RunError):
        return ErrorCode.FAILED, error.text
    cause = "it ran out of memory" if isinstance(error, MemoryError) else f"it failed with {type(error).__name__}"
    return ErrorCode.FAILED, f"{cause}. The details are in its own log; ⟦verbose=True⟧ shows that of a simulated site."
