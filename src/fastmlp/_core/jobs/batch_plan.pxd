# How a batch's gradient is summed, and the memory for that. Either
#
# - the whole batch's activations are kept, and a tile of the gradient is formed when it is asked
#   for, so that it never leaves the cache; or, when that would pass more between the cores,
# - the batch is cut into microbatches, each of which sums a whole gradient of its own as it goes.
#
# Shapes alone decide which, and where the cuts are, so no sum depends on the thread count.

from fastmlp._core.jobs.jacobian_loss cimport JacobianLoss, SweepSpace, sweeps_per_row
from fastmlp._core.jobs.loss cimport Objective, takes_raw_scores
from fastmlp._core.jobs.owners cimport Owners, lay_out_owners
from fastmlp._core.jobs.tiles cimport Tile, list_tiles
from fastmlp._core.linalg.matrix cimport Arena, Span, intp, take, take_bytes, take_doubles
from fastmlp._core.linalg.source cimport Source
from fastmlp._core.platform.simd cimport real
from fastmlp._core.platform.tuning cimport BLOCK_ROWS, LEAST_MICROBATCH_ROWS, MOST_MICROBATCHES
from fastmlp._core.platform.workers cimport Team
from fastmlp._core.stages.bands cimport count_bands
from fastmlp._core.stages.blocks cimport plan_blas
from fastmlp._core.stages.network cimport (
    FIRST_ORDER, SECOND_ORDER, Pass, Workspace, reads_sparse, take_workspace,
)


cdef struct BatchSpace:
    Workspace layers
    real* targets
    double* losses
    # For a loss on the Jacobian:
    SweepSpace sweeps
    real* scores  # the raw outputs


cdef struct Batch:
    Pass common
    Team team
    Source targets
    const double* weights  # NULL for all ones
    Objective objective
    JacobianLoss jacobians
    bint loss_only
    real* input_gradient  # NULL unless wanted

    Tile* tiles
    intp tile_count
    intp most_microbatches  # 0 if the whole batch is kept
    intp space_rows
    size_t spaces  # one for each worker with microbatches, else one in all
    size_t space_bytes
    BatchSpace first_space
    real* gradients  # one block for each microbatch
    Owners owners

    Span rows  # the present batch's place in the order
    double factor  # of a row's loss in the batch's
    intp parts  # microbatches or blocks
    double microbatch_losses[MOST_MICROBATCHES]


cdef inline intp microbatch_count(const Batch* job, intp rows) noexcept nogil:
    cdef intp count = 1, least = LEAST_MICROBATCH_ROWS
    if job.jacobians.targets:  # each row brings several vectors
        least = max(least // (1 + sweeps_per_row(job.common.net)), 2)
    while count < (job.most_microbatches or <intp>MOST_MICROBATCHES) and rows >= 2 * count * least:
        count *= 2
    return count


cdef inline BatchSpace take_batch_space(const Batch* job, Arena* arena) noexcept nogil:
    common, net = &job.common, job.common.net
    cdef BatchSpace space
    cdef intp rows = job.space_rows, outputs = net.layers[net.depth].stride
    cdef int order = SECOND_ORDER if job.jacobians.targets else FIRST_ORDER
    space.layers = take_workspace(arena, common, rows, order)
    space.targets, space.losses = take(arena, rows * outputs), take_doubles(arena, rows)
    if job.jacobians.targets:
        space.layers.corrections = take(arena, space.layers.rows * net.layers[0].offset)
        space.sweeps.tangents = take_workspace(arena, common, BLOCK_ROWS, FIRST_ORDER)
        space.sweeps.adjoints = take_workspace(arena, common, BLOCK_ROWS, FIRST_ORDER)
        space.scores = take(arena, BLOCK_ROWS * outputs)
    return space


cdef inline BatchSpace batch_space(const Batch* job, int worker) noexcept nogil:
    cdef Arena arena = Arena(job.spaces + worker * job.space_bytes, 0)
    return take_batch_space(job, &arena)


cdef inline void plan_batch(Batch* job, intp rows, bint may_band) noexcept nogil:
    """Choose how batches of up to so many rows are done."""
    common, net = &job.common, job.common.net
    common.raw_output = takes_raw_scores(&job.objective)
    cdef intp count = microbatch_count(job, rows)
    cdef intp bands = count_bands(common, rows) if may_band else 0
    cdef intp width = 2 * net.layers[0].offset
    if not reads_sparse(common, 0):
        width += net.layers[0].stride
    if count == MOST_MICROBATCHES and 4 * count * net.size > rows * width and not (
        job.loss_only or job.jacobians.targets
    ):
        count //= 2
    if job.loss_only or job.jacobians.targets or (
        count > 1 and count * net.size < rows * width and not bands
    ):
        job.most_microbatches = count
        if not job.jacobians.targets:
            plan_blas(common, rows // count, False, not job.loss_only)
        job.space_rows = min(rows, 2 * max(common.blas_rows, <intp>BLOCK_ROWS))
    else:
        plan_blas(common, rows, True, True)
        job.space_rows, common.bands = rows, 0 if common.blas_rows else bands


cdef inline void lay_out_batch(Batch* job, Arena* arena) noexcept nogil:
    cdef Arena one = Arena(arena.base + arena.used, 0)
    job.first_space = take_batch_space(job, &one)
    job.spaces, job.space_bytes = one.base, one.used
    arena.used += one.used * (job.team.size if job.most_microbatches else 1)
    job.common.shares_workspace = job.team.size > 1 and not job.most_microbatches
    if job.loss_only:
        return
    if job.common.bands:
        size = job.first_space.layers.rows * job.common.net.layers[2].stride
        job.common.partial_sums = take(arena, job.common.bands * size)
        lay_out_owners(&job.owners, &job.common, job.space_rows, arena)
    job.gradients = take(arena, job.most_microbatches * job.common.net.size)
    job.tile_count = list_tiles(&job.common, NULL)
    job.tiles = <Tile*>take_bytes(arena, job.tile_count * sizeof(Tile))
    if arena.base:
        list_tiles(&job.common, job.tiles)
