"""Straight-line code from plain Python, for recursions whose depth is known when compiling.

The function runs once, while its caller is compiled, on `Traced` values that emit an instruction
for each operation. So its recursion, lists and object arrays cost nothing at run time.
"""

import operator
from collections.abc import Callable
from typing import Any

from numba.core import types
from numba.extending import intrinsic


class Traced:
    """A number, a vector or an array of the kernel that is being compiled."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self.context, self.builder, self.kind, self.value = context, builder, kind, value

    def apply(self, function: Any, *arguments: Any) -> "Traced":
        """Call anything that a kernel could."""
        context, builder = self.context, self.builder
        given = [self._traced(each) for each in arguments]
        callee = context.typing_context.resolve_value_type(function)
        kinds = tuple(each.kind for each in given)
        signature = context.typing_context.resolve_function_type(callee, kinds, {})
        values = [
            context.cast(builder, each.value, each.kind, wanted)
            for each, wanted in zip(given, signature.args, strict=True)
        ]
        value = context.get_function(callee, signature)(builder, values)
        return Traced(context, builder, signature.return_type, value)

    def _traced(self, item: Any) -> "Traced":
        if isinstance(item, Traced):
            return item
        if isinstance(item, tuple):
            parts = [self._traced(each) for each in item]
            kind = types.BaseTuple.from_types([each.kind for each in parts])
            value = self.context.make_tuple(self.builder, kind, [each.value for each in parts])
        else:
            kind = types.intp if isinstance(item, int) else types.float64
            value = self.context.get_constant(kind, item)
        return Traced(self.context, self.builder, kind, value)

    def at(self, *index: Any) -> "Traced":
        return self.apply(operator.getitem, self, index)

    def _with(self, operation: Any, other: Any) -> Any:
        # Left to an object array, which applies the operation to each of its entries.
        return NotImplemented if hasattr(other, "shape") else self.apply(operation, self, other)

    def __add__(self, other: Any) -> Any:
        return self._with(operator.add, other)

    def __sub__(self, other: Any) -> Any:
        return self._with(operator.sub, other)

    def __mul__(self, other: Any) -> Any:
        return self._with(operator.mul, other)

    def __truediv__(self, other: Any) -> Any:
        return self._with(operator.truediv, other)


def unrolled(function: Callable[..., None]) -> Any:
    """Make `function(a, b, ...)` callable from kernels, as `function((a, b, ...))`."""

    @intrinsic
    def call(typing: Any, arguments: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
            function(
                *(
                    Traced(context, builder, kind, builder.extract_value(values[0], position))
                    for position, kind in enumerate(arguments)
                )
            )

        return types.void(arguments), lower

    return call
