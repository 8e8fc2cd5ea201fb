"""The compiled MLP step.

Everything it calls stays in this file, because Numba's cache notices changes to no other.
`layout` has a row a layer: its start in `weights`, its inputs, its outputs and its row stride.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from caml.compiling import compile_with_cache, is_target_avx512

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
# The first layer is read and written once for this many steps, in tiles whose active rows
# fit the L1 cache.
_BLOCK = 8
_TILE_VALUES = 7168
_DENSE_GROUP_SIZE = 6  # dense examples, whose sums fill the registers of AVX2
_STREAMS = 8  # rows of a wide layer that the processor can read ahead at once
_WIDE = 512
_REDUCTION_WIDTH = 256
# Smaller probabilities would fill the gradients with denormals, which are slow.
_LOWEST_LOGIT = -40.0
_IMAGES_PER_TILE = 64
_MIN_MARGIN = 1e-4  # of the logits' total size

# No "reassoc": a process that compiles would then round otherwise than one that loads the cache.
_compiled = compile_with_cache(error_model="numpy", fastmath={"contract", "nsz"})


def _get_pointer(builder: Any, array: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(array.data, [offset]), kind.as_pointer())


def _shuffle_lanes(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _create_splat(builder: Any, scalar: Any) -> Any:
    vector = builder.insert_element(
        ir.VectorType(scalar.type, LANES)(None), scalar, ir.IntType(32)(0)
    )
    return _shuffle_lanes(builder, vector, [0] * LANES)


def _emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=("contract",)), c, flags=("contract",))


def _unpack_arrays(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    return [
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _get_vector_pointers(builder: Any, array: Any, offset: Any, count: int) -> list[Any]:
    first = _get_pointer(builder, array, offset, _VECTOR)
    return [builder.gep(first, [offset.type(i)]) for i in range(count)]


def _load_registers(builder: Any, indices: list[Any]) -> list[Any]:
    """Copies that the compiler keeps in registers."""
    return [cgutils.alloca_once_value(builder, builder.load(index, align=4)) for index in indices]


def _store_registers(builder: Any, copies: list[Any], indices: list[Any]) -> None:
    for register, index in zip(copies, indices, strict=True):
        builder.store(builder.load(register), index, align=4)


def _iterate_spans(builder: Any, width: Any, max_count: int) -> Iterator[tuple[Any, int]]:
    """A loop over a row, `max_count` vectors at a time. Its body is emitted for each count."""
    integer = width.type
    span = integer(max_count * LANES)
    with cgutils.for_range_slice(builder, integer(0), width, span) as (column, _):
        left = builder.sub(width, column)
        left = builder.select(builder.icmp_signed("<", left, span), left, span)
        for count in range(1, max_count + 1):
            with builder.if_then(builder.icmp_signed("==", left, integer(count * LANES))):
                yield column, count


def _make_row_operation(
    accumulate: bool = False, update: bool = False, project: bool = False, packed: bool = False
) -> Callable[..., None]:
    """Build f(matrix, rows, x, vector, out), which visits each listed row r of the matrix.

        accumulate: vector += x[r] * matrix[r]
        project:    out[r] += matrix[r] · vector
        update:     matrix[r] += x[r] * vector

    With `packed`, x holds a value for each listed row, in the list's order.
    This is LLVM code because the compiler will not keep `vector` in registers across rows.
    """

    def emit_ir(builder: Any, arrays: list[Any], column: Any, count: int) -> None:
        matrix, rows, x, vector, out = arrays
        indices = _get_vector_pointers(builder, vector, column, count)
        copies = _load_registers(builder, indices)
        with cgutils.for_range(builder, rows.nitems) as loop:
            row = builder.zext(builder.load(builder.gep(rows.data, [loop.index])), column.type)
            factor = _create_splat(
                builder, builder.load(builder.gep(x.data, [loop.index if packed else row]))
            )
            dot = _VECTOR(None)
            start = builder.add(builder.mul(row, vector.nitems), column)
            for index, register in zip(
                _get_vector_pointers(builder, matrix, start, count), copies, strict=True
            ):
                weights, value = builder.load(index, align=4), builder.load(register)
                if accumulate:
                    builder.store(_emit_multiply_add(builder, factor, weights, value), register)
                if project:
                    dot = _emit_multiply_add(builder, weights, value, dot)
                if update:
                    builder.store(
                        _emit_multiply_add(builder, factor, value, weights), index, align=4
                    )
            if project:
                while (half := dot.type.count // 2) > 0:
                    low, high = list(range(half)), list(range(half, 2 * half))
                    dot = builder.fadd(
                        _shuffle_lanes(builder, dot, low), _shuffle_lanes(builder, dot, high)
                    )
                total = builder.gep(out.data, [row])
                dot = builder.extract_element(dot, row.type(0))
                builder.store(builder.fadd(builder.load(total), dot), total)
        if accumulate:
            _store_registers(builder, copies, indices)

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = _unpack_arrays(context, builder, signature, arguments)
        # So many vectors of a row fit in registers at once.
        for span in _iterate_spans(builder, arrays[3].nitems, 8 if is_target_avx512() else 4):
            emit_ir(builder, arrays, *span)

    @intrinsic
    def operation(_context: Any, matrix: Any, rows: Any, x: Any, vector: Any, out: Any) -> Any:
        return types.void(matrix, rows, x, vector, out), generate_ir

    return operation


_accumulate = _make_row_operation(accumulate=True)
_accumulate_packed = _make_row_operation(accumulate=True, packed=True)
_update = _make_row_operation(update=True)
_project = _make_row_operation(project=True)
_project_and_update = _make_row_operation(project=True, update=True)


def _make_dense_operation(updating: int, max_count: int = _DENSE_GROUP_SIZE) -> Callable[..., None]:
    """Build f(matrix, x, vectors): on all rows, `_update` for so many examples, then `_accumulate`.

    A weight is loaded once for all of them. The order of every sum, and so its rounding, stays.
    """

    def emit_ir(builder: Any, arrays: list[Any], examples: int, column: Any, count: int) -> None:
        matrix, x, vectors = arrays
        rows, width = (builder.extract_value(array.shape, 1) for array in (x, vectors))
        integer, pitch = width.type, builder.extract_value(x.strides, 0)
        pitch = builder.sdiv(pitch, integer(4))
        inputs = [builder.gep(x.data, [builder.mul(pitch, integer(i))]) for i in range(examples)]
        starts = (builder.add(builder.mul(width, integer(i)), column) for i in range(examples))
        indices = [_get_vector_pointers(builder, vectors, start, count) for start in starts]
        copies = [_load_registers(builder, row) for row in indices]
        with cgutils.for_range(builder, rows) as loop:
            start = builder.add(builder.mul(loop.index, width), column)
            in_matrix = _get_vector_pointers(builder, matrix, start, count)
            for ahead in _get_vector_pointers(
                builder, matrix, builder.add(start, builder.mul(rows, width)), count
            ):
                _emit_prefetch(builder, ahead)
            weights = [builder.load(index, align=4) for index in in_matrix]
            for example, (values, registers) in enumerate(zip(inputs, copies, strict=True)):
                factor = _create_splat(builder, builder.load(builder.gep(values, [loop.index])))
                for i, register in enumerate(registers):
                    value = builder.load(register)
                    if example < updating:
                        weights[i] = _emit_multiply_add(builder, factor, value, weights[i])
                    else:
                        builder.store(
                            _emit_multiply_add(builder, factor, weights[i], value), register
                        )
            for vector, index in zip(weights, in_matrix if updating else (), strict=False):
                builder.store(vector, index, align=4)
        for row, registers in zip(indices[updating:], copies[updating:], strict=True):
            _store_registers(builder, registers, row)

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = _unpack_arrays(context, builder, signature, arguments)
        given, width = (builder.extract_value(arrays[i].shape, i - 1) for i in (1, 2))
        for examples in range(1, max_count + 1):
            with builder.if_then(builder.icmp_signed("==", given, given.type(examples))):
                for span in _iterate_spans(builder, width, 4 if is_target_avx512() else 1):
                    emit_ir(builder, arrays, examples, *span)

    @intrinsic
    def operation(_context: Any, matrix: Any, x: Any, vectors: Any) -> Any:
        return types.void(matrix, x, vectors), generate_ir

    return operation


def _emit_prefetch(builder: Any, index: Any) -> None:
    """A hint, which is harmless past the array's end."""
    address, word = builder.bitcast(index, ir.IntType(8).as_pointer()), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [address, word(0), word(2), word(1)])


_accumulate_dense = _make_dense_operation(updating=0)
_update_dense = _make_dense_operation(updating=_DENSE_GROUP_SIZE)
_update_and_accumulate_dense = _make_dense_operation(updating=1, max_count=2)


def _append_compressed(builder: Any, rows: Any, found: Any, positions: Any, required: Any) -> Any:
    """Write the wanted positions to rows[found:], with litter after them. Returns the new count."""
    indices = positions.type
    compress = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(indices, [indices, required.type, indices]),
        f"llvm.experimental.vector.compress.v{LANES}i32",
    )
    packed = builder.call(compress, [positions, required, indices(ir.Undefined)])
    builder.store(packed, _get_pointer(builder, rows, found, indices), align=4)
    added = builder.ctpop(builder.bitcast(required, ir.IntType(LANES)))
    return builder.add(found, builder.zext(added, found.type))


def _append_from_table(builder: Any, rows: Any, found: Any, positions: Any, required: Any) -> Any:
    """The same for consecutive positions, eight at a time, from a table of each byte's set bits."""
    byte, indices = ir.IntType(8), ir.VectorType(positions.type.element, 8)
    entry = ir.VectorType(byte, 8)
    entries = [entry(sorted(range(8), key=lambda bit: ~mask >> bit & 1)) for mask in range(256)]
    table = cgutils.global_constant(builder, "set_bits", ir.ArrayType(entry, 256)(entries))
    for start in range(0, LANES, 8):
        bits = builder.bitcast(
            _shuffle_lanes(builder, required, list(range(start, start + 8))), byte
        )
        mask = builder.zext(bits, found.type)
        offsets = builder.zext(builder.load(builder.gep(table, [mask.type(0), mask])), indices)
        packed = builder.add(_shuffle_lanes(builder, positions, [start] * 8), offsets)
        builder.store(packed, _get_pointer(builder, rows, found, indices), align=4)
        found = builder.add(found, builder.ctpop(mask))
    return found


@intrinsic
def _list_nonzeros(_context: Any, x: Any, length: Any, rows: Any) -> Any:
    """Write the positions of the non-zeros in x[:length] to `rows`, and return their number."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, rows = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 2)
        )
        length, integer = arguments[1], arguments[1].type
        indices = ir.VectorType(ir.IntType(32), LANES)
        # LLVM miscompiles its compress intrinsic for SVE, and emulates it slowly for most targets.
        append = _append_compressed if is_target_avx512() else _append_from_table
        end = _create_splat(builder, builder.trunc(length, indices.element))
        count = cgutils.alloca_once_value(builder, integer(0))
        with cgutils.for_range_slice(builder, integer(0), length, integer(LANES)) as (start, _):
            first = _create_splat(builder, builder.trunc(start, indices.element))
            positions = builder.add(first, indices(list(range(LANES))))
            values = builder.load(_get_pointer(builder, x, start, _VECTOR), align=4)
            required = builder.and_(
                builder.fcmp_unordered("!=", values, _VECTOR(None)),
                builder.icmp_signed("<", positions, end),
            )
            builder.store(append(builder, rows, builder.load(count), positions, required), count)
        return builder.load(count)

    return types.int64(x, types.int64, rows), generate_ir


@_compiled
def _allocate_aligned(rows: int, min_length: int) -> np.ndarray:
    """Zeros, in rows of at least that length which start on cache lines."""
    width = -(-min_length // LANES) * LANES
    flat = np.zeros(rows * width + LANES, np.float32)
    skip = -np.int64(flat.ctypes.data // 4) % LANES
    return flat[skip : skip + rows * width].reshape(rows, width)


@_compiled
def _allocate_workspace(layout: np.ndarray) -> tuple[np.ndarray, ...]:
    """A block's inputs and first outputs; each layer's input, its non-zeros and their number."""
    block, first = (
        _allocate_aligned(_BLOCK, layout[0, 1] + 1),
        _allocate_aligned(_BLOCK, layout[0, 3]),
    )
    block[:, layout[0, 1]] = 1  # the bias row's input
    values = _allocate_aligned(len(layout) + 1, layout[:, 3].max() + 1)
    active = np.empty((len(layout), max(values.shape[1], block.shape[1]) + LANES), np.uint32)
    return block, first, values, active, np.empty(len(layout), np.int64)


@_compiled
def _compute_sparsity(x: np.ndarray, rows: np.ndarray) -> int:
    """1 for a dense example, more than half of whose values are not zero."""
    return len(x) // _list_nonzeros(x, len(x), rows)


@_compiled
def _count_tile_rows(stride: int, sparsity: int) -> int:
    return max(1, _TILE_VALUES * min(sparsity, 4) // (stride * LANES)) * LANES


@_compiled
def _copy_values(source: np.ndarray, target: np.ndarray) -> None:
    """Numba's own assignment of slices is not vectorised."""
    for i in range(len(source)):
        target[i] = source[i]


@_compiled
def _apply_first_layer(
    weights: np.ndarray, block: np.ndarray, vectors: np.ndarray, rows: np.ndarray, write: bool
) -> None:
    """vectors += block @ W, or if `write`, W += block.T @ vectors.

    The block comes without its padding, for which W has no rows.
    """
    stride = vectors.shape[1]
    sparsity = _compute_sparsity(block[0], rows)
    tile = _count_tile_rows(stride, sparsity)
    for start in range(0, block.shape[1], tile):
        matrix = weights[start * stride :]
        if sparsity == 1 and len(block) > 1:
            for i in range(0, len(block), _DENSE_GROUP_SIZE):
                several = block[i : i + _DENSE_GROUP_SIZE, start : start + tile]
                if write:
                    _update_dense(matrix, several, vectors[i:])
                else:
                    _accumulate_dense(matrix, several, vectors[i:])
            continue
        for i in range(len(block)):
            x = block[i, start : start + tile]
            count = _list_nonzeros(x, len(x), rows)
            if write:
                _update(matrix, rows[:count], x, vectors[i], x)
            else:
                _accumulate(matrix, rows[:count], x, vectors[i], x)


@_compiled
def _start_block(
    weights: np.ndarray,
    inputs: np.ndarray,
    order: np.ndarray,
    block: np.ndarray,
    first: np.ndarray,
    rows: np.ndarray,
) -> None:
    for i in range(len(order)):
        _copy_values(inputs[order[i]], block[i])
    first[: len(order)] = 0
    _apply_first_layer(weights, block[: len(order), : inputs.shape[1] + 1], first, rows, False)


@_compiled
def _write_and_start_next(
    weights: np.ndarray,
    example: np.ndarray,
    block: np.ndarray,
    deferred: np.ndarray,
    first: np.ndarray,
) -> None:
    """Both for blocks of one dense example, in one pass over the first layer."""
    _copy_values(example, block[1])
    deferred[1], tile = 0, _count_tile_rows(first.shape[1], 1)
    both = block[:2, : len(example) + 1]
    for start in range(0, both.shape[1], tile):
        matrix = weights[start * first.shape[1] :]
        _update_and_accumulate_dense(matrix, both[:, start : start + tile], deferred)
    _copy_values(example, block[0])
    _copy_values(deferred[1], first[0])


@_compiled
def _forward_later_layers(
    weights: np.ndarray,
    layout: np.ndarray,
    first: np.ndarray,
    values: np.ndarray,
    active: np.ndarray,
    counts: np.ndarray,
) -> None:
    _copy_values(first, values[1])
    for layer in range(1, len(layout)):
        fan_in, stride = layout[layer, 1], layout[layer, 3]
        x, rows, output = values[layer], active[layer], values[layer + 1, :stride]
        for i in range(fan_in):
            x[i] = 0 if x[i] <= 0 else x[i]
        x[fan_in] = 1
        counts[layer] = _list_nonzeros(x, fan_in + 1, rows)
        output[:] = 0
        group = _STREAMS if stride > _WIDE else fan_in + 1
        for start in range(0, counts[layer], group):
            some = rows[start : min(start + group, counts[layer])]
            _accumulate(weights[layout[layer, 0] :], some, x, output, output)


@_compiled
def _compute_exp(x: np.float32) -> np.float32:
    """For x ≤ 0, as exp(x / 32)³² by a Taylor series: unlike the library's, it is vectorised."""
    one, small = np.float32(1), max(x, np.float32(_LOWEST_LOGIT)) * np.float32(1 / 32)
    power = one
    for n in range(11, 0, -1):
        power = one + power * small * np.float32(1 / n)
    for _ in range(5):
        power *= power
    return np.float32(0) if x < _LOWEST_LOGIT else power


@_compiled
def _compute_exponentials(logits: np.ndarray, out: np.ndarray) -> tuple[np.float32, np.float32]:
    """Write exp(logits - peak). The peak and the sum are found side by side, to be vectorised."""
    peaks, totals = logits[:_REDUCTION_WIDTH].copy(), np.zeros(_REDUCTION_WIDTH, np.float32)
    for start in range(0, len(logits), _REDUCTION_WIDTH):
        some = logits[start : start + _REDUCTION_WIDTH]
        for i in range(len(some)):
            peaks[i] = max(peaks[i], some[i])
    peak = peaks.max()
    for start in range(0, len(logits), _REDUCTION_WIDTH):
        some, powers = logits[start : start + _REDUCTION_WIDTH], out[start:]
        for i in range(len(some)):
            powers[i] = _compute_exp(some[i] - peak)
            totals[i] += powers[i]
    return peak, totals.sum()


@_compiled
def _compute_cross_entropy(logits: np.ndarray, label: int, gradient: np.ndarray) -> float:
    if len(logits) > _WIDE:
        peak, total = _compute_exponentials(logits, gradient)
    else:
        peak, total = logits.max(), np.float32(0)
        for i, logit in enumerate(logits):
            gradient[i] = 0 if logit - peak < _LOWEST_LOGIT else np.exp(logit - peak)
            total += gradient[i]
    for i in range(len(logits)):
        gradient[i] /= total
    gradient[label] -= 1
    return np.log(total) + (peak - logits[label])


@_compiled
def _compute_huber_loss(error: np.float32, gradient: np.ndarray) -> float:
    gradient[0] = min(max(error, np.float32(-1)), np.float32(1))
    return gradient[0] * (error - gradient[0] / 2)


@_compiled
def _save_rows(
    matrix: np.ndarray, copy: np.ndarray, stride: int, rows: np.ndarray, saved: np.ndarray
) -> None:
    for row in rows:
        if not saved[row]:
            saved[row] = True
            start = np.uint64(row * stride)
            for i in range(np.uint64(stride)):
                copy[start + i] = matrix[start + i]


@_compiled
def _interpolate_weights(
    matrix: np.ndarray, copy: np.ndarray, stride: int, saved: np.ndarray, fraction: np.float32
) -> None:
    for row in range(len(saved)):
        if saved[row]:
            start = np.uint64(row * stride)
            for i in range(np.uint64(stride)):
                before = copy[start + i]
                matrix[start + i] = before + fraction * (matrix[start + i] - before)


@_compiled
def apply_steps(
    weights: np.ndarray,
    spare: np.ndarray,
    layout: np.ndarray,
    inputs: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
    sample_weights: np.ndarray,
    stored_outputs: np.ndarray,
    distil: float,
    order: np.ndarray,
    lr: float,
    fraction: float,
) -> np.ndarray:
    """See `Backend.apply_steps`. Only the rows that a step changes are saved in `spare`.

    Within a block the first layer stays as it is: earlier steps reach a later example's output
    through the dot products of their inputs. `scores` are standardised regression targets, which
    replace `labels`. They and `sample_weights` are empty, or have a value for each step.
    """
    block, first, values, active, counts = _allocate_workspace(layout)
    changes = _allocate_aligned(*values.shape)  # -lr × the gradient at each layer's input
    deferred = _allocate_aligned(*first.shape)  # the same at the first output, for each step
    earlier, overlaps = np.arange(_BLOCK, dtype=np.uint32), np.empty(_BLOCK, np.float32)
    saved = np.zeros(active.shape, np.bool_)
    depth, classes, one_block = len(layout), layout[-1, 2], len(order) <= _BLOCK
    losses = np.empty(len(order))
    # Plain SGD may be cut into calls anywhere, and blocks would make the rounding depend on where.
    size, started = 1 if fraction == 1 else _BLOCK, False
    for begin in range(0, len(order), size):
        examples = order[begin : begin + size]
        if not started:
            _start_block(weights, inputs, examples, block, first, active[0])
        for step, example in enumerate(examples):
            overlaps[:] = 0
            # Row 0 stands for the whole matrix, which follows it in memory.
            _project(block[0], earlier[:step], overlaps, block[step], overlaps)
            _accumulate(deferred[0], earlier[:step], overlaps, first[step], overlaps)
            _forward_later_layers(weights, layout, first[step], values, active, counts)
            output, change = values[depth, :classes], changes[depth]
            if len(scores):
                losses[begin + step] = _compute_huber_loss(output[0] - scores[begin + step], change)
            else:
                losses[begin + step] = _compute_cross_entropy(output, labels[example], change)
            if len(sample_weights):
                losses[begin + step] *= sample_weights[begin + step]
                for i in range(classes):
                    change[i] *= sample_weights[begin + step]
            if lr == 0:
                continue
            if distil and begin + step:
                for i in range(classes):
                    change[i] += 2 * distil / classes * (output[i] - stored_outputs[example, i])
            for i in range(classes):
                change[i] *= -lr
            for layer in range(depth - 1, 0, -1):
                start, fan_in, stride = layout[layer, 0], layout[layer, 1], layout[layer, 3]
                matrix, rows, below = (
                    weights[start:],
                    active[layer, : counts[layer]],
                    changes[layer],
                )
                if fraction != 1:
                    _save_rows(matrix, spare[start:], stride, rows, saved[layer])
                below[:fan_in] = 0
                above, group = (
                    changes[layer + 1, :stride],
                    _STREAMS if stride > _WIDE else len(rows),
                )
                # Backwards, because the rows that were read last are still in the cache.
                for i in range((len(rows) - 1) // group * group, -1, -group):
                    _project_and_update(matrix, rows[i : i + group], values[layer], above, below)
                below[fan_in] = 0
            _copy_values(changes[1, : deferred.shape[1]], deferred[step])
        if lr == 0:
            continue
        if fraction != 1 and one_block:
            deferred *= np.float32(fraction)  # no later step needs the layer unshrunk
        elif fraction != 1:
            for x in block[: len(examples)]:
                rows = active[0, : _list_nonzeros(x, len(x), active[0])]
                _save_rows(weights, spare, layout[0, 3], rows, saved[0])
        started = (
            size == 1 and begin + 1 < len(order) and _compute_sparsity(block[0], active[0]) == 1
        )
        if started:
            _write_and_start_next(weights, inputs[order[begin + 1]], block, deferred, first)
        else:
            learned = block[: len(examples), : inputs.shape[1] + 1]
            _apply_first_layer(weights, learned, deferred, active[0], True)
    if fraction != 1:
        for layer in range(int(one_block), depth):
            start, stride = layout[layer, 0], layout[layer, 3]
            kept = saved[layer, : layout[layer, 1] + 1]
            _interpolate_weights(weights[start:], spare[start:], stride, kept, np.float32(fraction))
    return losses


@_compiled
def compute_outputs(weights: np.ndarray, layout: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    block, first, values, active, counts = _allocate_workspace(layout)
    out, order = np.empty((len(inputs), layout[-1, 2]), np.float32), np.arange(len(inputs))
    for begin in range(0, len(inputs), _BLOCK):
        examples = order[begin : begin + _BLOCK]
        _start_block(weights, inputs, examples, block, first, active[0])
        for step, example in enumerate(examples):
            _forward_later_layers(weights, layout, first[step], values, active, counts)
            _copy_values(values[-1, : out.shape[1]], out[example])
    return out


@_compiled
def predict_mapped_labels(
    weights: np.ndarray,
    layout: np.ndarray,
    pixel_map: np.ndarray,
    starts: np.ndarray,
    pixels: np.ndarray,
    levels: np.ndarray,
) -> np.ndarray:
    """The label of each of the `SparseImages` under the map, or -1 where rounding might decide.

    The map moves the first layer's rows once, in place of every image's pixels.
    """
    _, _, values, active, counts = _allocate_workspace(layout)
    stride, labels = layout[0, 3], np.empty(starts.shape[1] - 1, np.int64)
    moved, first = (
        _allocate_aligned(len(pixel_map), stride),
        _allocate_aligned(_IMAGES_PER_TILE, stride),
    )
    for index, source in enumerate(pixel_map):
        for i in range(stride if source >= 0 else 0):
            moved[source, i] += weights[index * stride + i]
    biases, output = weights[len(pixel_map) * stride :], values[-1, : layout[-1, 2]]
    for begin in range(0, len(labels), len(first)):
        count = min(len(first), len(labels) - begin)
        for image in range(count):
            _copy_values(biases[:stride], first[image])
        for band in starts:
            for image in range(count):
                listed = slice(band[begin + image], band[begin + image + 1])
                _accumulate_packed(
                    moved, pixels[listed], levels[listed], first[image], first[image]
                )
        for image in range(count):
            _forward_later_layers(weights, layout, first[image], values, active, counts)
            labels[begin + image] = _find_clear_argmax(output)
    return labels


@_compiled
def _find_clear_argmax(logits: np.ndarray) -> int:
    best, size = 0, np.float32(0)
    for i, logit in enumerate(logits):
        best, size = i if logit > logits[best] else best, size + abs(logit)
    beaten = 0
    for logit in logits:
        beaten += logit < logits[best] - _MIN_MARGIN * size
    return best if beaten == len(logits) - 1 else -1
