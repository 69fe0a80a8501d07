"""The settings that a plan takes as flags. `--help` imports this, so it stays light."""

from dsml_flower.study.setting_list import names_in


def names_of_the_place() -> list[str]:
    """Return the settings that say where a plan runs. They hold for all its analyses."""
    of_a_simulation = [name for name in names_in("simulation") if name != "test"]
    return ["files", "out", "masked", *of_a_simulation, *names_in("format", "consortium", "sites")]
