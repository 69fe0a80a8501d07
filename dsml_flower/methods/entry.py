"""How a method presents itself to the command line and to the sites. `--help` imports this, so it stays light."""

from importlib import import_module
from typing import Any, NamedTuple

from dsml_flower.methods.settings import default_inner, settings_of, settings_with_values
from dsml_flower.support.declared_settings import Setting


class Entry(NamedTuple):
    """A method's line in the catalogue. Its two halves are named and not imported, since they are slow to load."""

    name: str  # What ⟦strategy⟧ calls it.
    settings_class: type  # The dataclass that declares its settings, and from which its own class inherits.
    server_module: str
    class_name: str
    site_module: str = ""
    message_prefixes: tuple[str, ...] = ()  # How the names that `site_module` registers begin.
    variant: tuple[str, Any] | None = None  # A setting that changes what is sent, which `check` and `compare` also try.

    @property
    def settings(self) -> dict[str, Setting]:
        """Its settings by name. A wrapper also has those of its default inner method."""
        settings = {setting.name: setting for setting in settings_of(self.settings_class)}
        for setting, _ in settings_with_values(default_inner(self.settings_class)):
            settings.setdefault(setting.name, setting)
        return settings

    def is_for(self, method_class: type) -> bool:
        """Return whether the class is this method. A user's subclass is not, since it may do something else."""
        if not self.server_module:
            return method_class is self.settings_class
        return issubclass(method_class, self.settings_class) and method_class.__module__.startswith("dsml_flower.")

    def method_class(self) -> Any:
        if not self.server_module:  # A method of one's own declares its settings in its own class.
            return self.settings_class
        return getattr(import_module(self.server_module), self.class_name)
