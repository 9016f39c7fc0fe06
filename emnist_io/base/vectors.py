"""Vector instructions for kernels, on flat arrays. They check no bounds.

The compiler's own vector loops begin at about a hundred bytes, which is more than a row of a small image.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir

from .compiling import instruction

_INDEX = numba.types.int64


def _address(machine: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(machine.make_array(kind)(machine, builder, array).data, [index])


def _store(builder: Any, values: Any, address: Any) -> None:
    builder.store(values, builder.bitcast(address, values.type.as_pointer()), align=1)


def copier(count: int, backwards: bool = False) -> Callable[..., Any]:
    """Makes ``copy(target, to, source, start)``, which moves ``count`` elements, and may reverse them."""

    def copy(context: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
        def emit(machine: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = ir.VectorType(machine.get_data_type(source.dtype), count)
            first = _address(machine, builder, source, *arguments[2:])
            values = builder.load(builder.bitcast(first, vector.as_pointer()), align=1)
            if backwards:
                order = ir.Constant(ir.VectorType(ir.IntType(32), count), list(range(count))[::-1])
                values = builder.shuffle_vector(values, values, order)
            _store(builder, values, _address(machine, builder, target, *arguments[:2]))
            return machine.get_dummy_value()

        return numba.types.none(target, _INDEX, source, _INDEX), emit

    return instruction(copy)


@instruction
def take_16(context: Any, target: Any, to: Any, source: Any, places: Any, start: Any) -> Any:
    """``target[to : to + 16] = source[places[start : start + 16]]`` in one store. ``places`` is uint32."""

    def emit(machine: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = ir.Constant(ir.VectorType(machine.get_data_type(source.dtype), 16), None)
        first, wide = _address(machine, builder, places, *arguments[3:]), ir.IntType(64)
        for lane in range(16):
            place = builder.zext(builder.load(builder.gep(first, [wide(lane)])), wide)
            value = builder.load(_address(machine, builder, source, arguments[2], place))
            values = builder.insert_element(values, value, ir.IntType(32)(lane))
        _store(builder, values, _address(machine, builder, target, *arguments[:2]))
        return machine.get_dummy_value()

    return numba.types.none(target, _INDEX, source, places, _INDEX), emit
