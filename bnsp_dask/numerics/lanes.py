"""Short vectors of floats that live in registers.

LLVM does not vectorise loops as short as ours well, so the hot ones say it outright. A `Lanes`
value does arithmetic like a float, on every lane at once, with the widest instructions that the
processor has. Nothing here checks bounds: pad the last axis of an array to whole vectors.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from bnsp_dask.arrays import Floats
from bnsp_dask.numerics.jit import inline, jit

Lanes = Any


class _LanesType(types.Type):
    def __init__(self, width: int, number: types.Float) -> None:
        self.width, self.number = width, number
        super().__init__(name=f"Lanes{width}x{number}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _LanesType) -> None:
        number = manager.lookup(lanes.number).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(number, lanes.width))


def _widest(*operands: Any) -> _LanesType | None:
    return next((operand for operand in operands if isinstance(operand, _LanesType)), None)


def _as_vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments, with each plain number repeated across the lanes."""
    vector = context.get_value_type(signature.return_type)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), vector.count), None)
    vectors = []
    for kind, value in zip(signature.args, values, strict=True):
        if not isinstance(kind, _LanesType):
            number = context.cast(builder, value, kind, signature.return_type.number)
            single = builder.insert_element(vector(None), number, ir.IntType(32)(0))
            value = builder.shuffle_vector(single, single, first_lane)
        vectors.append(value)
    return vectors


def _define_arithmetic(operation: Any, instruction: str) -> None:
    type_callable(operation)(lambda context: lambda left, right: _widest(left, right))

    @lower_builtin(operation, _LanesType, _LanesType)
    @lower_builtin(operation, _LanesType, types.Number)
    @lower_builtin(operation, types.Number, _LanesType)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = _as_vectors(context, builder, signature, values)
        return getattr(builder, instruction)(left, right, flags=["contract"])


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define_arithmetic(getattr(operator, _name), _instruction)
    _define_arithmetic(getattr(operator, f"i{_name}"), _instruction)


def _address(context: Any, builder: Any, signature: Any, values: Any, lanes: _LanesType) -> Any:
    """A pointer to `array[index]`, where axes that the index leaves out are at zero."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    if isinstance(index_type, types.BaseTuple):
        given = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True))
    else:
        given = [(values[1], index_type)]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    index += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(index))
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, context.get_value_type(lanes).as_pointer())


def _holds(array: Any, lanes: _LanesType) -> bool:
    return array.dtype == lanes.number and array.layout == "C"


def loader(width: int, number: types.Float = types.float64) -> Any:
    """Make `load(array, index)`, which reads `width` consecutive numbers.

    Single precision has only arithmetic and `store`.
    """
    lanes = _LanesType(width, number)

    @intrinsic
    def load(typing: Any, array: Any, index: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, signature, values, lanes), align=4)

        return (lanes(array, index), lower) if _holds(array, lanes) else None

    return load


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`store(array, index, lanes)` writes consecutive numbers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values, lanes), align=4)

    return (types.void(array, index, lanes), lower) if _holds(array, lanes) else None


@intrinsic
def add_to(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`add_to(array, index, lanes)` adds to consecutive numbers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, lanes)
        added = builder.fadd(builder.load(address, align=4), values[2], flags=["contract"])
        builder.store(added, address, align=4)

    return (types.void(array, index, lanes), lower) if _holds(array, lanes) else None


@intrinsic
def if_above(typing: Any, value: Any, bound: Any, then: Any, otherwise: Any) -> Any:
    """`if_above(value, bound, then, otherwise)` chooses lane by lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, *choices = _as_vectors(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered(">", left, right), *choices)

    return value(value, bound, then, otherwise), lower


def _call_llvm(builder: Any, name: str, result: Any, arguments: Any, **flags: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    full_name = f"llvm.{name}.v{arguments[-1].type.count}f64"
    function = cgutils.get_or_insert_function(builder.module, prototype, full_name)
    return builder.call(function, arguments, **flags)


@intrinsic
def square_root(typing: Any, lanes: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call_llvm(builder, "sqrt", values[0].type, values)

    return lanes(lanes), lower


@intrinsic
def lane_sum(typing: Any, lanes: Any) -> Any:
    """`lane_sum(lanes)` adds the lanes up to one number."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        double = ir.DoubleType()
        arguments = [double(-0.0), values[0]]
        return _call_llvm(builder, "vector.reduce.fadd", double, arguments, fastmath=["reassoc"])

    return types.float64(lanes), lower


@intrinsic
def running_sums(typing: Any, lanes: Any) -> Any:
    """`running_sums(lanes)` gives the cumulative sum across the lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, width = values[0], lanes.width
        for power in range(width.bit_length() - 1):
            earlier = [lane - 2**power if lane >= 2**power else width for lane in range(width)]
            order = ir.VectorType(ir.IntType(32), width)(earlier)
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums.type(None), order))
        return sums

    return lanes(lanes), lower


@inline
def half_power(base: Lanes, exponent: int) -> Lanes:
    """`base ** (exponent / 2)`, by repeated squaring and at most one square root."""
    result = square_root(base) if exponent & 1 else if_above(base, 0.0, 1.0, 1.0)
    exponent >>= 1
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


@jit
def aligned_zeros(shape: tuple[int, ...]) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = 1
    for length in shape:
        size *= length
    buffer = np.zeros(size + 8)
    start = -np.int64(buffer.ctypes.data) % 64 // 8
    return buffer[start : start + size].reshape(shape)
