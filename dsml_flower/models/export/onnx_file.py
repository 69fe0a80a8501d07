"""Writing a model's ONNX file, for `export` and for `Model.to_onnx`."""

from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from dsml_flower.models.export.portable import portable
from dsml_flower.models.predictors import Predictor
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import require_writable_file, write_atomically
from dsml_flower.tables.schema import Schema


class Exported(NamedTuple):
    """The names in the file that was written, and what its user should know."""

    inputs: list[str]
    outputs: list[str]
    warnings: list[str]
    notes: list[str]


def write_onnx(schema: Schema, predictor: Predictor, path: Path, site: str | None) -> Exported:
    """Write the model with the baseline and the recodes of `site`."""
    if path.suffix.lower() != ".onnx":
        raise InputError("An ONNX file needs a name that ends in .onnx.")
    if find_spec("onnx") is None:
        raise InputError("export needs ONNX. Install it with: pip install 'dsml-flower[onnx]'")
    from dsml_flower.models.export.onnx_model import to_onnx

    require_writable_file(path)
    model = portable(schema, predictor, site)
    exported = to_onnx(model)
    write_atomically({path: exported.SerializeToString()})
    inputs = [column.name for column in exported.graph.input]
    outputs = [column.name for column in exported.graph.output]
    return Exported(inputs, outputs, model.warnings, model.notes)
