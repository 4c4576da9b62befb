# One row through an ensemble, for compiled callers: no GIL, no threads, and their own scratch.
#
# A lone row mostly waits for its own results, and the processor can only fill that wait with work
# a few hundred instructions ahead. So every choice is made beforehand, in a list of small moves,
# and the members of an ensemble take turns.

from libc.math cimport M_LN2, M_LOG2E

from fastmlp._core.linalg.gemv cimport SUMS, multiply_row
from fastmlp._core.linalg.matrix cimport TRANSPOSED, Matrix, ceil_div, dot, intp, live_lanes, padded
from fastmlp._core.linalg.vecmath cimport exponent_bias, power_of_two, prompt_expm1, rounder
from fastmlp._core.platform.simd cimport (
    LANES, as_bits, as_vec, at_least, at_most, inlined, interleaved, load, only, real, splat, store,
    vec,
)
from fastmlp._core.stages.activation cimport IDENTITY, SILU, SOFTMAX, activate, softmax
from fastmlp._core.stages.network cimport DENSE, Group, Stage
from fastmlp._core.stages.transform cimport (
    CENTRES, CURVES, GAINS, OFFSETS, RATES, along_curves, constant,
)

ctypedef void (*Mover)(const Move* move, const real* x, real* out) noexcept nogil


cdef struct Move:
    Mover run
    intp source  # in the scratch, as is the target
    intp target
    intp columns
    Matrix weights
    const real* bias
    int activation
    const Group* constants


cdef struct LoneRow:
    Move* moves
    intp move_count
    intp* results  # where each member leaves its outputs. Their mean replaces the first's.
    intp member_count
    intp outputs


cdef inline intp most_moves(intp columns) noexcept nogil:
    """For one stage: its panels and its activation."""
    return ceil_div(columns, LANES) + 1


cdef inline void plan_stage(
    LoneRow* job, const Stage* stage, intp source, intp target, intp columns
) noexcept nogil:
    groups = stage.groups
    cdef Move move = Move(
        transform_move, source, target, columns, groups[0].values, groups[1].values.data,
        stage.activation, groups)
    cdef bint has_panels = stage.kind == DENSE and stage.form != TRANSPOSED
    if has_panels:
        plan_panels(job, move)
    else:
        if stage.kind == DENSE:
            move.run = dot_move
        add_move(job, move)
    if stage.activation != IDENTITY and not (has_panels and stage.activation == SILU):
        move.run = activation_move
        add_move(job, move)


cdef inline void plan_panels(LoneRow* job, Move move) noexcept nogil:
    cdef Mover movers[4]
    movers[:] = [panel_of_1, panel_of_2, panel_of_4, panel_of_8]
    cdef intp left = padded(move.columns), width
    for power in range(3, -1, -1):
        move.run, width = movers[power], LANES << power
        while left >= width:
            add_move(job, move)
            move.weights.data += width
            move.bias += width
            move.target += width
            left -= width


cdef inline void add_move(LoneRow* job, Move move) noexcept nogil:
    job.moves[job.move_count] = move
    job.move_count += 1


cdef inline void predict_lone_row(const LoneRow* job, real* scratch) noexcept nogil:
    cdef const Move* move = job.moves
    for _ in range(job.move_count):
        move.run(move, scratch + move.source, scratch + move.target)
        move += 1
    if job.member_count > 1:
        average_results(job, scratch)


cdef inline interleaved panel_of_1(const Move* move, const real* x, real* out) noexcept nogil:
    panel_move(move, x, out, 1)


cdef inline interleaved panel_of_2(const Move* move, const real* x, real* out) noexcept nogil:
    panel_move(move, x, out, 2)


cdef inline interleaved panel_of_4(const Move* move, const real* x, real* out) noexcept nogil:
    panel_move(move, x, out, 4)


cdef inline interleaved panel_of_8(const Move* move, const real* x, real* out) noexcept nogil:
    panel_move(move, x, out, 8)


cdef inline inlined panel_move(
    const Move* move, const real* x, real* out, int vectors
) noexcept nogil:
    cdef vec sums[SUMS]
    multiply_row(x, &move.weights, move.bias, sums, vectors)
    if move.activation == SILU:
        for j in range(vectors):
            sums[j] = prompt_silu(sums[j])
    for j in range(vectors):
        store(out + j * LANES, sums[j])


cdef inline vec prompt_silu(vec x) noexcept nogil:
    """A surrogate's activation in half the chain of `silu`, whose wait was most of a row's time."""
    cdef vec falling = as_vec(as_bits(x) | as_bits(-splat(0)))  # −|x|
    falling = at_least(splat(-exponent_bias() * M_LN2), falling)  # where `power_of_two` gives 0
    cdef vec rounded = falling * splat(M_LOG2E) + rounder()
    cdef vec rest = prompt_expm1(falling - (rounded - rounder()) * splat(M_LN2))
    cdef vec scale = power_of_two(rounded)  # exp(−|x|) = scale · (1 + rest)
    cdef vec below = at_most(splat(0), x) * scale
    return (below * rest + (below + at_least(splat(0), x))) / (scale * rest + (scale + 1.0))


cdef inline void dot_move(const Move* move, const real* x, real* out) noexcept nogil:
    score = dot(x, move.weights.data, move.weights.columns) + move.bias[0]
    store(out, only(live_lanes(0, 1), splat(score)))


cdef inline void activation_move(const Move* move, const real* _x, real* out) noexcept nogil:
    values = Matrix(out, 1, move.columns, padded(move.columns))
    if move.activation == SOFTMAX:
        softmax(values)
    else:
        activate(move.activation, &values, NULL, NULL)


cdef inline interleaved transform_move(const Move* move, const real* x, real* out) noexcept nogil:
    groups = move.constants
    for j from 0 <= j < move.columns by LANES:
        scaled = (load(x + j) - constant(groups, CENTRES, j)) * constant(groups, RATES, j)
        bent = along_curves(constant(groups, CURVES, j), scaled).value
        store(out + j, bent * constant(groups, GAINS, j) + constant(groups, OFFSETS, j))


cdef inline inlined average_results(const LoneRow* job, real* scratch) noexcept nogil:
    cdef vec mean, part = splat(1.0 / job.member_count)
    for j from 0 <= j < job.outputs by LANES:
        mean = splat(0)
        for member in range(job.member_count):
            mean += part * load(scratch + job.results[member] + j)
        store(scratch + job.results[0] + j, mean)
