# The batch loop: one epoch from the shuffle to the last update, without the GIL or allocation.

from libc.math cimport NAN, isfinite, isnan, sqrt
from libc.stdint cimport uint64_t

from fastmlp._core.batch cimport (
    LEAST_SHARD_ROWS, Batch, gradient_of, lay_out_batch, propagate_batch,
)
from fastmlp._core.embedding cimport from_differences, to_differences
from fastmlp._core.matrix cimport Arena, Matrix, Span, intp, row, stride_for, take, take_doubles
from fastmlp._core.network cimport WEIGHTS
from fastmlp._core.noise cimport draw, shuffle_in
from fastmlp._core.propagate cimport work_of
from fastmlp._core.simd cimport LANES, real
from fastmlp._core.source cimport row_at
from fastmlp._core.tiles cimport Tile, flatten, largest_tile, tile_in
from fastmlp._core.update cimport Rule, Step, at_rate, plan_step, update
from fastmlp._core.workers cimport interrupted, run

cdef enum:
    SHUFFLE_CHUNK = 1 << 18
    LONG_BATCH = 256  # rows. With fewer, an update is too quick to be worth leaving half done.


cdef struct Epoch:
    Batch batch
    intp batch_size
    intp* shuffled  # room for a shuffled order; NULL to keep the order
    uint64_t random_state
    real* reported  # where the gradient goes as one vector, if it is wanted
    real* gradient  # a block that holds it while it is clipped

    bint updates  # false if only the loss or the gradient is wanted
    Rule rule
    const double* rates  # for each batch
    intp rates_stride  # 0 for a constant rate
    const double* group_scales  # of the rate and the decay, for each group; NULL for ones
    real* moments  # two blocks
    intp steps  # taken so far, over all calls

    Step step
    double rate
    double penalty
    real* tile_buffers  # one for each worker
    intp tile_buffer_size
    double* tile_squares
    double loss  # NaN after divergence


cdef inline double work_per_step(const Epoch* job) noexcept nogil:
    """What the threads have to share, as `form_team` counts it."""
    common = &job.batch.common
    cdef double work = work_of(common, job.batch_size) * (1 if job.batch.loss_only else 3)
    if not job.updates:
        return work
    work += 4.0 * common.net.size
    # A small batch uses each weight so little that passing it between cores eats most of the gain.
    return work / 8 if job.batch_size < 2 * LEAST_SHARD_ROWS else work


cdef inline size_t lay_out_epoch(Epoch* job, size_t scratch) noexcept nogil:
    """Share out the scratch, or with 0 only measure it. Return its size in bytes."""
    cdef Arena arena = Arena(scratch, 0)
    batch, common, net = &job.batch, &job.batch.common, job.batch.common.net
    lay_out_batch(batch, job.batch_size, &arena)
    if batch.loss_only:
        return arena.used
    if job.updates and job.rule.clip_norm:
        job.gradient = take(&arena, net.size)
    for index in range(net.group_count):
        tile = largest_tile(common, &net.groups[index])
        size = tile.rows.count * stride_for(tile.columns.count)
        job.tile_buffer_size = max(job.tile_buffer_size, size)
    job.tile_buffers = take(&arena, batch.team.size * job.tile_buffer_size)
    job.tile_squares = take_doubles(&arena, batch.tile_count)
    return arena.used


cdef inline void run_epoch(void* argument) noexcept nogil:
    job = <Epoch*>argument
    batch = &job.batch
    cdef intp rows = batch.common.inputs.rows, start = 0, number = 0
    if job.shuffled:
        for first from 0 <= first < rows by SHUFFLE_CHUNK:
            stop = min(rows, first + SHUFFLE_CHUNK)
            shuffle_in(job.shuffled, batch.common.order, first, stop, &job.random_state)
            if interrupted(&batch.team, 0):
                return
        batch.common.order = job.shuffled
    while start < rows and not isnan(job.loss) and not batch.team.stopped:
        batch.rows = Span(start, min(job.batch_size, rows - start))
        start += batch.rows.count
        if job.updates:
            job.rate = job.rates[number * job.rates_stride]
        job.loss += run_batch(job) * batch.rows.count / rows
        number += 1


cdef inline double run_batch(Epoch* job) noexcept nogil:
    """Return the batch's loss before the update, or NaN if either is not finite."""
    batch = &job.batch
    cdef double weight = total_weight(batch)
    if weight == 0:
        return 0
    cdef double divisor = weight if batch.objective.divide_by_weights else batch.rows.count
    batch.factor = batch.objective.scale / divisor
    if batch.common.dropout:
        batch.common.noise = draw(&job.random_state)
    cdef double loss = propagate_batch(batch)
    if batch.team.stopped or batch.loss_only:
        return loss
    if job.reported:
        run(&batch.team, report_tile, job, batch.tile_count)
    elif job.gradient:
        run(&batch.team, store_tile, job, batch.tile_count)
    if not job.updates or batch.team.stopped:
        return loss
    if not isfinite(loss):
        return NAN

    job.steps += 1
    job.step = plan_step(&job.rule, job.steps)
    job.penalty = batch.objective.penalty / divisor
    if job.gradient:
        norm = sqrt(total_squares(job))
        job.step.gradient_scale = min(1.0, job.rule.clip_norm / (norm + 1e-6))
    run(&batch.team, update_tile, job, batch.tile_count)
    squares = total_squares(job)
    if isnan(squares):
        return NAN
    return loss + job.penalty * squares / 2 if job.penalty else loss


cdef inline double total_weight(const Batch* batch) noexcept nogil:
    if not batch.weights:
        return batch.rows.count
    cdef double weight = 0
    for position in range(batch.rows.start, batch.rows.start + batch.rows.count):
        weight += batch.weights[row_at(batch.common.order, position)]
    return weight


cdef inline double total_squares(const Epoch* job) noexcept nogil:
    cdef double squares = 0
    for index in range(job.batch.tile_count):
        squares += job.tile_squares[index]
    return squares


cdef inline Matrix buffered_gradient(Epoch* job, const Tile* tile, int worker) noexcept nogil:
    buffer = job.tile_buffers + worker * job.tile_buffer_size
    gradient = Matrix(buffer, tile.rows.count, tile.columns.count, stride_for(tile.columns.count))
    gradient_of(&job.batch, tile, gradient)
    return gradient


cdef inline void report_tile(void* argument, intp index, int worker) noexcept nogil:
    job = <Epoch*>argument
    if not interrupted(&job.batch.team, worker):
        tile = &job.batch.tiles[index]
        flatten(tile, buffered_gradient(job, tile, worker), job.reported)


cdef inline void store_tile(void* argument, intp index, int worker) noexcept nogil:
    job = <Epoch*>argument
    if interrupted(&job.batch.team, worker):
        return
    tile = &job.batch.tiles[index]
    gradient = tile_in(tile, job.gradient)
    gradient_of(&job.batch, tile, gradient)
    job.tile_squares[index] = sum_of_squares(gradient)


cdef inline double sum_of_squares(Matrix matrix) noexcept nogil:
    # In double, since clipping exists for gradients whose squares may overflow.
    cdef double sums[LANES]
    cdef double squares = 0
    for lane in range(LANES):
        sums[lane] = 0
    for i in range(matrix.rows):
        for j from 0 <= j < matrix.columns by LANES:
            for lane in range(LANES):
                sums[lane] += <double>row(matrix, i)[j + lane] * row(matrix, i)[j + lane]
    for lane in range(LANES):
        squares += sums[lane]
    return squares


cdef inline void update_tile(void* argument, intp index, int worker) noexcept nogil:
    job = <Epoch*>argument
    net, tile = job.batch.common.net, &job.batch.tiles[index]
    values = tile_in(tile, net.parameters)
    cdef Matrix gradient
    if job.gradient:
        gradient = tile_in(tile, job.gradient)
    elif job.batch.rows.count > LONG_BATCH and interrupted(&job.batch.team, worker):
        return
    else:
        gradient = buffered_gradient(job, tile, worker)

    cdef double rate = job.rate, decay = job.rule.weight_decay
    if job.group_scales:
        scales = job.group_scales + 2 * (tile.group - net.groups)
        rate, decay = rate * scales[0], decay * scales[1]
    cdef Step step = at_rate(&job.rule, job.step, rate, decay)
    if tile.group.kind == WEIGHTS:
        step.pull += job.penalty
    firsts = tile_in(tile, job.moments).data
    cdef double squares
    if tile.group.anchor >= 0:
        to_differences(tile.group, gradient.data)
    update(&job.rule, &step, &values, &gradient, firsts, firsts + net.size, &squares)
    if tile.group.anchor >= 0:
        from_differences(tile.group)
    job.tile_squares[index] = squares if isnan(squares) or tile.group.kind == WEIGHTS else 0
