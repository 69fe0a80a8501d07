"""Writing an ONNX graph as arithmetic. Numbers are 64-bit, as in `predict`."""

from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from dsml_flower.support.errors import InputError

OPSET = 20  # the first with regular expressions
DOUBLE, STRING = TensorProto.DOUBLE, TensorProto.STRING
MOST_BYTES = 2_000_000_000  # of a protocol buffer


class Graph:
    """`prefix` begins no name of an input or an output."""

    def __init__(self, prefix: str) -> None:
        self.prefix, self.nodes, self.constants, self._bytes = prefix, list[NodeProto](), list[TensorProto](), 0

    def op(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> "Value":
        """The first of its outputs."""
        names = [(one if isinstance(one, Value) else self.constant(one)).name for one in inputs]
        made = [f"{self.prefix}{kind}{len(self.nodes)}.{at}" for at in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, made, **attributes))
        return Value(self, made[0])

    def constant(self, value: Any) -> "Value":
        """A bare number is a double, and an array keeps its type."""
        array = np.asarray(value, float if isinstance(value, int) else None)
        self.require_room(array.nbytes)
        self._bytes += array.nbytes
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name))
        return Value(self, name)

    def require_room(self, size: int) -> None:
        if self._bytes + size > MOST_BYTES:
            raise InputError("ONNX cannot hold a model of over 2 GB. ⟦strategy=landmark-svm⟧ makes a small one.")

    def joined(self, parts: list["Value"], axis: int = 1) -> "Value":
        return self.op("Concat", *parts, axis=axis)


@dataclass(frozen=True, eq=False)
class Value:
    graph: Graph
    name: str

    __array_ufunc__ = None  # so that NumPy leaves `array * value` to this class

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def _second(self, kind: str, other: Any) -> "Value":
        return self.graph.op(kind, other, self)

    __add__ = __radd__ = partialmethod(op, "Add")
    __mul__ = __rmul__ = partialmethod(op, "Mul")
    __sub__, __rsub__ = partialmethod(op, "Sub"), partialmethod(_second, "Sub")
    __truediv__, __rtruediv__ = partialmethod(op, "Div"), partialmethod(_second, "Div")
    __matmul__ = partialmethod(op, "MatMul")
    __neg__ = partialmethod(op, "Neg")
    __abs__ = partialmethod(op, "Abs")
    __gt__ = partialmethod(op, "Greater")
    __ge__ = partialmethod(op, "GreaterOrEqual")
    __and__ = partialmethod(op, "And")
    __or__ = partialmethod(op, "Or")
    __invert__ = partialmethod(op, "Not")

    def choose(self, if_true: Any, if_false: Any) -> "Value":
        return self.op("Where", if_true, if_false)

    def as_double(self) -> "Value":
        return self.op("Cast", to=DOUBLE)

    def through_32_bits(self) -> "Value":
        return self.op("Cast", to=TensorProto.FLOAT).as_double()

    def total(self, axis: int = 1) -> "Value":
        """The axis stays, with a length of 1."""
        return self.op("ReduceSum", np.array([axis]))

    def take(self, places: Any, axis: int = 1) -> "Value":
        return self.op("Gather", np.asarray(places, np.int64), axis=axis)

    def shaped(self, *shape: int) -> "Value":
        """The rows stay, and `shape` is that of one."""
        return self.op("Reshape", np.array([-1, *shape]))
