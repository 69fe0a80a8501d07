"""The two ways a run can end badly."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from dsml_flower.support.setting_names import spelled


class _Spelled(Exception):
    """`text` has the settings as ⟦name⟧, so that whoever shows it can spell them."""

    def __init__(self, text: object = "", *others: object) -> None:
        self.text = str(text)
        super().__init__(spelled(self.text), *others)

    def __str__(self) -> str:
        return spelled(self.text)


class InputError(_Spelled, ValueError):
    """A file or an option must be corrected (exit status 2).

    `private` may quote cells. It is shown to the person who owns the file, and only `public` may leave a site.
    """

    def __init__(self, public: str, private: str = "") -> None:
        super().__init__(f"{public} {private}".strip())
        self.unspelled_public = public

    @property
    def public(self) -> str:
        return spelled(self.unspelled_public)

    def at(self, place: str) -> "InputError":
        """The same error, opened by the name of the site or file it belongs to."""
        return self._worded(f"{place}: {self.unspelled_public}", f"{place}: {self.text}")

    @classmethod
    def joined(cls, errors: Sequence["InputError"], most: int = 12) -> "InputError":
        more = [cls(f"... and {len(errors) - most} more.")] if len(errors) > most else []
        shown = [*errors[:most], *more]
        return cls._worded(
            "\n".join(error.unspelled_public for error in shown), "\n".join(error.text for error in shown)
        )

    @classmethod
    def _worded(cls, public: str, whole: str) -> "InputError":
        error = cls(whole)
        error.unspelled_public = public
        return error


class LabelIsMeasurement(InputError):
    """The label was read as classes, and plainly holds none. A study that named no model fits a gaussian one."""


class RunError(_Spelled, RuntimeError):
    """The run failed although its input looked right (exit status 1). Its text holds no cell value."""


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs the '{extra}' extra. Install it with: pip install 'dsml-flower[{extra}]' "
            f"(in a checkout: pip install '.[{extra}]')"
        )


def import_extra(module: str, extra: str, purpose: str) -> Any:
    require_extra(module, extra, purpose)
    try:
        return import_module(module)
    except Exception as error:  # a missing library or a clash of versions can raise anything
        raise InputError(
            f"{purpose} needs {module}, which is installed but cannot be imported. Uninstall {module}, then: "
            f"pip install 'dsml-flower[{extra}]' (in a checkout: pip install '.[{extra}]').",
            f"The import failed with {type(error).__name__}: {error}",
        ) from error
