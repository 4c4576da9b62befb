# One optimizer step, from a batch that has been propagated to the new parameters.
#
# Threads share out tiles. Where it can, each forms its tile's gradient and applies it at once. The
# gradient is stored first if it is clipped or preconditioned, or would take long to form: signals
# wait while parameters change, so that a handler never sees half a step.

from libc.math cimport NAN, isnan, sqrt

from fastmlp._core.jobs.batch cimport gradient_of, whole_batch
from fastmlp._core.jobs.batch_plan cimport Batch
from fastmlp._core.jobs.optimizer_state cimport (
    FIRST_MOMENT, SECOND_MOMENT, GroupState, is_preconditioned, take_state,
)
from fastmlp._core.jobs.owners cimport backward_owned, owner_of_band
from fastmlp._core.jobs.soap cimport new_soap, precondition
from fastmlp._core.jobs.tiles cimport Tile, flatten, largest_tile, tile_in
from fastmlp._core.jobs.update cimport ADAM, PLAIN, SOAP, Rule, Step, at_rate, plan_step, update
from fastmlp._core.linalg.matrix cimport (
    Arena, Matrix, Span, intp, row, take, take_bytes, take_doubles, take_matrix, window,
)
from fastmlp._core.platform.simd cimport LANES, load, real, splat, store
from fastmlp._core.platform.tuning cimport UNINTERRUPTED_WORK
from fastmlp._core.platform.workers cimport interrupted, run
from fastmlp._core.stages.blocks cimport work_of
from fastmlp._core.stages.embedding cimport from_differences, to_differences
from fastmlp._core.stages.network cimport DENSE, WEIGHTS


cdef struct Optimizer:
    Batch* batch
    Rule rule
    const double* group_scales  # of the rate and the decay, for each group; NULL for ones
    real* memory
    intp* steps  # taken so far, over all calls
    real* average  # a block for the moving average of the parameters, or NULL
    real* reported  # where the gradient goes as one vector, in place of any update

    GroupState* states
    real* gradient  # a block, if it is stored
    size_t buffers  # one for each worker
    size_t buffer_bytes
    double* tile_squares

    # For the present step:
    double rate
    double penalty
    double gradient_scale
    double average_share  # 0 to leave the average as it is
    Step step


cdef inline void lay_out_optimizer(Optimizer* job, intp rows, Arena* arena) noexcept nogil:
    batch, common, net = job.batch, &job.batch.common, job.batch.common.net
    cdef Arena memory = Arena(<size_t>job.memory, 0), buffer
    cdef GroupState state
    job.states = <GroupState*>take_bytes(arena, net.group_count * sizeof(GroupState))
    for index in range(net.group_count):
        group, buffer = &net.groups[index], Arena(0, 0)
        take_state(&memory, net, group, job.rule.method, &state)
        if arena.base:
            job.states[index] = state
        if index == 0:
            batch.owners.originals[1] = state.slots[<int>FIRST_MOMENT]
            batch.owners.originals[2] = state.slots[<int>SECOND_MOMENT]
        if is_preconditioned(job.rule.method, group):
            new_soap(net, &state, &buffer)
        else:
            tile = largest_tile(common, group)
            take_matrix(&buffer, tile.rows.count, tile.columns.count)
        job.buffer_bytes = max(job.buffer_bytes, buffer.used)
    job.buffers = <size_t>take_bytes(arena, batch.team.size * job.buffer_bytes)
    job.tile_squares = take_doubles(arena, batch.tile_count)
    if job.memory != NULL and stores_gradient(job, rows):
        job.gradient = take(arena, net.size)


cdef inline bint stores_gradient(const Optimizer* job, intp rows) noexcept nogil:
    if job.rule.clip_norm > 0 or job.rule.method == SOAP:
        return True
    work = work_of(&job.batch.common, rows)
    return not job.batch.most_microbatches and work > 1e9 * <int>UNINTERRUPTED_WORK


cdef inline void report_gradient(Optimizer* job) noexcept nogil:
    run(&job.batch.team, report_tile, job, job.batch.tile_count)


cdef inline double take_step(Optimizer* job) noexcept nogil:
    """Return the old weights' sum of squares if there is a penalty, and NaN after an overflow."""
    batch, team = job.batch, &job.batch.team
    job.gradient_scale = 1
    if job.gradient:
        run(team, store_tile, job, batch.tile_count)
    if team.stopped:
        return 0
    if job.rule.clip_norm:
        job.gradient_scale = min(1.0, job.rule.clip_norm / (sqrt(total_squares(job)) + 1e-6))
    job.steps[0] += 1
    job.step = plan_step(element_wise_method(&job.rule), &job.rule, job.steps[0])
    job.step.gradient_scale = job.gradient_scale
    team.defers_signals += 1
    if job.rule.method == SOAP:
        run(team, update_stage, job, batch.common.net.depth)
    elif batch.common.owner_count:
        run(team, update_owned, job, batch.common.owner_count)
    else:
        run(team, update_tile, job, batch.tile_count)
    team.defers_signals -= 1
    return total_squares(job)


cdef inline int element_wise_method(const Rule* rule) noexcept nogil:
    return ADAM if rule.method == SOAP else rule.method


cdef inline double total_squares(const Optimizer* job) noexcept nogil:
    cdef double squares = 0
    for index in range(job.batch.tile_count):
        squares += job.tile_squares[index]
    return squares


cdef inline Arena buffer_of(const Optimizer* job, int worker) noexcept nogil:
    return Arena(job.buffers + worker * job.buffer_bytes, 0)


cdef inline Matrix buffered_gradient(Optimizer* job, const Tile* tile, int worker) noexcept nogil:
    buffer = buffer_of(job, worker)
    gradient = take_matrix(&buffer, tile.rows.count, tile.columns.count)
    gradient_of(job.batch, tile, gradient)
    return gradient


cdef inline void report_tile(void* argument, intp index, int worker) noexcept nogil:
    job = <Optimizer*>argument
    if not interrupted(&job.batch.team, worker):
        tile = &job.batch.tiles[index]
        flatten(tile, buffered_gradient(job, tile, worker), job.reported)


cdef inline void store_tile(void* argument, intp index, int worker) noexcept nogil:
    job = <Optimizer*>argument
    if interrupted(&job.batch.team, worker):
        return
    tile = &job.batch.tiles[index]
    gradient = tile_in(tile, job.gradient)
    gradient_of(job.batch, tile, gradient)
    if job.rule.clip_norm:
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


cdef inline void update_stage(void* argument, intp index, int worker) noexcept nogil:
    job = <Optimizer*>argument
    batch, net = job.batch, job.batch.common.net
    stage, buffer = &net.stages[index], buffer_of(job, worker)
    cdef bint is_finite = True
    if stage.kind == DENSE:
        soap = new_soap(net, &job.states[stage.groups - net.groups], &buffer)
        is_finite = precondition(
            &soap, &job.rule, job.steps[0], job.gradient_scale, stage, job.gradient)
    for t in range(batch.tile_count):
        if batch.tiles[t].group.stage == index:
            job.tile_squares[t] = NAN
            if is_finite:
                update_tile(job, t, worker)


cdef inline void update_owned(void* argument, intp index, int worker) noexcept nogil:
    """End an owner's backward pass, and update its tiles and its share of the others."""
    job = <Optimizer*>argument
    batch, owner = job.batch, job.batch.owners.each[index]
    whole = whole_batch(batch)
    backward_owned(owner, &whole, worker)
    cdef intp unbanded = 0, number = 0
    for t in range(batch.tile_count):
        unbanded += batch.tiles[t].band < 0
    for t in range(batch.tile_count):
        if batch.tiles[t].band < 0:
            if number * batch.common.owner_count // unbanded == index:
                update_tile(job, t, worker)
            number += 1
        elif owner_of_band(&batch.owners, batch.tiles[t].band) == owner:
            update_tile(job, t, worker)


cdef inline void update_tile(void* argument, intp index, int worker) noexcept nogil:
    job = <Optimizer*>argument
    net, tile = job.batch.common.net, &job.batch.tiles[index]
    group, values = tile.group, tile_in(tile, net.parameters)
    gradient = tile_in(tile, job.gradient) if job.gradient else buffered_gradient(job, tile, worker)

    cdef double rate = job.rate, decay = job.rule.weight_decay, squares
    if job.group_scales:
        scales = job.group_scales + 2 * (group - net.groups)
        rate, decay = rate * scales[0], decay * scales[1]
    cdef int method = element_wise_method(&job.rule)
    cdef Step step = job.step
    cdef real* firsts = values.data
    cdef real* seconds = values.data
    if is_preconditioned(job.rule.method, group):  # the gradient is already the direction
        method, step = PLAIN, plan_step(PLAIN, &job.rule, 1)
    else:
        slots, at = job.states[group - net.groups].slots, values.data - group.values.data
        firsts = seconds = slots[<int>FIRST_MOMENT].data + at
        if slots[<int>SECOND_MOMENT].rows:
            seconds = slots[<int>SECOND_MOMENT].data + at
    if job.batch.owners.have_copies and group == net.groups:
        owner = owner_of_band(&job.batch.owners, tile.band)
        own = Span(tile.columns.start - owner.units.start, tile.columns.count)
        values = window(owner.columns[0], tile.rows, own)
        firsts = window(owner.columns[1], tile.rows, own).data
        seconds = window(owner.columns[2], tile.rows, own).data
    step = at_rate(&job.rule, step, rate, decay)
    if group.role == WEIGHTS:
        step.l2 += job.penalty

    if group.anchor >= 0:
        to_differences(group, gradient.data)
    update(method, &job.rule, &step, &values, &gradient, firsts, seconds, &squares)
    if group.anchor >= 0:
        from_differences(group)
    job.tile_squares[index] = squares if isnan(squares) or group.role == WEIGHTS else 0
    if job.average_share:
        move_towards(tile_in(tile, job.average), values, job.average_share)


cdef inline void move_towards(Matrix average, Matrix values, double share_) noexcept nogil:
    for i in range(values.rows):
        for j from 0 <= j < values.columns by LANES:
            old = load(row(average, i) + j)
            store(row(average, i) + j, old + (load(row(values, i) + j) - old) * splat(share_))
