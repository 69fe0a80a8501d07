"""Running an exported model in ONNX Runtime."""

import pytest


def run_onnx(folder, rows):
    """Return the outputs, by name, of the folder's m.onnx for these rows."""
    session = pytest.importorskip("onnxruntime").InferenceSession(folder / "m.onnx")
    feed = {}
    for column in session.get_inputs():
        cells = rows[[column.name]]
        if column.type == "tensor(double)":
            feed[column.name] = cells.to_numpy(float)
        else:
            feed[column.name] = cells.astype(object).fillna("").map(str).to_numpy(object)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))
