"""The settings that an evaluation takes. `--help` imports this, so it stays light."""

from dsml_flower.study.setting_list import names_in

_OF_THE_ROWS = ("label", "positive", "negative", "where", "cohort", "time", "exposure", "group", "complete_cases")
_OF_SURVIVAL = ("entry", "competing", "times")
_OF_THE_CELLS = ("missing", "not_missing", "recode", "merge_levels", "distinct_levels")


def evaluation_settings() -> list[str]:
    of_a_simulation = [name for name in names_in("simulation") if name != "test"]
    of_the_run = ["event", "masked", "strict", "seed", *names_in("format", "sites"), *of_a_simulation]
    return [*_OF_THE_ROWS, "required", *_OF_SURVIVAL, *_OF_THE_CELLS, *of_the_run]
