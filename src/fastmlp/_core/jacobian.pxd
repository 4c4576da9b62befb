# Jacobians. One unit vector for each row and direction is carried through the linearised network:
# forwards from the inputs or backwards from the outputs, whichever are fewer.

from fastmlp._core.activation cimport SOFTMAX, through_softmax
from fastmlp._core.dense cimport pull_back, push_forward, scale_row
from fastmlp._core.matrix cimport (
    Arena, Matrix, Span, ceil_div, copy_out, fill_rows, intp, row, take,
)
from fastmlp._core.network cimport (
    BLOCK_ROWS, Block, Pass, Workspace, new_block, slopes_of, take_workspace, values_of,
)
from fastmlp._core.propagate cimport block_span, forward, read_inputs
from fastmlp._core.simd cimport real
from fastmlp._core.workers cimport Team, interrupted, run


cdef struct Jacobian:
    Pass common  # its `batch_rows` counts the unit vectors
    Team team
    real* out  # rows × outputs × inputs
    bint forwards
    intp directions
    intp blocks
    size_t scratch
    size_t scratch_per_worker


cdef struct JacobianSpace:
    Workspace layers
    real* even  # the vectors at even layers
    real* odd


cdef inline JacobianSpace jacobian_space(const Jacobian* job, Arena* arena) noexcept nogil:
    net = job.common.net
    cdef intp rows = min(job.common.batch_rows, <intp>BLOCK_ROWS)
    return JacobianSpace(
        take_workspace(arena, &job.common, rows, True),
        take(arena, rows * max(net.widest, net.layers[0].stride)),
        take(arena, rows * net.widest))


cdef inline size_t plan_jacobian(Jacobian* job) noexcept nogil:
    """Return the bytes of scratch that the job needs."""
    cdef Arena arena = Arena(0, 0)
    jacobian_space(job, &arena)
    job.scratch_per_worker = arena.used
    return arena.used * job.team.size


cdef inline void differentiate(void* argument) noexcept nogil:
    job = <Jacobian*>argument
    # Whatever the thread count: a block's rows would otherwise meet BLAS in other bands.
    cdef intp vectors = job.common.batch_rows
    job.blocks = ceil_div(vectors, BLOCK_ROWS if vectors > 16 * BLOCK_ROWS else BLOCK_ROWS // 2)
    run(&job.team, differentiate_block, job, job.blocks)


cdef inline void differentiate_block(void* argument, intp index, int worker) noexcept nogil:
    job = <Jacobian*>argument
    if interrupted(&job.team, worker):
        return
    common, net = &job.common, job.common.net
    cdef Span vectors = block_span(common, common.batch_rows, job.blocks, index)
    cdef intp top = vectors.start // job.directions, skipped = vectors.start % job.directions
    cdef intp rows = ceil_div(skipped + vectors.count, job.directions)
    cdef Arena arena = Arena(job.scratch + worker * job.scratch_per_worker, 0)
    space = jacobian_space(job, &arena)
    block = new_block(common, space.layers, Span(0, rows), top)
    read_inputs(&block)
    forward(&block)

    carried = vectors_at(&block, &space, 0 if job.forwards else net.depth, vectors.count)
    fill_rows(carried, NULL)
    for i in range(vectors.count):
        row(carried, i)[(skipped + i) % job.directions] = 1
    if job.forwards:
        for stage in range(net.depth):
            moved = vectors_at(&block, &space, stage + 1, vectors.count)
            push_forward(common, stage, carried, Span(0, moved.columns), moved, NULL, NULL)
            through_activation(&block, stage + 1, moved, skipped, job.directions)
            carried = moved
        write_columns(job, carried, vectors.start)
    else:
        for stage in range(net.depth - 1, -1, -1):
            through_activation(&block, stage + 1, carried, skipped, job.directions)
            moved = vectors_at(&block, &space, stage, vectors.count)
            pull_back(common, stage, carried, Span(0, moved.columns), moved)
            carried = moved
        copy_out(carried, job.out + vectors.start * carried.columns)


cdef inline Matrix vectors_at(
    const Block* block, const JacobianSpace* space, intp index, intp count
) noexcept nogil:
    layer = &block.common.net.layers[index]
    data = space.odd if index & 1 else space.even
    return Matrix(data, count, layer.size, layer.stride)


cdef inline void through_activation(
    const Block* block, intp layer, Matrix vectors, intp direction, intp directions
) noexcept nogil:
    """Multiply by an activation's Jacobian. Each row of the block owns `directions` vectors."""
    cdef bint is_softmax = block.common.net.stages[layer - 1].activation == SOFTMAX
    values, slopes = values_of(block, layer), slopes_of(block, layer)
    cdef intp owner = 0
    for i in range(vectors.rows):
        if is_softmax:
            through_softmax(row(values, owner), row(vectors, i), vectors.columns)
        else:
            scale_row(row(vectors, i), row(slopes, owner), vectors.columns)
        direction += 1
        if direction == directions:
            owner, direction = owner + 1, 0


cdef inline void write_columns(const Jacobian* job, Matrix vectors, intp first) noexcept nogil:
    cdef intp inputs = job.directions
    for i in range(vectors.rows):
        column = job.out + (first + i) // inputs * vectors.columns * inputs + (first + i) % inputs
        for j in range(vectors.columns):
            column[j * inputs] = row(vectors, i)[j]
