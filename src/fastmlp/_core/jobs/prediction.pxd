# Prediction in blocks of rows, so that memory does not grow with their number. Each block goes
# through all the members of an ensemble while it is in cache.

from fastmlp._core.linalg.matrix cimport Arena, Matrix, Span, copy_out, intp, row, share
from fastmlp._core.linalg.source cimport is_matrix
from fastmlp._core.platform.simd cimport real
from fastmlp._core.platform.tuning cimport BLOCK_ROWS
from fastmlp._core.platform.workers cimport Team, interrupted, run
from fastmlp._core.stages.blocks cimport (
    block_count, block_span, plan_blas, shares_tiles, tallest_block,
)
from fastmlp._core.stages.network cimport (
    DENSE, VALUES_ONLY, Pass, new_block, take_workspace, values_of,
)
from fastmlp._core.stages.propagate cimport forward

cdef enum:
    MOST_TASKS = 4096


cdef struct Prediction:
    Team team
    Pass* members
    intp member_count
    real* out  # for a single network
    double* sums  # for an ensemble: zeros, to which each member adds its share
    const double* shares
    bint shared
    intp space_rows
    size_t scratch
    size_t scratch_per_worker
    intp blocks
    intp tasks


cdef inline size_t plan_prediction(Prediction* job) noexcept nogil:
    """Return the bytes of scratch that the job needs."""
    first = job.members
    cdef intp rows = first.batch_rows
    cdef Arena arena
    plan_blas(first, rows, True, False)
    job.shared = shares_tiles(first, False)
    job.space_rows = rows if job.shared else min(rows, tallest_block(first))
    for index in range(job.member_count):
        common = &job.members[index]
        common.blas_rows = first.blas_rows
        common.in_place = (
            not common.order and common.net.stages[0].kind == DENSE and is_matrix(&common.inputs))
        arena = Arena(0, 0)
        take_workspace(&arena, common, job.space_rows, VALUES_ONLY)
        job.scratch_per_worker = max(job.scratch_per_worker, arena.used)
    return job.scratch_per_worker * (1 if job.shared else job.team.size)


cdef inline void predict(void* argument) noexcept nogil:
    job = <Prediction*>argument
    rows = job.members.batch_rows
    if job.shared or (rows <= BLOCK_ROWS and job.team.size == 1 and not job.team.calls_blas):
        predict_block(job, Span(0, rows), 0)
    else:
        job.blocks = block_count(job.members, rows, job.team.size)
        job.tasks = min(job.blocks, <intp>MOST_TASKS)
        run(&job.team, predict_blocks, job, job.tasks)


cdef inline void predict_blocks(void* argument, intp task, int worker) noexcept nogil:
    job = <Prediction*>argument
    blocks = share(job.blocks, 1, job.tasks, task)
    for index in range(blocks.start, blocks.start + blocks.count):
        if interrupted(&job.team, worker):
            return
        predict_block(job, block_span(job.members.batch_rows, job.blocks, index), worker)


cdef inline void predict_block(Prediction* job, Span rows, int worker) noexcept nogil:
    cdef Arena arena
    for index in range(job.member_count):
        common = &job.members[index]
        arena = Arena(job.scratch + worker * job.scratch_per_worker, 0)
        space = take_workspace(&arena, common, job.space_rows, VALUES_ONLY)
        block = new_block(common, &space, Span(0, rows.count), rows.start, worker)
        block.shared = job.shared
        forward(&block)
        outputs = values_of(&block, common.net.depth)
        if job.out:
            copy_out(outputs, job.out + rows.start * outputs.columns)
        else:
            add_share(outputs, job.shares[index], job.sums + rows.start * outputs.columns)


cdef inline void add_share(Matrix outputs, double share_, double* sums) noexcept nogil:
    for i in range(outputs.rows):
        for j in range(outputs.columns):
            sums[i * outputs.columns + j] += share_ * row(outputs, i)[j]
