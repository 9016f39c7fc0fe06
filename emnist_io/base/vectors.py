"""Vector instructions for kernels, on flat arrays. They check no bounds.

The compiler's own vector loops begin at about a hundred bytes, which is more than a row of a small image.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir

# numba.core is private, which is why pyproject.toml caps Numba's version. Check this import before raising the cap.
from numba.core import cgutils

from .compiling import instruction

FIXED_POINT_BITS = 22  # fractional bits of integer weights, as in Pillow
_INDEX = numba.types.int64


def _address(machine: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Emit the address of ``array[index]``."""
    return builder.gep(machine.make_array(array_type)(machine, builder, array).data, [index])


def _store(builder: Any, values: Any, address: Any) -> None:
    builder.store(values, builder.bitcast(address, values.type.as_pointer()), align=1)


def copier(count: int, backwards: bool = False) -> Callable[..., Any]:
    """Return an instruction ``copy(target, to, source, start)`` that moves ``count`` elements, perhaps reversed."""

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
    """Do ``target[to : to + 16] = source[places[start : start + 16]]`` in one store. ``places`` is uint32."""

    def emit(machine: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = ir.Constant(ir.VectorType(machine.get_data_type(source.dtype), 16), None)
        first = _address(machine, builder, places, *arguments[3:])
        wide = ir.IntType(64)
        for lane in range(16):
            place = builder.zext(builder.load(builder.gep(first, [wide(lane)])), wide)
            value = builder.load(_address(machine, builder, source, arguments[2], place))
            values = builder.insert_element(values, value, ir.IntType(32)(lane))
        _store(builder, values, _address(machine, builder, target, *arguments[:2]))
        return machine.get_dummy_value()

    return numba.types.none(target, _INDEX, source, places, _INDEX), emit


def _load_16(machine: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    vector = ir.VectorType(machine.get_data_type(array_type.dtype), 16)
    address = _address(machine, builder, array_type, array, index)
    return builder.load(builder.bitcast(address, vector.as_pointer()), align=1)


def _lanes(numbers: list[int]) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(numbers)), numbers)


@instruction
def transpose_16(context: Any, target: Any, to: Any, pitch: Any, source: Any, start: Any, stride: Any) -> Any:
    """Transpose a block of 16 x 16. Its rows are ``stride`` apart in the source, and ``pitch`` in the target."""

    def emit(machine: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target_array, target_start, target_pitch, source_array, source_start, source_stride = arguments

        def row_start(first: Any, apart: Any, number: int) -> Any:
            return builder.add(first, builder.mul(apart, apart.type(number)))

        rows = [
            _load_16(machine, builder, source, source_array, row_start(source_start, source_stride, number))
            for number in range(16)
        ]
        zipped = [lane // 2 + 16 * (lane % 2) for lane in range(32)]
        halves = _lanes(zipped[:16]), _lanes(zipped[16:])
        for _ in range(4):  # Each round interleaves the upper rows with the lower ones.
            rows = [builder.shuffle_vector(rows[upper], rows[upper + 8], half) for upper in range(8) for half in halves]
        for number, values in enumerate(rows):
            index = row_start(target_start, target_pitch, number)
            _store(builder, values, _address(machine, builder, target, target_array, index))
        return machine.get_dummy_value()

    return numba.types.none(target, _INDEX, _INDEX, source, _INDEX, _INDEX), emit


def _plus_product(builder: Any, total: Any, values: Any, dtype: Any, weight: Any) -> Any:
    """Emit ``total + values * weight``, where the values are of ``dtype``."""
    alone = builder.insert_element(ir.Constant(total.type, None), weight, ir.IntType(32)(0))
    weights = builder.shuffle_vector(alone, alone, _lanes([0] * 16))
    if isinstance(weight.type, ir.IntType):
        return builder.add(total, builder.mul(builder.zext(values, total.type), weights))
    if dtype in numba.types.integer_domain:
        to_float = builder.sitofp if dtype.signed else builder.uitofp
        values = to_float(values, total.type)
    elif values.type != total.type:
        values = builder.fpext(values, total.type)
    return builder.fadd(total, builder.fmul(values, weights, flags=["contract"]), flags=["contract"])


def _as_bytes(builder: Any, sums: Any) -> Any:
    """Convert fixed-point numbers to bytes, rounded and clipped."""
    values = builder.add(sums, ir.Constant(sums.type, 1 << FIXED_POINT_BITS - 1))
    values = builder.ashr(values, ir.Constant(sums.type, FIXED_POINT_BITS))
    for comparison, limit in ((">", 0), ("<", 255)):
        bound = ir.Constant(sums.type, limit)
        values = builder.select(builder.icmp_signed(comparison, values, bound), values, bound)
    return builder.trunc(values, ir.VectorType(ir.IntType(8), 16))


def _rounded(builder: Any, sums: Any, dtype: Any) -> Any:
    """Convert floats to the nearest values that the integer ``dtype`` has."""
    values = builder.fadd(sums, ir.Constant(sums.type, 0.5))
    most = dtype.maxval
    if dtype.bitwidth >= 64:  # As a float, that maximum would round up, out of the range.
        most = math.nextafter(dtype.maxval, 0)
    for comparison, limit in ((">", dtype.minval), ("<", most)):
        bound = ir.Constant(sums.type, float(limit))
        values = builder.select(builder.fcmp_ordered(comparison, values, bound), values, bound)
    wide = ir.VectorType(ir.IntType(32 if dtype.bitwidth < 32 else 64), 16)
    if dtype == numba.types.uint64:
        whole = builder.fptoui(values, wide)
    else:
        whole = builder.fptosi(values, wide)
    if dtype.signed:  # The conversion has rounded negative values up.
        was_rounded_up = builder.fcmp_ordered("<", values, builder.sitofp(whole, sums.type))
        whole = builder.add(whole, builder.sext(was_rounded_up, wide))
    if dtype.bitwidth == 64:
        return whole
    return builder.trunc(whole, ir.VectorType(ir.IntType(dtype.bitwidth), 16))


@instruction
def weigh_16(
    context: Any, target: Any, to: Any, source: Any, start: Any, stride: Any, weights: Any, first: Any, count: Any
) -> Any:
    """Set ``target[to : to + 16]`` to a weighted sum of ``count`` runs of the source, which are ``stride`` apart.

    The weights begin at ``weights[first]``, and the sum has their dtype. For integers it is rounded and clipped.
    Weights of int32 are fixed-point numbers, and take bytes to bytes.
    """

    def emit(machine: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source_array, source_start, source_stride, weight_array, first_weight, run_count = arguments[2:]
        vector = ir.VectorType(machine.get_data_type(weights.dtype), 16)
        total = cgutils.alloca_once_value(builder, ir.Constant(vector, None))
        with cgutils.for_range(builder, run_count) as loop:
            run_start = builder.add(source_start, builder.mul(loop.index, source_stride))
            values = _load_16(machine, builder, source, source_array, run_start)
            tap = builder.add(first_weight, loop.index)
            weight = builder.load(_address(machine, builder, weights, weight_array, tap))
            builder.store(_plus_product(builder, builder.load(total), values, source.dtype, weight), total)
        result = builder.load(total)
        if weights.dtype == numba.types.int32:
            result = _as_bytes(builder, result)
        elif target.dtype in numba.types.integer_domain:
            result = _rounded(builder, result, target.dtype)
        _store(builder, result, _address(machine, builder, target, *arguments[:2]))
        return machine.get_dummy_value()

    return numba.types.none(target, _INDEX, source, _INDEX, _INDEX, weights, _INDEX, _INDEX), emit


@instruction
def fill_32(context: Any, target: Any, to: Any, value: Any) -> Any:
    """Do ``target[to : to + 32] = value`` in one store."""

    def emit(machine: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(arguments[2].type, 32)
        alone = builder.insert_element(ir.Constant(vector, None), arguments[2], ir.IntType(32)(0))
        values = builder.shuffle_vector(alone, alone, _lanes([0] * 32))
        _store(builder, values, _address(machine, builder, target, *arguments[:2]))
        return machine.get_dummy_value()

    return numba.types.none(target, _INDEX, target.dtype), emit
