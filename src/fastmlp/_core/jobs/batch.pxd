# The loss and gradient of one batch, as `batch_plan.pxd` has arranged it. Threads take the rows
# through the forward pass, the loss and the backward pass, and the gradient is then read by tiles.

from libc.string cimport memset

from fastmlp._core.jobs.batch_plan cimport Batch, BatchSpace, batch_space, microbatch_count
from fastmlp._core.jobs.jacobian_loss cimport add_jacobian_loss
from fastmlp._core.jobs.loss cimport measure_loss
from fastmlp._core.jobs.owners cimport forward_owned, own_block, owner_of_band, threads_for_rows
from fastmlp._core.jobs.tiles cimport Tile, form_gradient, tile_in
from fastmlp._core.linalg.matrix cimport (
    Matrix, Span, ceil_div, claim_of, copy_out, intp, row, some_rows,
)
from fastmlp._core.linalg.packing cimport copy
from fastmlp._core.linalg.source cimport gather, row_at
from fastmlp._core.platform.fetch cimport CACHE_LINE
from fastmlp._core.platform.simd cimport LANES, load, prefetch, prefetch_to_write, real, store
from fastmlp._core.platform.tuning cimport BLOCK_ROWS, CACHED_WEIGHTS
from fastmlp._core.platform.workers cimport interrupted, run
from fastmlp._core.stages.activation cimport SOFTMAX, activate, softmax
from fastmlp._core.stages.blocks cimport block_count, block_span, shares_tiles
from fastmlp._core.stages.network cimport Block, kept_at, new_block, part_of, slopes_of, values_of
from fastmlp._core.stages.propagate cimport add_corrections, backward, forward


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
    if job.common.owner_count:
        run(&job.team, propagate_owned, job, job.common.owner_count)
    if shares_tiles(&job.common, True):
        block = whole_batch(job)
        block.shared = True
        propagate_block(job, space, &block, NULL)
        interrupted(&job.team, 0)
    else:
        job.parts = block_count(&job.common, rows, threads_for_rows(&job.common))
        run(&job.team, propagate_part, job, job.parts)
    for i in range(rows):
        loss += space.losses[i]
    return loss * job.factor


cdef inline void propagate_owned(void* argument, intp index, int worker) noexcept nogil:
    job = <Batch*>argument
    whole = whole_batch(job)
    forward_owned(&job.owners, index, &whole, worker)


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
        backward(block, 2 if job.common.owner_count else 1)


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


cdef inline void gradient_of(Batch* job, const Tile* tile, Matrix out) noexcept nogil:
    """Write a tile of the batch's gradient."""
    net = job.common.net
    if not job.most_microbatches:
        whole = whole_batch(job)
        if job.common.owner_count and tile.band >= 0:
            whole = own_block(owner_of_band(&job.owners, tile.band), &whole, 0)
        elif job.common.shares_workspace and net.parameters != NULL:  # borrowed ones never change
            weights = claim_of(tile_in(tile, net.parameters), NULL)
            whole.claim = &weights
        form_gradient(&whole, tile, out, False)
        return
    first = tile_in(tile, job.gradients)
    updated = tile_in(tile, net.parameters) if net.parameters else out
    for i in range(out.rows):
        for j from 0 <= j < out.columns by LANES:
            prefetch_to_write(row(updated, i) + j)  # other cores must give up their copies
            sums = load(row(first, i) + j)
            for index in range(1, job.parts):
                sums += load(row(first, i) + index * net.size + j)
            store(row(out, i) + j, sums)
