"""The settings of `auto`."""

from dataclasses import dataclass

from dsml_flower.support.declared_settings import setting


@dataclass(kw_only=True, eq=False)
class AutoSettings:
    pairs: int | None = setting(None, "N", "most pairs of columns (as many as help)", varies=True)
