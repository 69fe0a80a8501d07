"""A piece of work that follows a regression's solution, and needs trips of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from dsml_flower.methods.needs import Replies
from dsml_flower.methods.regression.copies import Copy
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.models.predictors import Predictor
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Findings
from dsml_flower.tables.options import ColumnOptions


@dataclass(kw_only=True)
class Addition(Findings):
    """What a step adds to the fit: its `sections`, `notes` and `warnings`, and perhaps a fuller predictor."""

    predictor: Predictor | None = None  # It takes the place of the solution's.


class Step:
    """`steps.py` lists them. Those that apply to a study run side by side, and share their trips."""

    runs_in_folds = False  # A fold's model is only scored, so most steps are for the final fit alone.
    is_a_test = False  # There is none of rows in which stand-ins fill the missing values.

    def applies(self, options: ColumnOptions) -> bool:
        """Return whether a study with these options has this step. If not, no other method is called."""
        raise NotImplementedError

    def require_suited(self, options: ColumnOptions) -> None:
        """Refuse, before any site is asked, options with which the step cannot work."""

    def require_suited_columns(self, sites: Federation) -> None:
        """Refuse, before any training, agreed columns with which the step cannot work."""

    def replies(self, options: ColumnOptions) -> Replies:
        """Return every type of reply that `run` may ask for."""
        raise NotImplementedError

    def run(self, sites: Federation, solved: Solved) -> Addition:
        """Do the work. `sites` are under the solution's schema, whose columns are always scaled."""
        raise NotImplementedError

    def pool(self, sites: Federation, solved: Solved, copies: Sequence[Copy]) -> Addition:
        """Do the work under ⟦impute⟧. `solved` is the pooled model, and `sites` are those of the first copy.

        The default suits a step that reads only the pooled model, or columns that are never imputed.
        """
        return self.run(sites, solved)
