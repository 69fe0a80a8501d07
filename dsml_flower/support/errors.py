"""The two ways a run can end badly."""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from dsml_flower.support.notices import Notice
from dsml_flower.support.setting_names import spelled


class _Spelled(Exception):
    """An error that names settings. `text` has them as ⟦name⟧, so that whoever shows it can spell them.

    To *spell* ⟦min_sites⟧ is to write it as its reader would type it: as a flag, a key of study.toml or a keyword.
    """

    is_of_a_fold = False  # It arose in a fit that holds back some parts of the rows.

    def __init__(self, text: object = "", *others: object) -> None:
        self.text = str(text)
        super().__init__(spelled(self.text), *others)

    def __str__(self) -> str:
        return spelled(self.text)


class InputError(_Spelled, ValueError):
    """A file or an option must be corrected (exit status 2).

    `private` may quote cells. It is shown to the person who owns the file, and only `public` may leave a site.
    `columns` are those of a table that are at fault.
    """

    def __init__(self, public: str, private: str = "", *, columns: Sequence[str] = ()) -> None:
        super().__init__(f"{public} {private}".strip())
        self.unspelled_public = public
        self.columns = tuple(columns)

    @property
    def public(self) -> str:
        return spelled(self.unspelled_public)

    def at(self, place: str) -> "InputError":
        """The same error, opened by the name of the site or file it belongs to."""
        error = self._worded(f"{place}: {self.unspelled_public}", f"{place}: {self.text}")
        error.columns = self.columns
        return error

    def as_notice(self) -> Notice:
        """Return the error as an entry in a list of problems."""
        return Notice(self.unspelled_public, columns=self.columns, owner_text=self.text)

    @classmethod
    def joined(cls, errors: Sequence["InputError"], most: int = 12) -> "InputError":
        """Return one error with a line for each of the first `most`, and a count of the rest."""
        shown = list(errors[:most])
        if len(errors) > most:
            shown.append(cls(f"... and {len(errors) - most} more."))
        public = "\n".join(error.unspelled_public for error in shown)
        whole = "\n".join(error.text for error in shown)
        return cls._worded(public, whole)

    @classmethod
    def _worded(cls, public: str, whole: str) -> "InputError":
        """Return an error whose owner reads `whole`, and of which only `public` may leave a site."""
        error = cls(whole)
        error.unspelled_public = public
        return error


class LabelIsMeasurement(InputError):
    """The label was read as classes, and plainly holds none. A study that named no model fits a gaussian one."""


class RunError(_Spelled, RuntimeError):
    """The run failed although its input looked right (exit status 1). Its text holds no cell value."""


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise InputError, saying which extra to install, unless `module` is installed."""
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs the '{extra}' extra. Install it with: pip install 'dsml-flower[{extra}]' "
            f"(in a checkout: pip install '.[{extra}]')"
        )


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional dependency, or raise an InputError that says how to install or mend it."""
    require_extra(module, extra, purpose)
    try:
        return import_module(module)
    except Exception as error:  # a missing library or a clash of versions can raise anything
        raise InputError(
            f"{purpose} needs {module}, which is installed but cannot be imported. Uninstall {module}, then: "
            f"pip install 'dsml-flower[{extra}]' (in a checkout: pip install '.[{extra}]').",
            f"The import failed with {type(error).__name__}: {error}",
        ) from error
