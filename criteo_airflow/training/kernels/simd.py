"""Vectors of 16 floats and atomic counters, which Numba lacks.

They are plain LLVM, which compiles them to whatever the CPU has: AVX2, AVX-512 or NEON. Arrays
are flat float32 ones, and `at` counts floats.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, njit, types
from numba.core import cgutils
from numpy.typing import NDArray

from criteo_airflow.jit import Decorator, inlined, intrinsic

LANES = 16
# Numba would compile a routine anew for each constant that it is called with.
ONE, VECTOR = np.int64(1), np.int64(LANES)
# These instructions are known to be quicker than float32's only on AMD's CPUs, which have SSE4a.
HAS_BFLOAT16 = all(map(binding.get_host_cpu_features().get, ["avx512bf16", "sse4a"]))
Floats = NDArray[np.float32]
Indexes = NDArray[np.int64]

# For functions that only kernels call. They compile sooner without wrappers for Python.
_OPTIONS: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
routine: Decorator = njit(error_model="numpy", **_OPTIONS)

_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)


class _Vector(types.Type):
    pass


_VECTOR = _Vector("Vector")


@extending.register_model(_Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def padded(count: int) -> int:
    return count + -count % LANES


def aligned_zeros(count: int) -> Floats:
    """They start on a cache line, and a whole vector can be read from any of them on."""
    spare = np.zeros(count + 2 * LANES, np.float32)
    first = -spare.ctypes.data // 4 % LANES
    return spare[first : first + count + LANES]


def _define_operator(functions: list[Callable[..., Any]], instruction: str) -> None:
    def typer(context: Any) -> Any:
        return lambda one, other: _VECTOR if one == other == _VECTOR else None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=["contract"])  # allows fused multiply-add

    for function in functions:
        extending.type_callable(function)(typer)
        extending.lower_builtin(function, _Vector, _Vector)(generate)


_define_operator([operator.add, operator.iadd], "fadd")
_define_operator([operator.sub], "fsub")
_define_operator([operator.mul], "fmul")
_define_operator([operator.truediv], "fdiv")


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: int = LANES) -> Any:
    items = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for index in (at, builder.add(at, at.type(lanes - 1))):
            cgutils.do_boundscheck(context, builder, index, items.nitems)
    vector = ir.VectorType(ir.FloatType(), lanes)
    return builder.bitcast(builder.gep(items.data, [at]), vector.as_pointer())


def _shuffle(builder: Any, one: Any, other: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(one, other, ir.VectorType(_INT, len(lanes))(lanes))


def _call(builder: Any, name: str, vector: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, [vector])


@intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=4)

    return _VECTOR(array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)
        return context.get_dummy_value()

    return types.void(array, types.int64, _VECTOR), generate


@intrinsic
def lane_of(typing: Any, vector: Any, lane: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return types.float32(_VECTOR, types.int64), generate


@intrinsic
def address(typing: Any, array: Any, at: Any) -> Any:
    """A pointer to array[at], which keeps the arithmetic of indexes out of an inner loop."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, array, args[0], args[1], 1)
        return builder.bitcast(pointer, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(array, types.int64), generate


@intrinsic
def is_zero(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = builder.bitcast(
            builder.fcmp_unordered("!=", args[0], _FLOATS(None)), ir.IntType(LANES)
        )
        return builder.icmp_unsigned("==", lanes, lanes.type(0))

    return types.boolean(_VECTOR), generate


@intrinsic
def full(typing: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one = builder.insert_element(_FLOATS(None), args[0], _INT(0))
        return _shuffle(builder, one, one, [0] * LANES)

    return _VECTOR(types.float32), generate


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    return _VECTOR(_VECTOR), lambda context, builder, _, args: _call(builder, "sqrt", *args)


@intrinsic
def absolute(typing: Any, vector: Any) -> Any:
    return _VECTOR(_VECTOR), lambda context, builder, _, args: _call(builder, "fabs", *args)


@intrinsic
def where_positive(typing: Any, condition: Any, vector: Any) -> Any:
    """The other lanes become 0. NaN counts as positive, so that a diverged model shows."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = _FLOATS(None)
        return builder.select(builder.fcmp_unordered(">", args[0], zeros), args[1], zeros)

    return _VECTOR(_VECTOR, _VECTOR), generate


_HIGH_HALF, _SIXTEEN, _ROUNDING = (_INTS([n] * LANES) for n in (0xFFFF_0000, 16, 0x8000))


@intrinsic
def pair_of(typing: Any, one: Any, other: Any) -> Any:
    """Each lane gets the two floats' high halves, which are their nearest bfloat16."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        low, high = (builder.add(builder.bitcast(each, _INTS), _ROUNDING) for each in args)
        both = builder.or_(builder.lshr(low, _SIXTEEN), builder.and_(high, _HIGH_HALF))
        return builder.bitcast(both, _FLOATS)

    return _VECTOR(_VECTOR, _VECTOR), generate


@intrinsic
def add_pair_products(typing: Any, sums: Any, one: Any, other: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, pairs = args[0], [builder.bitcast(each, _INTS) for each in args[1:]]
        if HAS_BFLOAT16:
            kind = ir.FunctionType(_FLOATS, [_FLOATS, _INTS, _INTS])
            name = "llvm.x86.avx512bf16.dpbf16ps.512"
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            return builder.call(function, [total, *pairs])
        # The kernels have to compile for every CPU.
        for operation, operand in ((builder.and_, _HIGH_HALF), (builder.shl, _SIXTEEN)):
            halves = (builder.bitcast(operation(each, operand), _FLOATS) for each in pairs)
            total = builder.fadd(total, builder.fmul(*halves))
        return total

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), generate


# Three rounds of these shuffles transpose 8 by 8 floats: the distance between the two rows that
# are mixed, and the lanes of each result.
_ROUNDS = (
    (1, [0, 8, 2, 10, 4, 12, 6, 14], [1, 9, 3, 11, 5, 13, 7, 15]),
    (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
    (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
)


@intrinsic
def _transpose_8(
    typing: Any, source: Any, at: Any, step: Any, target: Any, to: Any, to_step: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def addresses(kind: Any, array: Any, first: Any, distance: Any) -> list[Any]:
            starts = (builder.add(first, builder.mul(distance, first.type(n))) for n in range(8))
            return [_address(context, builder, kind, array, start, 8) for start in starts]

        rows = [builder.load(each, align=4) for each in addresses(source, *args[:3])]
        for distance, *results in _ROUNDS:
            for n in (n for n in range(8) if not n & distance):
                pair = rows[n], rows[n + distance]
                rows[n], rows[n + distance] = (_shuffle(builder, *pair, each) for each in results)
        for row, address in zip(rows, addresses(target, *args[3:]), strict=True):
            builder.store(row, address, align=4)
        return context.get_dummy_value()

    word = types.int64
    return types.void(source, word, word, target, word, word), generate


@routine
def transpose(source: Floats, at: int, step: int, target: Floats, to: int, to_step: int) -> None:
    """A square of LANES vectors, which lie `step` apart in the source."""
    for row in range(0, LANES, 8):
        for lane in range(0, LANES, 8):
            corner = to + lane * to_step + row
            _transpose_8(source, at + row * step + lane, step, target, corner, to_step)


@inlined
def add_to(array: Floats, at: int, vector: Any) -> None:
    store(array, at, load(array, at) + vector)


@intrinsic
def increment(typing: Any, counters: Any, index: Any) -> Any:
    """Returns the count before. A thread that sees the new count sees all earlier writes too."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = context.make_array(counters)(context, builder, args[0])
        return builder.atomic_rmw(
            "add", builder.gep(items.data, [args[1]]), args[1].type(1), "acq_rel"
        )

    return types.int64(counters, types.int64), generate


@intrinsic
def count_of(typing: Any, counters: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        items = context.make_array(counters)(context, builder, args[0])
        return builder.load_atomic(builder.gep(items.data, [args[1]]), "acquire", 8)

    return types.int64(counters, types.int64), generate
