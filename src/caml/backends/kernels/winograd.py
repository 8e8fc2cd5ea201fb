"""3×3 convolutions with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016).

A 4×4 tile of the output is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A. Summed over the channels, the ⊙ is one
matrix product for each of 36 points. The gradient of M X Mᵀ is the same transform with Mᵀ.
The points are computed for a few tiles and channels at a time, so that they stay in a core's cache.

Everything compiled stays in this file, because Numba's cache notices changes to no other.
Images are (count, height, width, channels), and filters are images of 3×3. An array of int16
holds bfloat16 values; the arithmetic is float32 all the same.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from caml.backends.kernels.threads import compile_parallel
from caml.compiling import compile_with_cache, is_target_avx512

TILE = 4
CHANNEL_MULTIPLE = 4
_POINTS = 36
# This many accumulators fill three quarters of the registers.
_LANES, _ROWS = (16, 8) if is_target_avx512() else (8, 4)
_BLOCK = 3 * _LANES
_TILE_BATCH = 48

_NODES = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])  # these round better than 0, ±1, ±2
# The rows of a node and of its negative share their even terms and their odd ones.
_PAIRS = np.eye(6)
_PAIRS[1:3, 1:3] = _PAIRS[3:5, 3:5] = [[1, 1], [1, -1]]


def _evaluate_polynomial(coefficients: int) -> NDArray:
    """Return the matrix that evaluates a polynomial at the nodes and at infinity."""
    return np.vstack([np.vander(_NODES, coefficients, True), np.eye(coefficients)[-1]])


_INTERPOLATION = np.linalg.inv(_evaluate_polynomial(6)).T
_SCALES = np.append(_INTERPOLATION[:5, 4], 1)[:, None]  # moved to G, they leave more ones in B
_BT, _G, _A = _INTERPOLATION / _SCALES, _evaluate_polynomial(3) * _SCALES, _evaluate_polynomial(4)

_compile = compile_with_cache(nogil=True, error_model="numpy")


def _emit_multiply_add(builder: Any, a: Any, b: Any, total: Any) -> Any:
    term = builder.fmul(a, b, flags=("contract",))
    return term if total is None else builder.fadd(total, term, flags=("contract",))


def _emit_matrix_products(builder: Any, matrices: list[NDArray], vectors: Any) -> Sequence[Any]:
    """Multiply the `vectors` by each constant matrix in turn."""
    for matrix in matrices:
        totals = [None] * len(matrix)
        for i, row in enumerate(matrix):
            # Factors of ±1 go first, so that every other term becomes a fused multiply-add.
            for j in sorted(np.flatnonzero(row), key=(abs(row) != 1).__getitem__):
                factor = vectors[j].type(float(row[j]))
                totals[i] = _emit_multiply_add(builder, factor, vectors[j], totals[i])
        vectors = totals
    return vectors


def _get_vector_pointers(builder: Any, addresses: Any, offset: Any, lanes: int) -> list[Any]:
    kind = ir.VectorType(addresses[0].type.pointee, lanes).as_pointer()
    return [builder.bitcast(builder.gep(address, [offset]), kind) for address in addresses]


def _load_vector(builder: Any, address: Any) -> Any:
    vector = builder.load(address, align=2)
    if vector.type.element == ir.FloatType():
        return vector
    words, floats = (ir.VectorType(t, vector.type.count) for t in (ir.IntType(32), ir.FloatType()))
    return builder.bitcast(builder.shl(builder.zext(vector, words), words(16)), floats)


def _store_vector(builder: Any, vector: Any, address: Any) -> None:
    if vector.type != address.type.pointee:
        words = ir.VectorType(ir.IntType(32), vector.type.count)
        rounded = builder.add(builder.bitcast(vector, words), words(1 << 15))
        vector = builder.trunc(builder.lshr(rounded, words(16)), address.type.pointee)
    builder.store(vector, address, align=2)


def _get_element_strides(builder: Any, array: Any) -> list[Any]:
    """Return the strides of a float32 array in elements, not bytes."""
    return [builder.ashr(s, s.type(2)) for s in cgutils.unpack_tuple(builder, array.strides)]


def _unpack_arrays(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return the first three arguments as Numba array structures."""
    return [context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(3)]


def _build_transform(matrix: NDArray, transposed: bool = False, add: bool = False) -> Any:
    """Build f(images, points, outside, position, channels, row), from a tile to a row of points.

    If `transposed`, it goes from the points to the tile, which it overwrites or `add`s to.
    `position` is the image, top and left; `outside` replaces the pixels past the edge. This is LLVM
    code because the compiler does not vectorise a loop with so many addresses.
    """
    factors = [np.linalg.solve(_PAIRS, matrix).round(12), _PAIRS]
    factors = [factor.T for factor in factors[::-1]] if transposed else factors

    def emit_ir(builder: Any, sources: list[Any], targets: list[Any]) -> None:
        rows = np.reshape(sources, (factors[0].shape[1], -1))
        vectors = ([_load_vector(builder, address) for address in row] for row in rows)
        half = [_emit_matrix_products(builder, factors, row) for row in vectors]
        for j, column in enumerate(zip(*half, strict=True)):
            values = _emit_matrix_products(builder, factors, column)
            for address, value in zip(targets[j :: len(values)], values, strict=True):
                value = builder.fadd(value, _load_vector(builder, address)) if add else value
                _store_vector(builder, value, address)

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        images, points, outside = _unpack_arrays(context, builder, signature, arguments)
        image, top, left = cgutils.unpack_tuple(builder, arguments[3])
        first, stop = cgutils.unpack_tuple(builder, arguments[4])
        _, height, width, channels = cgutils.unpack_tuple(builder, images.shape)
        integer, (pitch, row_step, _) = top.type, _get_element_strides(builder, points)
        row = builder.gep(points.data, [builder.mul(row_step, arguments[5])])
        rows = [builder.gep(row, [builder.mul(pitch, integer(i))]) for i in range(_POINTS)]
        pixels, padding_address = [], builder.bitcast(outside.data, images.data.type)
        for i, j in product(range(matrix.shape[1]), repeat=2):
            y, x = builder.add(top, integer(i)), builder.add(left, integer(j))
            bounds = builder.icmp_unsigned("<", y, height), builder.icmp_unsigned("<", x, width)
            pixel = builder.add(builder.mul(builder.add(builder.mul(image, height), y), width), x)
            address = builder.gep(images.data, [builder.add(builder.mul(pixel, channels), first)])
            pixels.append(builder.select(builder.and_(*bounds), address, padding_address))
        start = integer(0)
        for lanes in (_LANES, CHANNEL_MULTIPLE):
            end = builder.and_(builder.sub(stop, first), integer(-lanes))
            with cgutils.for_range_slice(builder, start, end, integer(lanes)) as (channel, _):
                sides = (rows, pixels) if transposed else (pixels, rows)
                emit_ir(builder, *(_get_vector_pointers(builder, s, channel, lanes) for s in sides))
            start = end

    @intrinsic
    def transform_tile(
        _: Any, images: Any, points: Any, outside: Any, index: Any, channels: Any, row: Any
    ) -> Any:
        indices = types.UniTuple(types.int64, 3), types.UniTuple(types.int64, 2), types.int64
        return types.void(images, points, outside, *indices), generate_ir

    return transform_tile


_load_input, _add_to_input = _build_transform(_BT), _build_transform(_BT, transposed=True, add=True)
_load_filter, _add_to_filter = _build_transform(_G), _build_transform(_G, transposed=True, add=True)
_load_output, _store_output = _build_transform(_A), _build_transform(_A, transposed=True)


def _emit_product(builder: Any, arrays: list[Any], rows: Any, depth: Any, width: int) -> None:
    integer, zero = rows.type, ir.VectorType(ir.FloatType(), _LANES)(None)
    strides = [_get_element_strides(builder, array) for array in arrays]
    (_, row_stride, depth_stride), columns = strides[0], range(0, width, _LANES)

    def advance_pointer(address: Any, index: Any, stride: Any) -> Any:
        return builder.gep(address, [builder.mul(index, stride)])

    def get_row_pointers(matrix: Any, row: Any) -> list[Any]:
        starts = [builder.gep(matrix, [integer(column)]) for column in columns]
        return _get_vector_pointers(builder, starts, builder.mul(row, integer(_BLOCK)), _LANES)

    with cgutils.for_range(builder, integer(_POINTS)) as point:
        a, b, out = (advance_pointer(arrays[i].data, point.index, strides[i][0]) for i in range(3))
        with cgutils.for_range_slice(builder, integer(0), rows, integer(_ROWS)) as (first, _):
            indices = [builder.add(first, integer(i)) for i in range(_ROWS)]
            sums = [[cgutils.alloca_once_value(builder, zero) for _ in columns] for _ in indices]
            with cgutils.for_range(builder, depth) as k:
                column = advance_pointer(a, k.index, depth_stride)
                vectors = [builder.load(p, align=4) for p in get_row_pointers(b, k.index)]
                for row, registers in zip(indices, sums, strict=True):
                    factor = builder.load(advance_pointer(column, row, row_stride))
                    splat = _create_splat(builder, factor, zero.type)
                    for vector, register in zip(vectors, registers, strict=True):
                        total = _emit_multiply_add(builder, splat, vector, builder.load(register))
                        builder.store(total, register)
            for row, registers in zip(indices, sums, strict=True):
                for address, register in zip(get_row_pointers(out, row), registers, strict=True):
                    builder.store(builder.load(register), address, align=4)


def _create_splat(builder: Any, scalar: Any, kind: Any) -> Any:
    vector = builder.insert_element(kind(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), kind.count)(None))


@intrinsic
def _run_products(_: Any, a: Any, b: Any, out: Any, rows: Any, depth: Any, width: Any) -> Any:
    """out[:, :rows, :width] = a[:, :rows, :depth] @ b[:, :depth, :width].

    `rows` and `width` are rounded up to whole register blocks.

    BLAS is slower on matrices this small, because it copies them first.
    """

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays, integer = _unpack_arrays(context, builder, signature, arguments), arguments[5].type
        required = builder.and_(builder.add(arguments[5], integer(_LANES - 1)), integer(-_LANES))
        for width in range(_LANES, _BLOCK + 1, _LANES):
            with builder.if_then(builder.icmp_signed("==", required, integer(width))):
                _emit_product(builder, arrays, arguments[3], arguments[4], width)

    return types.void(a, b, out, types.int64, types.int64, types.int64), generate_ir


@_compile
def _multiply_all(a: NDArray, b: NDArray, out: NDArray, rows: int, depth: int, width: int) -> None:
    _run_products(a, b, out, rows, depth, width)


@_compile
def _allocate_points(rows: int, channels: int) -> NDArray:
    # Points that are a multiple of 4 kB apart would compete for the same few cache lines.
    pitch = ((rows + _ROWS) * channels // 16 | 1) * 16
    flat = np.empty(_POINTS * pitch + 16, np.float32)
    aligned = flat[-np.int64(flat.ctypes.data // 4) % 16 :]
    shape, strides = (_POINTS, rows, channels), (4 * pitch, 4 * channels, 4)
    return np.lib.stride_tricks.as_strided(aligned, shape, strides)


@_compile
def _split_range(start: int, stop: int, count: int, unit: int) -> list[tuple[int, int]]:
    """Return `count` nearly equal ranges, which start at multiples of `unit` from `start`."""
    units = -((start - stop) // unit)
    ends = [min(stop, start + i * units // count * unit) for i in range(count + 1)]
    return [(ends[i], ends[i + 1]) for i in range(count)]


@_compile
def _split_range_by_size(start: int, stop: int, max_size: int, unit: int) -> list[tuple[int, int]]:
    return _split_range(start, stop, -((start - stop) // max_size), unit)


@_compile
def _assign_work(thread: int, threads: int, outputs: NDArray, channels: int) -> tuple[Any, ...]:
    """Return the positions of a thread's tiles, ranges of those tiles, and ranges of channels."""
    count, height, width, _ = outputs.shape
    images, channel_range = (0, count), (0, channels)
    if should_split_channels(outputs, channels):
        channel_range = _split_range(0, channels, threads, _LANES)[thread]
    else:
        images = _split_range(0, count, threads, 1)[thread]
    grid = np.ndindex((images[1] - images[0], -(-height // TILE), -(-width // TILE)))
    indices = [(images[0] + n, TILE * i, TILE * j) for n, i, j in grid]
    tile_ranges = _split_range_by_size(0, len(indices), _TILE_BATCH, _ROWS)
    return indices, tile_ranges, _split_range_by_size(*channel_range, _BLOCK, _LANES)


@_compile
def should_split_channels(outputs: NDArray, channels: int) -> bool:
    """Whether to split the channels: threads that split the images each transform all filters."""
    return outputs[..., 0].size <= channels * TILE**2 // 2


@_compile
def _forward_on_thread(thread: int, threads: int, arguments: tuple[Any, ...]) -> None:
    x, w, y, padding = arguments
    inputs = x.shape[3]
    indices, tile_ranges, blocks = _assign_work(thread, threads, y, y.shape[3])
    tiles, filters = _allocate_points(_TILE_BATCH, inputs), _allocate_points(inputs, _BLOCK)
    sums = _allocate_points(_TILE_BATCH, _BLOCK)
    zeros, discarded = np.zeros(inputs, np.float32), np.empty(_BLOCK, np.float32)
    for start, stop in tile_ranges:
        for row in range(stop - start):
            n, top, left = indices[start + row]
            _load_input(x, tiles, zeros, (n, top - padding, left - padding), (0, inputs), row)
        for block in blocks:
            for row in range(inputs):
                _load_filter(w, filters, zeros, (row, 0, 0), block, row)
            _multiply_all(tiles, filters, sums, stop - start, inputs, block[1] - block[0])
            for row in range(stop - start):
                _store_output(y, sums, discarded, indices[start + row], block, row)


@_compile
def _backward_on_thread(thread: int, threads: int, arguments: tuple[Any, ...]) -> None:
    x, w, dy, dx, dw, padding = arguments
    outputs = dy.shape[3]
    indices, tile_ranges, blocks = _assign_work(thread, threads, dy, x.shape[3])
    gradients, filters = _allocate_points(_TILE_BATCH, outputs), _allocate_points(outputs, _BLOCK)
    transposed = gradients.transpose(0, 2, 1)
    tiles, total = _allocate_points(_TILE_BATCH, _BLOCK), dw[thread % len(dw)]
    zeros, discarded = np.zeros(outputs + _BLOCK, np.float32), np.zeros(_BLOCK, np.float32)
    for start, stop in tile_ranges:
        for row in range(stop - start):
            _load_output(dy, gradients, zeros, indices[start + row], (0, outputs), row)
        for block in blocks:
            width = block[1] - block[0]
            for row in range(outputs):
                _load_filter(w, filters, zeros, (row, 0, 0), block, row)
            _multiply_all(gradients, filters, tiles, stop - start, outputs, width)
            for row in range(stop - start):
                n, top, left = indices[start + row]
                index = n, top - padding, left - padding
                _add_to_input(dx, tiles, discarded, index, block, row)
                _load_input(x, tiles, zeros, index, block, row)
            _multiply_all(transposed, tiles, filters, outputs, stop - start, width)
            for row in range(outputs):
                _add_to_filter(total, filters, discarded, (row, 0, 0), block, row)


@compile_parallel
def forward(threads: int, arguments: tuple[Any, ...]) -> None:
    """Take (x, w, y, padding) and write y. Here w is (inputs, 3, 3, outputs)."""
    for thread in prange(threads):
        _forward_on_thread(np.int64(thread), threads, arguments)


@compile_parallel
def backward(threads: int, arguments: tuple[Any, ...]) -> None:
    """Take (x, w, dy, dx, dw, padding) and add to dx and dw.

    Unless `should_split_channels` holds, dw has an array for each thread.
    """
    for thread in prange(threads):
        _backward_on_thread(np.int64(thread), threads, arguments)
