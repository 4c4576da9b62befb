# The loss and gradient of one batch.
#
# Threads first take the rows through the forward pass, the loss and the backward pass. Then either
#
# - the whole batch's activations are kept, and a tile of the gradient is formed when it is asked
#   for, so that it never leaves the cache; or, when that would move more memory,
# - the batch is cut into shards, each of which sums a whole gradient of its own as it goes.
#
# Shapes alone decide which, and where the shards begin, so no sum depends on the thread count.

from fastmlp._core.activation cimport SOFTMAX
from fastmlp._core.loss cimport Objective, measure_loss, takes_raw_scores
from fastmlp._core.matrix cimport (
    Arena, Matrix, Span, ceil_div, copy_out, intp, row, share, some_rows, take, take_doubles,
)
from fastmlp._core.network cimport (
    BLOCK_ROWS, Pass, Workspace, new_block, reads_sparse, slopes_of, take_workspace, values_of,
)
from fastmlp._core.propagate cimport (
    backward, block_count, block_span, forward, read_inputs, shares_columns,
)
from fastmlp._core.simd cimport LANES, load, real, store
from fastmlp._core.source cimport Source, gather, row_at
from fastmlp._core.tiles cimport Tile, form_gradient, list_tiles, tile_in
from fastmlp._core.workers cimport Team, interrupted, run

cdef enum:
    MOST_SHARDS = 16
    LEAST_SHARD_ROWS = 48
    SLICE_ROWS = 2 * BLOCK_ROWS  # a shard adds to its gradient after so many rows


cdef struct BatchSpace:
    Workspace layers
    real* targets
    double* losses


cdef struct Batch:
    Pass common
    Team team
    Source targets
    const double* weights  # NULL for all ones
    Objective objective
    bint loss_only
    real* input_gradient  # NULL unless wanted

    Tile* tiles
    intp tile_count
    intp most_shards  # 0 if the whole batch is kept
    intp space_rows
    size_t spaces  # one for each worker with shards, else one in all
    size_t space_bytes
    real* gradients  # one block for each shard

    Span rows  # the present batch's place in the order
    double factor  # of a row's loss in the batch's
    intp parts  # shards or blocks
    double shard_losses[MOST_SHARDS]


cdef inline intp shard_count(intp rows) noexcept nogil:
    cdef intp count = 1
    while count < MOST_SHARDS and rows >= 2 * count * LEAST_SHARD_ROWS:
        count *= 2
    return count


cdef inline BatchSpace take_batch_space(const Batch* job, Arena* arena) noexcept nogil:
    net = job.common.net
    return BatchSpace(
        take_workspace(arena, &job.common, job.space_rows, True),
        take(arena, job.space_rows * net.layers[net.depth].stride),
        take_doubles(arena, job.space_rows))


cdef inline BatchSpace batch_space(const Batch* job, int worker) noexcept nogil:
    cdef Arena arena = Arena(job.spaces + worker * job.space_bytes, 0)
    return take_batch_space(job, &arena)


cdef inline void lay_out_batch(Batch* job, intp rows, Arena* arena) noexcept nogil:
    """Choose how batches of up to so many rows are done, and take their memory."""
    net = job.common.net
    job.common.raw_output = takes_raw_scores(&job.objective)
    cdef intp shards = shard_count(rows)
    cdef intp width = 2 * net.layers[0].offset
    if not reads_sparse(&job.common, 0):
        width += net.layers[0].stride
    cdef bint sharded = job.loss_only or (shards > 1 and 2 * shards * net.size < rows * width)
    job.most_shards = shards if sharded else 0
    job.space_rows = min(rows, <intp>SLICE_ROWS) if sharded else rows

    cdef Arena one = Arena(0, 0)
    take_batch_space(job, &one)
    job.spaces, job.space_bytes = arena.base + arena.used, one.used
    arena.used += one.used * (job.team.size if sharded else 1)
    if job.loss_only:
        return
    job.gradients = take(arena, job.most_shards * net.size)
    job.tile_count = list_tiles(&job.common, NULL)
    job.tiles = <Tile*>take(arena, job.tile_count * ceil_div(sizeof(Tile), sizeof(real)))
    if arena.base:
        list_tiles(&job.common, job.tiles)


cdef inline double propagate_batch(Batch* job) noexcept nogil:
    """Return the loss of `job.rows`, and get ready for `gradient_of`."""
    cdef intp rows = job.rows.count
    cdef double loss = 0
    job.common.batch_rows = rows
    if job.most_shards:
        job.parts = shard_count(rows)
        run(&job.team, propagate_shard, job, job.parts)
        for shard in range(job.parts):
            loss += job.shard_losses[shard]
        return loss * job.factor
    space = batch_space(job, 0)
    if shares_columns(&job.common, &job.team, True):
        propagate_block(job, &space, Span(0, rows), job.rows.start, &job.team)
        interrupted(&job.team, 0)
    else:
        job.parts = block_count(&job.common, rows, job.team.size)
        run(&job.team, propagate_part, job, job.parts)
    for i in range(rows):
        loss += space.losses[i]
    return loss * job.factor


cdef inline void propagate_part(void* argument, intp index, int worker) noexcept nogil:
    job = <Batch*>argument
    if not interrupted(&job.team, worker):
        space = batch_space(job, 0)
        rows = block_span(&job.common, job.rows.count, job.parts, index)
        propagate_block(job, &space, rows, job.rows.start + rows.start, NULL)


cdef inline void propagate_shard(void* argument, intp index, int worker) noexcept nogil:
    job = <Batch*>argument
    common, net = &job.common, job.common.net
    space = batch_space(job, worker)
    shard = share(job.rows.count, 2, job.parts, index)
    cdef intp slices = ceil_div(shard.count, SLICE_ROWS)
    cdef double loss = 0
    for number in range(slices):
        piece = share(shard.count, 2, slices, number)
        position = job.rows.start + shard.start + piece.start
        blocks = ceil_div(piece.count, BLOCK_ROWS)
        for part in range(blocks):
            if interrupted(&job.team, worker):
                return
            rows = share(piece.count, 2, blocks, part)
            propagate_block(job, &space, rows, position + rows.start, NULL)
        for i in range(piece.count):
            loss += space.losses[i]
        done = new_block(common, space.layers, Span(0, piece.count), position)
        for t in range(job.tile_count):
            tile = &job.tiles[t]
            sums = tile_in(tile, job.gradients + index * net.size)
            form_gradient(&done, tile, sums, number > 0)
    job.shard_losses[index] = loss


cdef inline void propagate_block(
    Batch* job, const BatchSpace* space, Span rows, intp position, Team* team
) noexcept nogil:
    common, net = &job.common, job.common.net
    block = new_block(common, space.layers, rows, position)
    block.team = team
    read_inputs(&block)
    targets = some_rows(
        Matrix(space.targets, job.space_rows, job.targets.columns, net.layers[net.depth].stride),
        rows)
    gather(&job.targets, common.order, position, targets)
    forward(&block)

    cdef double weights[BLOCK_ROWS]
    cdef real factors[BLOCK_ROWS]
    for i in range(rows.count):
        weights[i] = job.weights[row_at(common.order, position + i)] if job.weights else 1
        factors[i] = weights[i] * job.factor
    losses = space.losses + rows.start
    measure_loss(
        &job.objective, values_of(&block, net.depth), slopes_of(&block, net.depth), targets,
        net.stages[net.depth - 1].activation == SOFTMAX, factors, losses)
    for i in range(rows.count):
        losses[i] = losses[i] * weights[i] if weights[i] else 0

    if job.input_gradient:
        backward(&block, 0)
        copy_out(slopes_of(&block, 0), job.input_gradient + position * net.layers[0].size)
    elif not job.loss_only:
        backward(&block, 1)


cdef inline void gradient_of(Batch* job, const Tile* tile, Matrix out) noexcept nogil:
    """Write a tile of the batch's gradient."""
    net = job.common.net
    if not job.most_shards:
        layers = batch_space(job, 0).layers
        whole = new_block(&job.common, layers, Span(0, job.rows.count), job.rows.start)
        form_gradient(&whole, tile, out, False)
        return
    first = tile_in(tile, job.gradients)
    for i in range(out.rows):
        for j from 0 <= j < out.columns by LANES:
            sums = load(row(first, i) + j)
            for shard in range(1, job.parts):
                sums += load(row(first, i) + shard * net.size + j)
            store(row(out, i) + j, sums)
