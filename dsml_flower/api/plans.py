"""`run_plan`: a whole paper from one file."""

import logging
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from dsml_flower.analyses.plan.course import PlanRun
from dsml_flower.analyses.plan.engine import Engine
from dsml_flower.analyses.plan.entries import Plan
from dsml_flower.analyses.plan.folder import MANUSCRIPT
from dsml_flower.analyses.plan.problems import refusal_of
from dsml_flower.analyses.plan.reading import read_plan
from dsml_flower.analyses.plan.results import PlanResults
from dsml_flower.analyses.plan.settings import names_of_the_place
from dsml_flower.study.keywords import as_in_a_file, checked_value
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import flower_lines
from dsml_flower.support.text import counted, nearest


def run_plan(
    path: str | PathLike[str], files: Any = None, /, *, afresh: bool = False, verbose: bool = False, **settings: Any
) -> PlanResults:
    """Run the plan in a file, as `dsml-flower plan` does, and save its results and its manuscript in `out`.

    files: each site's file by its name, a list of files, or one file; in the place of the plan's own.
    settings: where it runs: `out`, `site_column`, `policy`, `masked`, `audit`, `consortium` and so on.
    afresh: keep no result of an earlier run.
    """
    allowed = names_of_the_place()
    for name in settings:
        if name not in allowed:
            raise InputError(f"run_plan does not take {name}.{nearest(name, allowed) or ' Put it in the plan.'}")
    given = {name: value for name, value in {"files": _as_files(files), **settings}.items() if value is not None}
    flags = {name: checked_value(name, as_in_a_file(value), "The settings") for name, value in given.items()}
    with flower_lines(logging.INFO if verbose else logging.WARNING):
        results = checked(Path(path), flags, afresh=afresh)[0].run()
    require_finished(results)
    return results


def _as_files(files: Any) -> list[str] | None:
    try:
        if isinstance(files, Mapping):
            return [f"{name}={fspath(file)}" for name, file in files.items()]
        if isinstance(files, list | tuple):
            return [fspath(file) for file in files]
        return None if files is None else [fspath(files)]
    except TypeError:
        raise InputError(
            "A plan runs on files, by which it knows whether the data has changed. Save each table."
        ) from None


def checked(
    path: Path, flags: Mapping[str, Any], *, afresh: bool, needs_a_folder: bool = True
) -> tuple[PlanRun, Plan, Engine]:
    """Read the plan and check all of it. No site is asked, and nothing is written."""
    plan, problems = read_plan(path, flags)
    if needs_a_folder and not plan.place.out:
        problems.append("Give ⟦out⟧, the folder for its results. The same command goes on from what it finds there.")
    try:
        engine = _engine_for(plan)
        engine.data_digest()
    except InputError as error:
        raise refusal_of(plan, [*problems, error.text]) from None
    return PlanRun(plan, problems, engine, afresh), plan, engine


def _engine_for(plan: Plan) -> Engine:
    if plan.place.consortium:
        from dsml_flower.engines.consortium.protocol import require_flower

        require_flower()
        from dsml_flower.engines.consortium.plan_engine import ConsortiumEngine

        return ConsortiumEngine(plan)
    from dsml_flower.engines.local.plan_engine import LocalEngine

    return LocalEngine(plan.place)


def require_finished(results: PlanResults) -> None:
    """Raise if some analysis has failed, so that there is no manuscript."""
    if not results._problems:
        return
    n_finished = len(results._reports)
    saved = f"{n_finished} of {len(results._entries)} are saved in {results.folder}" if n_finished else "none is saved"
    opening = f"The plan met {counted(len(results._problems), 'problem')}, so no manuscript was written."
    closing = f"Of its analyses, {saved}. The same command goes on from there."
    if (results.folder / MANUSCRIPT).exists():
        closing += " Until then, the manuscript and the other folders are those of an earlier run."
    raise RunError("\n".join([opening, *results._problems, closing]))
