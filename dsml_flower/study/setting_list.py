"""All settings in one list, as flags and study.toml have them: a study's own, and those of every method."""

from collections import defaultdict
from dataclasses import replace
from functools import cache, reduce
from operator import or_
from typing import Any

from dsml_flower.methods.catalogue import all_strategies, reserve_names
from dsml_flower.study.setting_groups import GROUPS, Texts
from dsml_flower.support.declared_settings import Setting, declared_settings

OF_THE_STUDY = frozenset(setting.name for group in GROUPS.values() for setting in declared_settings(group))
_OF_THE_COMMANDS = ("study", "study_file", "verbose", "seeds", "help", "format_version")  # These flags are no settings.

reserve_names([*OF_THE_STUDY, *_OF_THE_COMMANDS])


@cache
def all_settings() -> tuple[Setting, ...]:
    settings: list[Setting] = []
    for group, declaring_class in GROUPS.items():
        settings += [replace(setting, group=group) for setting in declared_settings(declaring_class)]
        if group == "method":
            settings += _settings_of_the_methods()
    return tuple(settings)


def names_in(*groups: str) -> list[str]:
    return [setting.name for setting in all_settings() if setting.group in groups]


def tunable_names() -> list[str]:
    """Return the settings that take a list, from which a study chooses."""
    return [setting.name for setting in all_settings() if setting.tunable]


def outside_any_scope() -> frozenset[str]:
    """Return the settings that may vary under one approval."""
    return frozenset(setting.name for setting in all_settings() if setting.varies)


def _settings_of_the_methods() -> list[Setting]:
    """Return one setting for each name that any method declares. Its first declaration gives it its type."""
    declarations: dict[str, dict[str, Setting]] = defaultdict(dict)  # By the setting's name, and then by strategy.
    for strategy, entry in all_strategies().items():
        for name, setting in entry.settings.items():
            if name not in OF_THE_STUDY and name not in _OF_THE_COMMANDS:
                declarations[name][strategy] = setting
    return [_as_one_flag(by_strategy) for by_strategy in declarations.values()]


def _as_one_flag(by_strategy: dict[str, Setting]) -> Setting:
    """Return the setting as a study has it: unset by default, so that each method keeps its own default."""
    first = next(iter(by_strategy.values()))
    # A site does not know which method a setting is meant for, so it is free only if it is free in all.
    varies = all(setting.varies for setting in by_strategy.values())
    flag = replace(first, group="method", help=_joint_help(by_strategy), varies=varies)
    if first.is_mapping:
        return replace(flag, type=Texts, default=())
    if first.is_list_of_texts:
        return replace(flag, type=Texts, default=(), commas=True)
    value_type: Any = reduce(or_, first.types)
    if not first.tunable:
        return replace(flag, type=value_type | None, default=None)
    list_type = tuple[value_type, ...]
    value_name = f"{first.value_name},{first.value_name}"
    return replace(flag, type=value_type | list_type | None, default=None, value_name=value_name)


def _joint_help(by_strategy: dict[str, Setting]) -> str:
    """Return what each method says of the setting. Methods that say the same are named together."""
    takers: dict[str, list[str]] = defaultdict(list)
    for strategy, setting in by_strategy.items():
        takers[setting.help].append(setting.shared_by or strategy)
    parts = [f"{', '.join(dict.fromkeys(names))}: {help}" for help, names in takers.items()]
    return "; ".join(parts) + "."
