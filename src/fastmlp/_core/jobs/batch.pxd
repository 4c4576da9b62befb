# The loss and gradient of one batch.
#
# Threads first take the rows through the forward pass, the loss and the backward pass. Then either
#
# - the whole batch's activations are kept, and a tile of the gradient is formed when it is asked
#   for, so that it never leaves the cache; or, when that would move more memory,
# - the batch is cut into microbatches, each of which sums a whole gradient of its own as it goes.
#
# Shapes alone decide which, and where the cuts are, so no sum depends on the thread count.

from libc.string cimport memset

from fastmlp._core.jobs.jacobian_loss cimport (
    JacobianLoss, SweepSpace, add_jacobian_loss, sweeps_per_row,
)
from fastmlp._core.jobs.loss cimport Objective, measure_loss, takes_raw_scores
from fastmlp._core.jobs.owners cimport Owner, choose_owners, forward_owned, lay_out_owner, own_block
from fastmlp._core.jobs.tiles cimport Tile, form_gradient, list_tiles, tile_in
from fastmlp._core.linalg.matrix cimport (
    Arena, Matrix, Span, ceil_div, claim_of, copy_out, intp, row, some_rows, take, take_bytes,
    take_doubles,
)
from fastmlp._core.linalg.packing cimport copy
from fastmlp._core.linalg.source cimport Source, gather, row_at
from fastmlp._core.platform.fetch cimport CACHE_LINE
from fastmlp._core.platform.simd cimport LANES, load, prefetch, prefetch_to_write, real, store
from fastmlp._core.platform.tuning cimport (
    ACTIVATION_WORK, BLOCK_ROWS, CACHED_WEIGHTS, LEAST_MICROBATCH_ROWS, MOST_BANDS,
    MOST_MICROBATCHES, WORK_PER_THREAD,
)
from fastmlp._core.platform.workers cimport Team, interrupted, run
from fastmlp._core.stages.activation cimport SOFTMAX, activate, softmax
from fastmlp._core.stages.bands cimport count_bands
from fastmlp._core.stages.blocks cimport block_count, block_span, plan_blas, shares_tiles
from fastmlp._core.stages.network cimport (
    FIRST_ORDER, SECOND_ORDER, Block, Pass, Workspace, kept_at, new_block, part_of, reads_sparse,
    slopes_of, take_workspace, values_of,
)
from fastmlp._core.stages.propagate cimport add_corrections, backward, forward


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
    intp most_owners
    Owner* owners[MOST_BANDS]
    bint has_lent  # the owners have copies of the first weights, and the originals are out of date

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
        lay_out_bands(job, arena)
    job.gradients = take(arena, job.most_microbatches * job.common.net.size)
    job.tile_count = list_tiles(&job.common, NULL)
    job.tiles = <Tile*>take_bytes(arena, job.tile_count * sizeof(Tile))
    if arena.base:
        list_tiles(&job.common, job.tiles)


cdef inline void lay_out_bands(Batch* job, Arena* arena) noexcept nogil:
    common = &job.common
    cdef intp size = job.first_space.layers.rows * common.net.layers[2].stride
    cdef Owner measured
    choose_owners(common, job.most_owners)
    common.partial_sums = take(arena, common.bands * size)
    for index in range(common.owners):
        job.owners[index] = <Owner*>take_bytes(arena, sizeof(Owner))
        owner = job.owners[index] if arena.base else &measured
        lay_out_owner(owner, common, index, job.space_rows, arena)


cdef inline Block whole_batch(Batch* job) noexcept nogil:
    rows = Span(0, job.rows.count)
    return new_block(&job.common, &job.first_space.layers, rows, job.rows.start, 0)


cdef inline double propagate_batch(Batch* job) noexcept nogil:
    """Return the loss of `job.rows`, and get ready for `gradient_of`."""
    cdef intp rows = job.rows.count
    cdef double loss = 0
    job.common.batch_rows = rows
    if job.most_microbatches:
        job.parts = microbatch_count(job, rows)
        run(&job.team, propagate_microbatch, job, job.parts)
        for index in range(job.parts):
            loss += job.microbatch_losses[index]
        return loss * job.factor
    space = &job.first_space
    if job.common.owners:
        run(&job.team, propagate_owned, job, job.common.owners)
    if shares_tiles(&job.common, True):
        block = whole_batch(job)
        block.shared = True
        propagate_block(job, space, &block, NULL)
        interrupted(&job.team, 0)
    else:
        job.parts = block_count(&job.common, rows, threads_for_rows(job))
        run(&job.team, propagate_part, job, job.parts)
    for i in range(rows):
        loss += space.losses[i]
    return loss * job.factor


cdef inline int threads_for_rows(const Batch* job) noexcept nogil:
    """What owners leave may be too little to hand over."""
    net = job.common.net
    if not job.common.owners:
        return job.team.size
    cdef intp weights = net.size - net.stages[1].groups[1].offset
    cdef intp units = net.layers[0].offset - net.layers[2].offset
    work = job.rows.count * (3 * weights + units * <int>ACTIVATION_WORK)
    return job.team.size if work >= WORK_PER_THREAD // 8 else 1


cdef inline void propagate_owned(void* argument, intp index, int worker) noexcept nogil:
    job = <Batch*>argument
    whole = whole_batch(job)
    later_rows = block_span(job.rows.count, job.common.owners, index)
    forward_owned(job.owners[index], &whole, later_rows, job.has_lent, worker)


cdef inline void fetch_small_network(const Batch* job) noexcept nogil:
    """Other cores have just updated it, and the products fetch only large weights ahead."""
    net = job.common.net
    if job.team.size > 1 and net.size <= 2 * CACHED_WEIGHTS and net.parameters != NULL:
        for j from 0 <= j < net.size by CACHE_LINE // sizeof(real):
            prefetch(net.parameters + j)


cdef inline void propagate_part(void* argument, intp index, int worker) noexcept nogil:
    job = <Batch*>argument
    if not interrupted(&job.team, worker):
        fetch_small_network(job)
        space = &job.first_space
        rows = block_span(job.rows.count, job.parts, index)
        block = new_block(&job.common, &space.layers, rows, job.rows.start + rows.start, worker)
        propagate_block(job, space, &block, NULL)


cdef inline void propagate_microbatch(void* argument, intp index, int worker) noexcept nogil:
    """It adds to its gradient after each slice of rows that fills the workspace."""
    job = <Batch*>argument
    common, net = &job.common, job.common.net
    space = batch_space(job, worker)
    own = block_span(job.rows.count, job.parts, index)
    cdef real* gradient = NULL if job.loss_only else job.gradients + index * net.size
    cdef intp slices = ceil_div(own.count, job.space_rows)
    cdef bint has_begun = gradient != NULL and job.jacobians.targets != NULL
    cdef double loss = 0
    fetch_small_network(job)
    if has_begun:
        memset(gradient, 0, net.size * sizeof(real))
    for number in range(slices):
        rows = block_span(own.count, slices, number)
        position = job.rows.start + own.start + rows.start
        whole = new_block(common, &space.layers, Span(0, rows.count), position, worker)
        if job.team.size > 1 and gradient != NULL and not has_begun:
            sums = claim_of(Matrix(gradient, 1, net.size, net.size), NULL)
            whole.claim = &sums
        blocks = block_count(common, rows.count, 1)
        for part in range(blocks):
            if interrupted(&job.team, worker):
                return
            block = part_of(&whole, block_span(rows.count, blocks, part))
            propagate_block(job, &space, &block, gradient)
        for i in range(rows.count):
            loss += space.losses[i]
        for t in range(job.tile_count):
            form_gradient(&whole, &job.tiles[t], tile_in(&job.tiles[t], gradient), has_begun)
        has_begun = True
    job.microbatch_losses[index] = loss


cdef inline void propagate_block(
    Batch* job, BatchSpace* space, const Block* block, real* gradient
) noexcept nogil:
    net = job.common.net
    forward(block)
    for top from 0 <= top < block.rows.count by BLOCK_ROWS:
        part = part_of(block, Span(top, min(block.rows.count - top, <intp>BLOCK_ROWS)))
        measure_block(job, space, &part, gradient)
    if job.input_gradient:
        backward(block, 0)
        copy_out(slopes_of(block, 0), job.input_gradient + block.position * net.layers[0].size)
    elif not job.loss_only:
        backward(block, 2 if job.common.owners else 1)


cdef inline void measure_block(
    Batch* job, BatchSpace* space, const Block* block, real* gradient
) noexcept nogil:
    """Write the rows' weighted losses, and their gradient before the last activation."""
    common, net, rows = &job.common, job.common.net, block.rows
    outputs, slopes = values_of(block, net.depth), slopes_of(block, net.depth)
    targets = some_rows(
        Matrix(space.targets, job.space_rows, job.targets.columns, outputs.stride), rows)
    gather(&job.targets, common.order, block.position, targets)
    cdef double weights[BLOCK_ROWS]
    cdef double further[BLOCK_ROWS]
    cdef real factors[BLOCK_ROWS]
    for i in range(rows.count):
        weights[i] = job.weights[row_at(common.order, block.position + i)] if job.weights else 1
        factors[i], further[i] = weights[i] * job.factor, 0

    if job.jacobians.targets:
        if common.raw_output:
            outputs.data = space.scores
            activate_outputs(block, outputs)
        add_jacobian_loss(
            &job.jacobians, block, &space.sweeps, factors, further, job.tiles, job.tile_count,
            gradient)
    losses = space.losses + rows.start
    cdef bint after_softmax = net.stages[net.depth - 1].activation == SOFTMAX
    measure_loss(&job.objective, outputs, slopes, targets, after_softmax, factors, losses)
    for i in range(rows.count):
        losses[i] = (losses[i] + further[i]) * weights[i] if weights[i] else 0
    if job.jacobians.targets:
        add_corrections(block, net.depth, Span(0, outputs.columns))


cdef inline void activate_outputs(const Block* block, Matrix scores) noexcept nogil:
    """Move raw outputs to `scores`, and put in their place what the Jacobian is of."""
    net = block.common.net
    outputs, activation = values_of(block, net.depth), net.stages[net.depth - 1].activation
    copy(outputs, scores)
    curvatures = kept_at(block, block.space.curvatures, net.depth, 0)
    activate(activation, &outputs, slopes_of(block, net.depth).data, curvatures)
    if activation == SOFTMAX:
        softmax(outputs)


cdef inline Owner* owner_of_tile(const Batch* job, const Tile* tile) noexcept nogil:
    return job.owners[tile.band * job.common.owners // job.common.bands]


cdef inline void gradient_of(Batch* job, const Tile* tile, Matrix out) noexcept nogil:
    """Write a tile of the batch's gradient."""
    net = job.common.net
    if not job.most_microbatches:
        whole = whole_batch(job)
        if job.common.owners and tile.band >= 0:
            whole = own_block(owner_of_tile(job, tile), &whole, 0)
        elif job.common.shares_workspace and net.parameters != NULL:  # borrowed ones never change
            weights = claim_of(tile_in(tile, net.parameters), NULL)
            whole.claim = &weights
        form_gradient(&whole, tile, out, False)
        return
    first, updated = tile_in(tile, job.gradients), tile_in(tile, net.parameters)
    for i in range(out.rows):
        for j from 0 <= j < out.columns by LANES:
            prefetch_to_write(row(updated, i) + j)  # other cores must give up their copies
            sums = load(row(first, i) + j)
            for index in range(1, job.parts):
                sums += load(row(first, i) + index * net.size + j)
            store(row(out, i) + j, sums)
