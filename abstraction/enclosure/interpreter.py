"""The compiled interpreter, which runs a tree of instruction sequences on batches of boxes.

It is the same for every kernel, so it is compiled once.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from abstraction.enclosure import opcodes, registers, rules, simd
from abstraction.enclosure.opcodes import Op
from abstraction.enclosure.registers import COEFFICIENTS, REMAINDER, UPPER, Bounds, Register
from abstraction.enclosure.simd import LANE_COUNT, VECTOR, Emitter, Mask, Vector
from abstraction.utils import normal
from abstraction.utils.jit import jit

INSTRUCTION_SIZE = 5  # the operation, the result, x, y, and whether to compute an affine form

# The columns of a segment: its instructions, and then a branch or a leaf.
BEGIN, END, CONDITION, IF_FALSE, IF_TRUE, LEAF = range(6)
BRANCH = -1  # as LEAF
UNTRACED = -2  # as LEAF
LIMIT_SEGMENT = 0  # receives the boxes that pass the path limit
ROOT_SEGMENT = 1


def _emit_instructions(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> ir.Value:
    # Unrolling the loops would double the compilation time, and the code is vectorised already.
    builder.function.attributes.add("optsize")
    emitter = Emitter(context, builder)
    code, parameters, memory, boxes = (
        context.make_array(array_type)(context, builder, array).data
        for array_type, array in zip(signature.args[:4], arguments[:4], strict=True)
    )
    begin, end, symbol_count, origin, first_box, box_count = arguments[4:]
    integer = begin.type
    origin = builder.gep(memory, [origin])
    feasible = cgutils.alloca_once_value(builder, integer(-1))
    variables = [cgutils.alloca_once(builder, VECTOR) for _ in Bounds._fields]

    def create_register(offset: ir.Value) -> Register:
        return Register(emitter, builder.gep(origin, [offset]), symbol_count)

    def keep_lanes(mask: Mask) -> None:
        builder.store(builder.and_(builder.load(feasible), mask.pack()), feasible)

    def load_input(row: ir.Value) -> Vector:
        index = builder.add(builder.mul(row, box_count), first_box)
        return emitter.load(builder.gep(boxes, [index]))

    with cgutils.for_range(builder, end, start=begin) as loop:
        instruction = builder.gep(code, [builder.mul(loop.index, integer(INSTRUCTION_SIZE))])
        op, target, x, y, has_symbols = (
            builder.load(builder.gep(instruction, [integer(i)])) for i in range(INSTRUCTION_SIZE)
        )
        parameter = builder.load(builder.gep(parameters, [loop.index]))

        def read_input(*_: object) -> Bounds:
            row = builder.mul(builder.fptosi(parameter, integer), integer(2))
            return Bounds(load_input(row), load_input(builder.add(row, integer(1))))

        common_block = builder.append_basic_block()
        switch = builder.switch(op, common_block)
        for case, rule in (rules.RULES | {Op.INPUT: read_input}).items():
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(integer(int(case)), builder.block)
            bounds = rule(create_register(x), create_register(y), emitter.broadcast(parameter))
            for variable, value in zip(variables, bounds, strict=True):
                builder.store(emitter.convert(value).value, variable)
            builder.branch(common_block)

        builder.position_at_end(common_block)
        bounds = Bounds(*(Vector(emitter, builder.load(variable)) for variable in variables))
        result = create_register(target)
        with builder.if_else(cgutils.is_true(builder, has_symbols)) as (affine, interval):
            with affine:
                operands = create_register(x), create_register(y)
                keep_lanes(registers.apply_linearization(result, *operands, bounds))
            with interval:
                keep_lanes(registers.apply_interval(result, bounds))
        # An input is stored as an interval, whose radius then moves to the symbol y.
        is_input = builder.icmp_signed("==", op, integer(int(Op.INPUT)))
        with builder.if_then(builder.and_(is_input, builder.icmp_signed(">=", y, integer(0)))):
            radius = result.load(REMAINDER)
            is_affine = radius < registers.MAX_AFFINE_MAGNITUDE
            result.store(COEFFICIENTS, is_affine.select(radius, 0), y)
            # This makes the form hold for the exact midpoint and radius too.
            error = (radius > 0).select(4 * registers.EPSILON * result.load(registers.MAGNITUDE), 0)
            result.store(REMAINDER, is_affine.select(error, radius))
    return builder.load(feasible)


class _CodeGenerator:
    """Emits the instructions. Its `repr` puts the rules' source into the key of the code cache."""

    __call__ = staticmethod(_emit_instructions)

    def __repr__(self) -> str:
        paths = (
            __file__,
            *(str(module.__file__) for module in (opcodes, registers, rules, simd, normal)),
        )
        return hashlib.sha256(b"".join(Path(path).read_bytes() for path in paths)).hexdigest()


_GENERATOR = _CodeGenerator()


@intrinsic
def _run_instructions(  # type: ignore[no-untyped-def]
    _, code, parameters, memory, boxes, begin, end, symbol_count, origin, first_box, box_count
):
    """Run instructions `begin` to `end`, and return the bit mask of the feasible lanes."""
    return types.int64(code, parameters, memory, boxes, *[types.int64] * 6), _GENERATOR


@jit
def run_tree(
    code: np.ndarray,
    parameters: np.ndarray,
    segments: np.ndarray,
    output_offsets: np.ndarray,
    memory: np.ndarray,
    boxes: np.ndarray,
    stack: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    symbol_count: int,
    origin: int,
    max_paths: int,
    box_count: int,
    first_box: int,
    path_count: int,
) -> tuple[int, int, int, int]:
    """Follow each feasible path of the boxes from `first_box` on.

    `boxes` is (inputs, 2, padded box count), and `stack` is scratch memory. Each path appends
    (box, leaf) to `indices` and its outputs to `values`, from column `path_count` on. The result
    is the `first_box` and `path_count` to resume from, then a segment that needs to be traced and
    a box that reaches it. The segment is −1 if all is done or the outputs are full.
    """
    while first_box < box_count:
        previous_count = path_count
        for lane in range(LANE_COUNT):
            stack[lane] = 1  # the number of paths of this lane
        stack[LANE_COUNT] = ROOT_SEGMENT
        stack[LANE_COUNT + 1] = (1 << min(LANE_COUNT, box_count - first_box)) - 1
        top = LANE_COUNT + 2
        while top > LANE_COUNT:
            top -= 2
            segment = stack[top]
            lanes = stack[top + 1]
            if lanes == 0:
                continue
            leaf = segments[segment, LEAF]
            if leaf == UNTRACED:
                lane = 0
                while not lanes >> lane & 1:
                    lane += 1
                return first_box, previous_count, segment, first_box + lane
            begin = segments[segment, BEGIN]
            end = segments[segment, END]
            lanes &= _run_instructions(
                code, parameters, memory, boxes, begin, end, symbol_count, origin, first_box,
                boxes.shape[2],
            )  # fmt: skip
            if leaf == BRANCH:
                condition = origin + segments[segment, CONDITION]
                may_fail = may_hold = exceeded = 0
                for lane in range(LANE_COUNT):
                    may_fail |= (memory[condition + lane] < 1) << lane
                    may_hold |= (memory[condition + UPPER * LANE_COUNT + lane] > 0) << lane
                undecided = lanes & may_fail & may_hold
                for lane in range(LANE_COUNT if undecided else 0):
                    stack[lane] += undecided >> lane & 1
                    exceeded |= (stack[lane] > max_paths) << lane
                exceeded &= undecided
                stack[top] = segments[segment, IF_TRUE]
                stack[top + 1] = lanes & may_hold & ~exceeded
                stack[top + 2] = segments[segment, IF_FALSE]
                stack[top + 3] = lanes & may_fail & ~exceeded
                stack[top + 4] = LIMIT_SEGMENT
                stack[top + 5] = exceeded
                top += 6
            elif path_count + LANE_COUNT > indices.shape[1]:
                return first_box, previous_count, -1, 0
            else:
                for lane in range(LANE_COUNT):
                    if lanes >> lane & 1:
                        indices[0, path_count] = first_box + lane
                        indices[1, path_count] = leaf
                        for row in range(len(values)):
                            offset = origin + output_offsets[leaf, row]
                            values[row, path_count] = memory[offset + lane]
                        path_count += 1
        first_box += LANE_COUNT
    return first_box, path_count, -1, 0
