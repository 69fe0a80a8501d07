"""The model file: a NumPy archive of the predictor's arrays, and `about`, JSON with the version and the schema."""

import json
import os
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from dsml_flower.families import family_names
from dsml_flower.models.migrations import restate_formulas
from dsml_flower.models.predictors import Predictor, predictor_from
from dsml_flower.models.register import UnknownPredictor
from dsml_flower.support.errors import InputError
from dsml_flower.support.installed import load_installed
from dsml_flower.support.serialisation.arrays import checked, text_array, to_npz
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.support.text import printable, quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature, Positive
from dsml_flower.tables.formula.parsing import MAX_ORDER
from dsml_flower.tables.formula.structure import Term
from dsml_flower.tables.limits import MAX_CLASSES, MAX_COLUMNS
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Classes, Numbers, Outcome
from dsml_flower.tables.schema import Schema

FORMAT_VERSION = 5
MAX_UNPACKED_BYTES = 2 * 1024**3
_MAX_CAUSE_LENGTH = 200  # A damaged file can put any amount of its own text into an error.
_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    RuntimeError,
    MemoryError,
)


@dataclass(frozen=True)
class _StoredSchema:
    """The schema as docs/model-file.md gives it. These names stay, whatever the code calls them."""

    columns: Annotated[tuple[Feature, ...], Field(max_length=MAX_COLUMNS)]
    classes: Annotated[tuple[str, ...], Field(max_length=MAX_CLASSES)]
    label: str
    text_labels: bool
    order: tuple[str, ...]
    variance: Positive
    options: ColumnOptions

    # Files before version 3 lack these.
    outcome: Literal["classes", "survival", "measurement", "count"] = "classes"
    terms: tuple[Annotated[Term, Field(min_length=1, max_length=MAX_ORDER)], ...] | None = None
    intercept: bool = True
    knots: dict[str, tuple[FiniteFloat, ...]] = field(default_factory=dict)

    # Files before version 4 lack this.
    scaled: bool = True

    @classmethod
    def of(cls, schema: Schema) -> "_StoredSchema":
        """Return what a file keeps of a study's schema."""
        design = schema.for_prediction().design
        outcome = schema.outcome
        assert outcome.kind != "none"
        return cls(
            columns=design.features,
            classes=outcome.names,
            label=outcome.column,
            text_labels=isinstance(outcome, Classes) and outcome.as_text,
            order=design.order,
            variance=design.variance,
            options=schema.model_options(),
            outcome=outcome.kind,
            terms=design.terms,
            intercept=design.intercept,
            knots=design.knots,
            scaled=design.scaled,
        )

    def to_schema(self) -> Schema:
        outcome = self._outcome()
        design = Design(
            features=self.columns,
            distinct_levels=self.options.distinct_levels,
            merge_levels=self.options.merge_levels,
            order=self.order,
            variance=self.variance,
            terms=self.terms,
            intercept=self.intercept,
            knots=self.knots,
            scaled=self.scaled,
        )
        return Schema(outcome=outcome, design=design, options=self.options).for_prediction()

    def _outcome(self) -> Outcome:
        if self.outcome == "measurement" or self.outcome == "count":
            return Numbers(kind=self.outcome, column=self.label)
        if len(self.classes) < 2:
            raise ValueError("it has fewer than two classes")
        return Classes(kind=self.outcome, column=self.label, names=self.classes, as_text=self.text_labels)


@dataclass(frozen=True)
class _About:
    format_version: int
    schema: _StoredSchema


def to_model_file(schema: Schema, predictor: Predictor) -> bytes:
    """Return the contents of a `model.npz`."""
    about = to_json(_About, _About(FORMAT_VERSION, _StoredSchema.of(schema)))
    arrays = {"about": text_array(about), **predictor.to_arrays()}
    if sum(array.nbytes for array in arrays.values()) > MAX_UNPACKED_BYTES:
        raise InputError("The model is larger than the limit of 2 GB. Use ⟦strategy=landmark-svm⟧ or ⟦row_free=True⟧.")
    return to_npz(arrays)


def model_path(path: Path) -> Path:
    """Return the path of the model file, given that path or its folder's."""
    return path / "model.npz" if os.path.isdir(path) else path


def read_model_file(path: Path) -> tuple[Schema, Predictor]:
    """Open and check a model file. Whatever is wrong with it becomes an InputError that names it."""
    try:
        return _read(path)
    except InputError as error:
        raise error.at(f"Cannot open the model {path}") from None
    except UnknownPredictor as error:
        raise InputError(f"Cannot open the model {path}: {error}.") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot open the model {path}: {error.strerror}. Give the path of a model.npz.") from None
    except _SIGNS_OF_DAMAGE as error:
        cause = printable(str(error))[:_MAX_CAUSE_LENGTH]
        raise InputError(
            f"Cannot open the model {path}: it is damaged, or not a dsml-flower model ({cause}). "
            "Copy it again, or repeat the run that wrote it."
        ) from None


def _read(path: Path) -> tuple[Schema, Predictor]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError("it unpacks to more than the limit of 2 GB, so it is no model of ours.")
        schema = _read_schema(archive)
        arrays = {name.removesuffix(".npy"): _read_array(archive, name) for name in archive.namelist()}
    return schema, predictor_from(arrays, schema)


def _read_schema(archive: zipfile.ZipFile) -> Schema:
    encoded = checked({"about": _read_array(archive, "about.npy")}, "about", (None,), "u")
    about = json.loads(encoded.tobytes())
    version = about["format_version"]
    if version > FORMAT_VERSION:
        raise InputError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade dsml-flower to open this newer model."
        )
    restate_formulas(about["schema"])
    _require_known_family(about["schema"]["options"])
    parsed: _About = from_json(_About, json.dumps(about).encode())
    return parsed.schema.to_schema()


def _require_known_family(options: object) -> None:
    name = options.get("family") if isinstance(options, dict) else None
    if name is not None and name not in family_names():
        load_installed()
    if name is not None and name not in family_names():
        raise InputError(
            f"its family, {quoted(str(name))}, is none of: {', '.join(family_names())}. Import the module that "
            "registers it, or upgrade dsml-flower."
        )


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as file:
        return np.lib.format.read_array(file, allow_pickle=False)
