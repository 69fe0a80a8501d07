"""A predictor with its preprocessing and its labels' names."""

import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dsml_flower.models.applying import amounts, prepare
from dsml_flower.models.predictors import Linear, Predictor, as_linear
from dsml_flower.models.storage import model_path, read_model_file, to_model_file
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import write_atomically
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import quoted
from dsml_flower.tables.names import level_key
from dsml_flower.tables.options import FileFormat
from dsml_flower.tables.outcome import Classes
from dsml_flower.tables.schema import Schema

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

_OTHER_FORMATS = (".pkl", ".pickle", ".joblib", ".skops", ".json", ".pmml", ".csv", ".pt", ".pth", ".h5", ".rds")


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model. Its methods take a file's path, a data frame, or an array in the sites' column order.

    `site` chooses that site's baseline and recodes. A method warns of what it imputes, and of rows that are unlike
    the training rows.
    """

    _schema: Schema
    _predictor: Predictor

    @property
    def classes(self) -> np.ndarray:
        """The labels, as numbers or truth values if all were written so. The columns of scores follow this order."""
        outcome = self._schema.outcome
        return _typed(outcome.names, isinstance(outcome, Classes) and outcome.as_text)

    @property
    def columns(self) -> list[str]:
        """The columns that the model needs."""
        design = self._schema.for_prediction().design
        return list(design.order or design.columns)

    @property
    def coef_(self) -> np.ndarray:
        """Of a linear model, in scikit-learn's shape and in the columns' own units. `coef_names` names them."""
        coef = self._linear().coef[:, :-1]
        return coef if self._schema.outcome.kind == "classes" else coef[0]

    @property
    def intercept_(self) -> np.ndarray | float:
        """With site intercepts, it is their median."""
        intercept = self._linear().coef[:, -1]
        return intercept if self._schema.outcome.kind == "classes" else float(intercept[0])

    @property
    def coef_names(self) -> list[str]:
        """A category has an entry for every level."""
        return self._schema.design.names

    def _linear(self) -> Linear:
        if (linear := as_linear(self._predictor.plain)) is None:
            raise AttributeError("Only a linear model has coef_ and intercept_: a regression, SGD or a linear kernel.")
        return linear.unscaled(self._schema.design)

    def to_sklearn(self, *, site: str | None = None) -> "Pipeline":
        """A fitted pipeline of scikit-learn's own parts, from raw columns to predictions."""
        from dsml_flower.models.export.pipeline import to_pipeline
        from dsml_flower.models.export.portable import portable

        model = portable(self._schema, self._predictor, site)
        pipeline, exposure = to_pipeline(model, self.classes), self._schema.options.exposure
        rate = [f"The pipeline predicts the rate. Multiply it by {quoted(exposure)} for a count."] if exposure else []
        for line in [*model.warnings, *model.notes, *rate]:
            warnings.warn(spelled(line), stacklevel=2)
        return pipeline

    def predict(self, data: Any, *, site: str | None = None) -> np.ndarray:
        """A class, a mean, an expected count, or a hazard against that at the means and reference levels."""
        if self._schema.outcome.kind != "classes":
            return self._apply("amount", data, site)
        return self.classes[self._apply("predict", data, site)]

    def scores(self, data: Any, *, site: str | None = None) -> np.ndarray:
        """(rows, classes); higher is likelier. They are probabilities if the model has any."""
        return self._apply("scores", data, site)

    def decision_function(self, data: Any, *, site: str | None = None) -> np.ndarray:
        """As in scikit-learn: with two classes, the margin or the log odds of the second; else one column a class.

        Without classes it is the linear function: a mean, a log rate or a log hazard ratio.
        """
        return self._apply("decision", data, site)

    def predict_proba(self, data: Any, *, site: str | None = None) -> np.ndarray:
        if self._schema.outcome.kind == "classes" and not self._predictor.gives_probabilities:
            raise InputError("This SVM gives no probabilities. Use scores(), or fit it with probability=True.")
        return self._apply("scores", data, site)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the file that `load_model` opens; or ONNX, if the name ends in `.onnx`."""
        suffix = Path(path).suffix.lower()
        if suffix == ".onnx":
            self._write_onnx(Path(path), None)
        elif suffix in _OTHER_FORMATS:
            raise InputError(
                f"A model is saved as .npz or as .onnx, and not as {suffix}. to_sklearn() gives a pipeline that "
                "other tools can store."
            )
        else:
            write_atomically({Path(path): to_model_file(self._schema, self._predictor)})

    def to_onnx(self, path: str | PathLike[str], *, site: str | None = None) -> None:
        """Write it as ONNX, from raw columns to predictions, so that it runs without this package."""
        self._write_onnx(Path(path), site)

    def _write_onnx(self, path: Path, site: str | None) -> None:
        from dsml_flower.models.export.onnx_file import write_onnx

        exported = write_onnx(self._schema, self._predictor, path, site)
        for line in [*exported.warnings, *exported.notes]:
            warnings.warn(spelled(line), stacklevel=3)

    def _apply(self, method: str, data: Any, site: str | None) -> np.ndarray:
        rows = prepare(self._schema, self._predictor, data, FileFormat(), site=site)
        for line in [*rows.warnings, *rows.notes]:
            warnings.warn(spelled(line), stacklevel=3)
        with single_threaded_blas():
            return (
                amounts(self._schema, rows)["prediction"]
                if method == "amount"
                else getattr(rows.predictor, method)(rows.X)
            )

    def __repr__(self) -> str:
        outcome = f"{len(self.classes)} classes" if (kind := self._schema.outcome.kind) == "classes" else kind
        return f"<Model: {self._predictor.kind}, {len(self.columns)} columns, {outcome}>"


def load_model(path: str | PathLike[str]) -> Model:
    """Open a `model.npz`, or the one in a folder."""
    return Model(*read_model_file(model_path(Path(path))))


def _typed(names: tuple[str, ...], as_text: bool) -> np.ndarray:
    if not as_text:
        if set(names) == {"False", "True"}:
            return np.array([name == "True" for name in names])
        for kind in (int, float):
            try:
                values = np.array([kind(level_key(name)) for name in names])
            except ValueError:
                continue
            # A code such as 007 is text, although Python reads it as a number.
            if values.dtype.kind in "if" and [level_key(str(v)) for v in values] == list(map(level_key, names)):
                return values
    return np.array(names, object)
