"""A predictor with its preprocessing and its labels' names."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dsml_flower.models.applying import amounts, prepare, shares_of
from dsml_flower.models.linear import Linear
from dsml_flower.models.predictors import Predictor
from dsml_flower.models.risks import risks_at, times_as_texts
from dsml_flower.models.storage import model_path, read_model_file, to_model_file
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import write_atomically
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import quoted
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.names import level_key
from dsml_flower.tables.outcome import Classes
from dsml_flower.tables.schema import Schema

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.pipeline import Pipeline

_BASELINE = "(baseline)"
_OTHER_FORMATS = (".pkl", ".pickle", ".joblib", ".skops", ".json", ".pmml", ".csv", ".pt", ".pth", ".h5", ".rds")


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A trained model. Its methods take a file's path, a data frame, or an array in the sites' column order.

    `site` chooses that site's baseline and recodes. A method warns of rows that are unlike the training rows,
    and of gaps in a column where those had none.
    """

    _schema: Schema
    _predictor: Predictor

    @property
    def classes(self) -> np.ndarray:
        """The labels, as numbers or truth values if all were written so. The columns of scores follow this order."""
        outcome = self._schema.outcome
        return _typed_labels(outcome.names, as_text=isinstance(outcome, Classes) and outcome.as_text)

    @property
    def columns(self) -> list[str]:
        """The columns that the model needs."""
        design = self._schema.for_prediction().design
        return list(design.order or design.columns)

    @property
    def coef_(self) -> np.ndarray:
        """A linear model's slopes, in scikit-learn's shape and the columns' own units. `coef_names` names them."""
        slopes = self._linear().slopes
        return slopes if self._has_classes else slopes[0]

    @property
    def intercept_(self) -> np.ndarray | float:
        """A linear model's intercept. With site intercepts, it is their median."""
        intercepts = self._linear().intercepts
        return intercepts if self._has_classes else float(intercepts[0])

    @property
    def coef_names(self) -> list[str]:
        """The name of each entry of `coef_`. A category has an entry for every level."""
        return self._schema.design.names

    @property
    def _has_classes(self) -> bool:
        return self._schema.outcome.kind == "classes"

    def _linear(self) -> Linear:
        """Return the model as linear functions of the unscaled columns."""
        linear = self._predictor.plain.as_linear()
        if linear is None:
            raise AttributeError("Only a linear model has coef_ and intercept_: a regression, SGD or a linear kernel.")
        return linear.unscaled(self._schema.design)

    def predict(self, data: Any, *, site: str | None = None, times: Sequence[float] | float | None = None) -> Any:
        """Return a class, a mean, an expected count, or a hazard against that at the means and reference levels.

        With `times`, a survival model returns a data frame that has a column `risk_T` for each.
        """
        if times is not None:
            return self._risks(data, site, times)
        if self._has_classes:
            return self.classes[self._apply("predict", data, site)]
        return self._apply("amount", data, site)

    def scores(self, data: Any, *, site: str | None = None) -> np.ndarray:
        """Return a score for each row and class. Higher is likelier. They are probabilities if the model has any."""
        return self._apply("scores", data, site)

    def decision_function(self, data: Any, *, site: str | None = None) -> np.ndarray:
        """Return, as scikit-learn does, the margin or log odds of the second of two classes, or one column a class.

        Without classes it is the linear function: a mean, a log rate or a log hazard ratio.
        """
        return self._apply("decision", data, site)

    def predict_proba(self, data: Any, *, site: str | None = None) -> np.ndarray:
        """Return the probability of each class for each row."""
        if self._has_classes and not self._predictor.gives_probabilities:
            noun = self._predictor.plain.noun
            raise InputError(f"This {noun} gives no probabilities. Use scores(), or fit it with probability=True.")
        return self._apply("scores", data, site)

    def shares(self, data: Any, *, site: str | None = None) -> "pd.DataFrame":
        """Return a data frame of `(baseline)` and each column's share, whose rows add up to `decision_function`.

        With more than two classes it has those columns for each class: `shares[label]` selects one's.
        """
        import pandas as pd  # A site that only stores the model needs none.

        rows = prepare(self._schema, self._predictor, data, FileFormat(), site=site)
        with single_threaded_blas():
            names, by_column, baseline = shares_of(self._schema, rows)
        _warn([*rows.warnings, *rows.notes], stacklevel=2)
        baselines = np.broadcast_to(baseline, (1, *by_column.shape[1:]))
        by_function = np.concatenate([baselines, by_column]).transpose(2, 1, 0)
        index = data.index if isinstance(data, pd.DataFrame) else None
        frames = [pd.DataFrame(values, index=index, columns=[_BASELINE, *names]) for values in by_function]
        return frames[0] if len(frames) == 1 else pd.concat(frames, axis=1, keys=self.classes.tolist())

    def _risks(self, data: Any, site: str | None, times: Sequence[float] | float) -> Any:
        import pandas as pd  # A site that only stores the model needs none.

        rows = prepare(self._schema, self._predictor, data, FileFormat(), site=site)
        with single_threaded_blas():
            risks = risks_at(self._schema, rows, times_as_texts(times))
        _warn([*rows.warnings, *risks.warnings, *rows.notes, *risks.notes], stacklevel=3)
        return pd.DataFrame(risks.columns, index=data.index if isinstance(data, pd.DataFrame) else None)

    def _apply(
        self, method: Literal["predict", "scores", "decision", "amount"], data: Any, site: str | None
    ) -> np.ndarray:
        """Read the rows, warn of what was done to them, and return what this method of the predictor gives.

        "amount" stands for the prediction of a model without classes.
        """
        rows = prepare(self._schema, self._predictor, data, FileFormat(), site=site)
        _warn([*rows.warnings, *rows.notes], stacklevel=3)
        with single_threaded_blas():
            if method == "amount":
                return amounts(self._schema, rows)["prediction"]
            return getattr(rows.predictor, method)(rows.X)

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
        """Write the model as ONNX, from raw columns to predictions, so that it runs without this package."""
        self._write_onnx(Path(path), site)

    def _write_onnx(self, path: Path, site: str | None) -> None:
        from dsml_flower.models.export.onnx_file import write_onnx

        exported = write_onnx(self._schema, self._predictor, path, site)
        _warn([*exported.warnings, *exported.notes], stacklevel=3)

    def to_sklearn(self, *, site: str | None = None) -> "Pipeline":
        """Return a fitted pipeline of scikit-learn's own parts, from raw columns to predictions."""
        from dsml_flower.models.export.pipeline import to_pipeline
        from dsml_flower.models.export.portable import portable

        model = portable(self._schema, self._predictor, site)
        pipeline = to_pipeline(model, self.classes)
        remarks = [*model.warnings, *model.notes]
        exposure = self._schema.options.exposure
        if exposure:
            remarks.append(f"The pipeline predicts the rate. Multiply it by {quoted(exposure)} for a count.")
        _warn(remarks, stacklevel=2)
        return pipeline

    def __repr__(self) -> str:
        outcome = f"{len(self.classes)} classes" if self._has_classes else self._schema.outcome.kind
        return f"<Model: {self._predictor.plain.kind}, {len(self.columns)} columns, {outcome}>"


def load_model(path: str | PathLike[str]) -> Model:
    """Open a `model.npz`, or the one in a folder."""
    return Model(*read_model_file(model_path(Path(path))))


def _warn(remarks: Iterable[str], *, stacklevel: int) -> None:
    """Issue each remark as a warning. `stacklevel` counts from the caller of this function."""
    for remark in remarks:
        warnings.warn(spelled(remark), stacklevel=stacklevel + 1)


def _typed_labels(names: tuple[str, ...], *, as_text: bool) -> np.ndarray:
    """Return the classes' names as truth values or numbers if they all spell such, and otherwise as text."""
    if as_text:
        return np.array(names, object)
    if set(names) == {"False", "True"}:
        return np.array([name == "True" for name in names])
    keys = [level_key(name) for name in names]
    for number_type in (int, float):
        try:
            numbers = np.array([number_type(key) for key in keys])
        except ValueError:
            continue
        # A code such as 007 is text, although Python reads it as a number.
        is_spelled_alike = [level_key(str(number)) for number in numbers] == keys
        if numbers.dtype.kind in "if" and is_spelled_alike:
            return numbers
    return np.array(names, object)
