"""A numba type for a strip of WIDTH floats held in vector registers.

LLVM's loop vectoriser gives up on exp and on arg-max, and uses half of an AVX-512 register. Explicit vectors have
neither problem, and LLVM splits them into whatever registers the CPU has. A scalar beside a strip is broadcast.
Nothing here checks bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

WIDTH = 64  # Several registers, so that independent multiply-adds hide each other's latency.

_INT32 = ir.IntType(32)
intrinsic: Any = extending.intrinsic  # Its type hints wrongly ask callers for the typing context.


def _has_avx512() -> bool:
    chosen = getattr(config, "CPU_FEATURES", None)  # NUMBA_CPU_FEATURES, which numba sets at import.
    if chosen is not None:
        return "+avx512f" in chosen
    try:
        return bool(binding.get_host_cpu_features().get("avx512f"))
    except RuntimeError:  # LLVM cannot list them on every system.
        return False


PART_BYTES = 256 if _has_avx512() else 64  # Four parts of a strip fill half of the registers.


class Strip(types.Type):
    """The numba type of a vector of `lanes` floats."""

    def __init__(self, dtype: Any, lanes: int = WIDTH) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Strip({dtype}, {lanes})")


@register_model(Strip)
class _StripModel(models.PrimitiveModel):
    def __init__(self, manager: Any, strip: Strip) -> None:
        super().__init__(manager, strip, ir.VectorType(manager.lookup(strip.dtype).get_value_type(), strip.lanes))


def _lanes(indices: Any) -> Any:
    """Return a constant vector of lane indices, for a shuffle."""
    return ir.Constant(ir.VectorType(_INT32, len(indices)), list(indices))


def _as_strip(context: Any, builder: Any, value: Any, source: Any, strip: Strip) -> Any:
    """Emit code that makes `value`, of the type `source`, a `strip`: a narrower strip widens, and a scalar repeats."""
    vector = context.get_value_type(strip)
    if source == strip:
        return value
    if isinstance(source, Strip):
        return builder.fpext(value, vector)
    empty = ir.Constant(vector, ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, source, strip.dtype), _INT32(0))
    return builder.shuffle_vector(first, empty, _lanes([0] * strip.lanes))


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """The signature and code of an operation on operands that are first made strips of the widest type among them."""
    strip = max((kind for kind in operands if isinstance(kind, Strip)), key=lambda kind: kind.dtype.bitwidth)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_strip(context, builder, value, kind, strip) for value, kind in pairs))

    return strip(*operands), generate


def _define_operator(symbol: Any, instruction: str) -> None:
    """Make a Python operator work on strips, as this LLVM instruction."""

    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lanewise(lambda builder, x, y: getattr(builder, instruction)(x, y, flags=["contract"]), a, b)

    @overload(symbol, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]  # numba wants this signature to equal the lambda's.
        return (lambda a, b: apply(a, b)) if isinstance(a, Strip) or isinstance(b, Strip) else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _address(context: Any, builder: Any, signature: Any, values: Any, strip: Strip) -> Any:
    """Emit a pointer to the strip at `array.flat[start]`, where those two are the call's first arguments."""
    array, start = signature.args[:2]
    data = context.make_array(array)(context, builder, values[0]).data
    element = builder.gep(data, [context.cast(builder, values[1], start, types.intp)])
    return builder.bitcast(element, context.get_value_type(strip).as_pointer())


def _loading(strip: Strip, array: Any, start: Any) -> Any:
    """Return the signature and code of a load of this type of strip."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, strip), align=4)

    return strip(array, start), generate


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """`array.flat[start:start + WIDTH]` of a contiguous array."""
    return _loading(Strip(array.dtype), array, start)


@intrinsic
def load_part(_: Any, array: Any, start: Any) -> Any:
    """Return PART_BYTES of a contiguous array, from `array.flat[start]` on."""
    return _loading(Strip(array.dtype, PART_BYTES * 8 // array.dtype.bitwidth), array, start)


@intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    """`array.flat[start:start + WIDTH] = value`, or as far as a part reaches."""
    strip = Strip(array.dtype, value.lanes if isinstance(value, Strip) else WIDTH)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = _as_strip(context, builder, values[2], value, strip)
        builder.store(lanes, _address(context, builder, signature, values, strip), align=4)

    return types.none(array, start, value), generate


@intrinsic
def full_like(_: Any, array: Any, value: Any) -> Any:
    """A strip of `value`, in the precision of an array or another strip."""
    strip = Strip(array.dtype)
    return strip(array, value), lambda context, builder, _, values: _as_strip(context, builder, values[1], value, strip)


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(a > b, then, otherwise)`."""
    return _lanewise(
        lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(">", a, b), x, y), a, b, then, otherwise
    )


@intrinsic
def lane_numbers(_: Any, like: Any) -> Any:
    """0, 1, ..., WIDTH - 1."""
    strip = Strip(like.dtype)
    return strip(like), lambda context, *_: ir.Constant(context.get_value_type(strip), [float(k) for k in range(WIDTH)])


@intrinsic
def largest(_: Any, strip: Any) -> Any:
    """Return the largest lane, by comparing halves until one lane is left."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest = values[0]
        half = WIDTH // 2
        while half:
            low = builder.shuffle_vector(rest, rest, _lanes(range(half)))
            high = builder.shuffle_vector(rest, rest, _lanes(range(half, 2 * half)))
            rest = builder.select(builder.fcmp_ordered(">", low, high), low, high)
            half //= 2
        return builder.extract_element(rest, _INT32(0))

    return strip.dtype(strip), generate


@intrinsic
def exp2(_: Any, strip: Any) -> Any:
    """2^t to about one rounding error, for t below the overflow. NaN gives 0.

    So does a very negative t, well before the underflow, because subnormal products are a hundred times slower.
    """
    bits = strip.dtype.bitwidth
    if bits == 32:
        mantissa_bits = 23
        taylor_degree = 6
        floor = -60.0
    else:
        mantissa_bits = 52
        taylor_degree = 12
        floor = -900.0

    def emit(builder: Any, t: Any) -> Any:
        """Emit 2^t as 2^fraction, from its Taylor series, with the whole part of t added to the exponent's bits."""

        def constant(value: float) -> Any:
            return ir.Constant(t.type, [value] * WIDTH)

        # Adding this number rounds t to a whole number, which lands in the low bits.
        rounder = constant(1.5 * 2.0**mantissa_bits)
        shifted = builder.fadd(t, rounder)
        fraction = builder.fsub(t, builder.fsub(shifted, rounder))
        taylor = [constant(math.log(2) ** k / math.factorial(k)) for k in range(taylor_degree + 1)]
        power = taylor.pop()
        for term in reversed(taylor):
            power = builder.fadd(builder.fmul(power, fraction, flags=["contract"]), term, flags=["contract"])
        integers = ir.VectorType(ir.IntType(bits), WIDTH)
        exponent = builder.shl(builder.bitcast(shifted, integers), ir.Constant(integers, [mantissa_bits] * WIDTH))
        result = builder.bitcast(builder.add(builder.bitcast(power, integers), exponent), t.type)
        return builder.select(builder.fcmp_ordered(">", t, constant(floor)), result, constant(0.0))

    return _lanewise(emit, strip)


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start fetching `array.flat[position]` from memory. A position outside the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values, Strip(array.dtype)), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # A read of data, into every cache.

    return types.none(array, position), generate
