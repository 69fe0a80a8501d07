"""How a method presents itself to the command line and to the sites. `--help` imports this, so it stays light."""

from typing import Any, NamedTuple


class Setting(NamedTuple):
    """A field of the method's class that is also a flag and a key of study.toml."""

    type: Any
    value: str  # its name in the help
    help: str
    varies: bool = False  # it may vary under one approval; otherwise another value is a new request


class Entry(NamedTuple):
    server: str  # "module.Class", within the method's folder
    names: tuple[str, ...]  # how the names that its site half registers begin
    settings: dict[str, Setting]
    variant: tuple[str, Any] | None = None  # a setting that changes what is sent, which `check` and `compare` also try
    cases: tuple[str, ...] = ()  # subclasses in the same module, which Python users get too


SEARCHED = ("C", "gamma", "learning_rate", "l2", "landmarks")  # these take lists, of which a study chooses

KERNEL_SETTINGS = {
    "C": Setting(float, "X", "the inverse penalty (1)", varies=True),
    "kernel": Setting(str, "NAME", "rbf (default), linear, poly or sigmoid", varies=True),
    "gamma": Setting(float | str, "X", "a number, scale (default) or auto", varies=True),
    "degree": Setting(int, "N", "of the poly kernel (3)", varies=True),
    "coef0": Setting(float, "X", "of the poly and sigmoid kernels (0)", varies=True),
}
