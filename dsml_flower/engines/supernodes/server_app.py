"""The ServerApp of a deployed study."""

from functools import partial
from os import PathLike
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.analyses.fit.defaults import run_as_the_label_suits
from dsml_flower.engines.grid.running import run_on_grid
from dsml_flower.engines.supernodes.patience import PatientGrid
from dsml_flower.engines.supernodes.submission import BAD_INPUT, FAILED
from dsml_flower.protocol.messages import Proposal
from dsml_flower.site.approvals.store import account
from dsml_flower.study.results import Results
from dsml_flower.study.settings import Study
from dsml_flower.study.study_file import read_study
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.files import require_writable
from dsml_flower.support.log import log
from dsml_flower.support.notices import Notice
from dsml_flower.support.setting_names import settings_as

_TRIP_SECONDS = 3600


def server_app_for(study_file: str | PathLike[str]) -> ServerApp:
    """Return a ServerApp that runs this study.toml, and saves the run in the folder that its config names as `out`."""
    app = ServerApp()

    @app.main()
    @settings_as("toml")
    def main(grid: Grid, context: Context) -> None:
        try:
            study = read_study(Path(study_file))
            out = Path(str(context.run_config["out"])).absolute()
            study.require_deployable()
            require_writable(out)
            run = run_as_the_label_suits(study, partial(_run, grid))
            run._contents.run = str(context.run_id)
            *first_files, last_file = run._save(out)
        except (InputError, RunError) as error:
            log.error("%s\n%s", FAILED, error)
            # Only an exception marks the run as failed, and only its text reaches `dsml-flower run`.
            raise RunError(f"{BAD_INPUT if isinstance(error, InputError) else FAILED}\n{error}") from None
        print(f"{run}\nSaved {', '.join(first_files)} and {last_file} in {out}", flush=True)

    return app


def _run(grid: Grid, study: Study) -> Results:
    """Run the study on the deployed sites, and warn of each setting that its method ignores."""
    analysis = analysis_of(study).having(timeout=study.timeout or _TRIP_SECONDS)
    warnings = [
        Notice.general(f"⟦{name}⟧ in study.toml has no effect: {why}")
        for name, why in study.ignored_by(study.strategy_name).items()
    ]
    for warning in warnings:
        log.warning("%s", warning.text)
    with cores.using(cores.available_cores()), cores.single_threaded_blas():
        proposal = Proposal(purpose=study.purpose or "", asker=account(), table=study.table)
        run = run_on_grid(PatientGrid(grid, study.wait), analysis, proposal=proposal)
    run._contents.warnings += warnings
    return run
