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
from dsml_flower.models.predictors import Predictor, predictor_from
from dsml_flower.models.stored_formula import restate_formulas
from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.arrays import checked, text_array, to_npz
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.support.text import printable, quoted
from dsml_flower.tables.design import Design, Feature, Positive
from dsml_flower.tables.formula.expressions import has_notation_of_version_5
from dsml_flower.tables.formula.parsing import MAX_ORDER, Term
from dsml_flower.tables.limits import MAX_CLASSES, MAX_COLUMNS
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Classes, Numbers, Outcome
from dsml_flower.tables.schema import Schema

FORMAT_VERSION = 5
MAX_UNPACKED_BYTES = 2 * 1024**3


@dataclass(frozen=True)
class _StoredSchema:
    """The fields of docs/model-file.md, which do not follow the code's."""

    columns: Annotated[tuple[Feature, ...], Field(min_length=1, max_length=MAX_COLUMNS)]
    classes: Annotated[tuple[str, ...], Field(max_length=MAX_CLASSES)]
    label: str
    text_labels: bool
    order: tuple[str, ...]
    variance: Positive
    options: ColumnOptions
    # Version 3
    outcome: Literal["classes", "survival", "measurement", "count"] = "classes"
    terms: tuple[Annotated[Term, Field(min_length=1, max_length=MAX_ORDER)], ...] | None = None
    intercept: bool = True
    knots: dict[str, tuple[FiniteFloat, ...]] = field(default_factory=dict)

    # Version 4
    scaled: bool = True

    def opened(self) -> Schema:
        same = {name: getattr(self.options, name) for name in ("distinct_levels", "merge_levels")}
        same |= {name: getattr(self, name) for name in ("order", "variance", "terms", "intercept", "knots", "scaled")}
        outcome: Outcome
        if self.outcome == "measurement" or self.outcome == "count":
            outcome = Numbers(kind=self.outcome, column=self.label)
        elif len(self.classes) < 2:
            raise ValueError("it has fewer than two classes")
        else:
            outcome = Classes(kind=self.outcome, column=self.label, names=self.classes, as_text=self.text_labels)
        return Schema(
            outcome=outcome, design=Design(features=self.columns, **same), options=self.options
        ).for_prediction()


@dataclass(frozen=True)
class _About:
    format_version: int
    schema: _StoredSchema


def to_model_file(schema: Schema, predictor: Predictor) -> bytes:
    design, y = schema.for_prediction().design, schema.outcome
    version = _lowest_version(schema, predictor)
    assert y.kind != "none"
    stored = _StoredSchema(
        *(design.features, y.names, y.column, isinstance(y, Classes) and y.as_text, design.order, design.variance),
        *(schema.model_options(), y.kind, design.terms, design.intercept, design.knots, design.scaled),
    )
    arrays = {"about": text_array(to_json(_About, _About(version, stored))), **predictor.to_arrays()}
    if sum(array.nbytes for array in arrays.values()) > MAX_UNPACKED_BYTES:
        raise InputError("The model is larger than the limit of 2 GB. Use ⟦strategy=landmark-svm⟧ or ⟦row_free=True⟧.")
    return to_npz(arrays)


def _lowest_version(schema: Schema, predictor: Predictor) -> int:
    """An older reader would pass over what each version added."""
    options, design = schema.options, schema.design
    texts = {"formula": options.formula, "against": options.against, "where": options.where}
    if any(has_notation_of_version_5(text, setting) for setting, text in texts.items() if text is not None):
        return 5
    if options.levels or any(feature.stand_in is not None for feature in design.features):
        return 5
    if not design.scaled or predictor.plain is not predictor:
        return 4
    if design.terms is not None:
        return 3
    return 2 if options.recodes() else 1


def model_path(path: Path) -> Path:
    return path / "model.npz" if os.path.isdir(path) else path


def read_model_file(path: Path) -> tuple[Schema, Predictor]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError("it unpacks to more than the limit of 2 GB, so it is no model of ours.")
            about = checked({"about": _member(archive, "about.npy")}, "about", (None,), "u").tobytes()
            fields = json.loads(about)
            version = fields["format_version"]
            if version > FORMAT_VERSION:
                raise InputError(
                    f"it has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade dsml-flower to open this newer model."
                )
            restate_formulas(fields["schema"])
            _require_known_family(fields["schema"]["options"])
            schema: Schema = from_json(_About, json.dumps(fields).encode()).schema.opened()
            arrays = {name.removesuffix(".npy"): _member(archive, name) for name in archive.namelist()}
        return schema, predictor_from(arrays, schema)
    except InputError as error:
        raise error.at(f"Cannot open the model {path}") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot open the model {path}: {error.strerror}. Give the path of a model.npz.") from None
    except (
        zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, LookupError, TypeError, RuntimeError, MemoryError
    ) as error:  # fmt: skip
        raise InputError(
            f"Cannot open the model {path}: it is damaged, or not a dsml-flower model ({printable(str(error))[:200]}). "
            "Copy it again, or repeat the run that wrote it."
        ) from None


def _require_known_family(options: object) -> None:
    name = options.get("family") if isinstance(options, dict) else None
    if name is not None and name not in family_names():
        raise InputError(
            f"its family, {quoted(str(name))}, is none of: {', '.join(family_names())}. Import the module that "
            "registers it, or upgrade dsml-flower."
        )


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as file:
        return np.lib.format.read_array(file, allow_pickle=False)
