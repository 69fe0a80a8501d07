"""Writing an ONNX graph as arithmetic. Numbers are 64-bit, as in `predict`."""

from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from dsml_flower.support.errors import InputError

OPSET = 20  # The first with regular expressions.
DOUBLE = TensorProto.DOUBLE
STRING = TensorProto.STRING
MAX_BYTES = 2_000_000_000  # The limit of a protocol buffer.


class Graph:
    """The nodes and constants so far. Their names start with `prefix`, which no input's or output's name may do."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._n_bytes = 0

    def op(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> "Value":
        """Add a node of the ONNX operator `kind`, and return the first of its outputs."""
        input_names = [self._as_value(operand).name for operand in inputs]
        output_names = [f"{self.prefix}{kind}{len(self.nodes)}.{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, input_names, output_names, **attributes))
        return Value(self, output_names[0])

    def _as_value(self, operand: Any) -> "Value":
        return operand if isinstance(operand, Value) else self.constant(operand)

    def constant(self, value: Any) -> "Value":
        """Add a constant. A bare number becomes a double, and an array keeps its type."""
        array = np.asarray(value, float if isinstance(value, int) else None)
        self.require_room(array.nbytes)
        self._n_bytes += array.nbytes
        if array.dtype.kind == "U":
            array = array.astype(object)
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return Value(self, name)

    def require_room(self, n_bytes: int) -> None:
        """Refuse the model if the file could not hold so many more bytes."""
        if self._n_bytes + n_bytes > MAX_BYTES:
            raise InputError("ONNX cannot hold a model of over 2 GB. ⟦strategy=landmark-svm⟧ makes a small one.")

    def joined(self, parts: list["Value"], axis: int = 1) -> "Value":
        """Concatenate values, by default side by side."""
        return self.op("Concat", *parts, axis=axis)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph, whose first axis is the rows. Arithmetic on it adds nodes to the graph."""

    graph: Graph
    name: str

    __array_ufunc__ = None  # NumPy then leaves `array * value` to this class.

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        """Apply the ONNX operator `kind`, with this as its first input."""
        return self.graph.op(kind, self, *others, **attributes)

    def _reflected_op(self, kind: str, other: Any) -> "Value":
        return self.graph.op(kind, other, self)

    __add__ = partialmethod(op, "Add")
    __radd__ = partialmethod(op, "Add")
    __mul__ = partialmethod(op, "Mul")
    __rmul__ = partialmethod(op, "Mul")
    __sub__ = partialmethod(op, "Sub")
    __rsub__ = partialmethod(_reflected_op, "Sub")
    __truediv__ = partialmethod(op, "Div")
    __rtruediv__ = partialmethod(_reflected_op, "Div")
    __matmul__ = partialmethod(op, "MatMul")
    __neg__ = partialmethod(op, "Neg")
    __abs__ = partialmethod(op, "Abs")
    __gt__ = partialmethod(op, "Greater")
    __ge__ = partialmethod(op, "GreaterOrEqual")
    __and__ = partialmethod(op, "And")
    __or__ = partialmethod(op, "Or")
    __invert__ = partialmethod(op, "Not")

    def choose(self, if_true: Any, if_false: Any) -> "Value":
        """Return `numpy.where(self, if_true, if_false)`."""
        return self.op("Where", if_true, if_false)

    def as_double(self) -> "Value":
        return self.op("Cast", to=DOUBLE)

    def as_index(self) -> "Value":
        return self.op("Cast", to=TensorProto.INT64)

    def through_32_bits(self) -> "Value":
        """Return the values rounded to 32-bit floats, as doubles."""
        return self.op("Cast", to=TensorProto.FLOAT).as_double()

    def total(self, axis: int = 1) -> "Value":
        """Return the sum along an axis, which stays with a length of 1."""
        return self.op("ReduceSum", np.array([axis]))

    def zero_column(self) -> "Value":
        """Return a 0 for each row. Adding a constant to it repeats the constant for each row."""
        return 0 * self.total()

    def take(self, indices: Any, axis: int = 1) -> "Value":
        """Return the entries at these indices, by default the columns."""
        return self.op("Gather", np.asarray(indices, np.int64), axis=axis)

    def looked_up_in(self, table: np.ndarray) -> "Value":
        """Return `table[self]`, where these are indices."""
        return self.graph.op("Gather", table, self)

    def shaped(self, *shape: int) -> "Value":
        """Give each row this shape."""
        return self.op("Reshape", np.array([-1, *shape]))
