# Prediction in blocks of rows, so that memory does not grow with their number.

from fastmlp._core.matrix cimport Arena, Span, copy_out, intp, share
from fastmlp._core.network cimport (
    BLOCK_ROWS, Pass, Workspace, new_block, take_workspace, values_of,
)
from fastmlp._core.propagate cimport block_count, block_span, forward, read_inputs, shares_columns
from fastmlp._core.simd cimport real
from fastmlp._core.source cimport is_matrix
from fastmlp._core.workers cimport Team, interrupted, run

cdef enum:
    MOST_TASKS = 4096


cdef struct Prediction:
    Pass common
    Team team
    real* out
    size_t scratch
    size_t scratch_per_worker
    intp blocks
    intp tasks


cdef inline Workspace prediction_space(const Prediction* job, Arena* arena) noexcept nogil:
    return take_workspace(arena, &job.common, min(job.common.batch_rows, <intp>BLOCK_ROWS), False)


cdef inline size_t plan_prediction(Prediction* job) noexcept nogil:
    """Return the bytes of scratch that the job needs."""
    common = &job.common
    common.in_place = not (common.order or common.net.first_dense) and is_matrix(&common.inputs)
    cdef Arena arena = Arena(0, 0)
    prediction_space(job, &arena)
    job.scratch_per_worker = arena.used
    return arena.used * job.team.size


cdef inline void predict(void* argument) noexcept nogil:
    job = <Prediction*>argument
    rows = job.common.batch_rows
    if shares_columns(&job.common, &job.team, False):
        predict_block(job, Span(0, rows), 0, &job.team)
    else:
        job.blocks = block_count(&job.common, rows, job.team.size)
        job.tasks = min(job.blocks, <intp>MOST_TASKS)
        run(&job.team, predict_blocks, job, job.tasks)


cdef inline void predict_blocks(void* argument, intp task, int worker) noexcept nogil:
    job = <Prediction*>argument
    blocks = share(job.blocks, 1, job.tasks, task)
    for index in range(blocks.start, blocks.start + blocks.count):
        if interrupted(&job.team, worker):
            return
        rows = block_span(&job.common, job.common.batch_rows, job.blocks, index)
        predict_block(job, rows, worker, NULL)


cdef inline void predict_block(Prediction* job, Span rows, int worker, Team* team) noexcept nogil:
    net = job.common.net
    cdef Arena arena = Arena(job.scratch + worker * job.scratch_per_worker, 0)
    block = new_block(&job.common, prediction_space(job, &arena), Span(0, rows.count), rows.start)
    block.team = team
    read_inputs(&block)
    forward(&block)
    copy_out(values_of(&block, net.depth), job.out + rows.start * net.layers[net.depth].size)
