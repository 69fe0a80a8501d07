"""The ServerApp of a deployed study."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from dsml_flower.errors import InputError, RunError
from dsml_flower.files import require_writable
from dsml_flower.log import log
from dsml_flower.study.conduct import conduct
from dsml_flower.study.study_file import read_study
from dsml_flower.trainers import cores


def server_app_for(study_file: str | PathLike[str]) -> ServerApp:
    """A ServerApp that runs this study.toml, and saves the run in the folder that the run's config names as `out`."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        try:
            study, out = read_study(Path(study_file)), Path(str(context.run_config["out"])).absolute()
            study.require_deployable()
            require_writable(out)
            strategy = study.make_strategy()
            study = replace(study.resolved(strategy), timeout=study.timeout or 3600)
            with cores.using(cores.available_cores()), cores.single_threaded_blas():
                run = conduct(grid, strategy, study)
            run.report["run"] = str(context.run_id)
            run.save(out)
        except (InputError, RunError) as error:
            log.error("The study failed, and earlier results are untouched.\n%s", error)
            raise error.with_traceback(None) from None
        print(f"{run}\nSaved model.npz, report.json, report.html and study.toml in {out}", flush=True)

    return app
