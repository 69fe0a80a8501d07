"""The two ways a run can end badly. Their text is written for people and holds no cell value."""

from importlib.util import find_spec


class InputError(ValueError):
    """A file or an option must be corrected (exit status 2).

    `private` may quote cells. It is shown to the person who owns the file, and only `public` may leave a site.
    """

    def __init__(self, public: str, private: str = "") -> None:
        super().__init__(f"{public} {private}".strip())
        self.public = public
        self.private = private

    def at(self, place: str) -> "InputError":
        """The same error, opened by the name of the site or file it belongs to."""
        return InputError(f"{place}: {self.public}", self.private)


class RunError(RuntimeError):
    """The run failed although its input looked right (exit status 1)."""


def require_extra(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs the '{extra}' extra. Install it with: pip install 'dsml-flower[{extra}]' "
            f"(in a checkout: pip install '.[{extra}]')"
        )
