# The batch loop: one epoch from the shuffle to the last update, without the GIL or allocation.

from libc.math cimport NAN, isfinite, isnan
from libc.stdint cimport uint64_t

from fastmlp._core.jobs.batch cimport propagate_batch
from fastmlp._core.jobs.batch_plan cimport Batch, lay_out_batch, plan_batch
from fastmlp._core.jobs.jacobian_loss cimport sweeps_per_row
from fastmlp._core.jobs.owners cimport lend_columns, most_owners
from fastmlp._core.jobs.step cimport (
    Optimizer, lay_out_optimizer, report_gradient, stores_gradient, take_step,
)
from fastmlp._core.jobs.update cimport SOAP
from fastmlp._core.linalg.matrix cimport Arena, Span, ceil_div, intp
from fastmlp._core.linalg.source cimport row_at
from fastmlp._core.platform.system cimport seconds
from fastmlp._core.platform.tuning cimport (
    AVERAGING_INTERVAL, LEAST_LENDING_STEPS, LEAST_MICROBATCH_ROWS, SMALL_BATCH_DISCOUNT,
    UPDATE_WORK, WIDEST_ROTATION, WORK_PER_THREAD,
)
from fastmlp._core.platform.workers cimport Team, interrupted, run
from fastmlp._core.stages.blocks cimport work_of
from fastmlp._core.stages.noise cimport draw, shuffle_in, shuffle_next

cdef enum:
    SHUFFLE_CHUNK = 1 << 18


cdef struct Epoch:
    Batch batch
    Optimizer optimizer  # without `memory` if only the loss or the gradient is wanted
    intp batch_size
    intp* shuffled  # room for a shuffled order; NULL to keep the order
    uint64_t* random_state
    const double* rates  # for each batch
    intp rates_stride  # 0 for a constant rate
    intp drawn_batches  # if not 0, so many are drawn from the order, in place of one pass over it
    double seconds  # that those may take
    double average_rate  # the share of the way that the average moves for each step
    intp unaveraged  # steps, those skipped included
    bint lends  # whether any owners get copies of their columns
    double loss  # NaN after divergence


cdef struct Epochs:
    # Several networks' epochs side by side, each on one thread.
    Team team
    Epoch** members
    intp count
    size_t scratch
    size_t scratch_per_worker


cdef inline intp step_count(const Epoch* job) noexcept nogil:
    return job.drawn_batches or ceil_div(job.batch.common.inputs.rows, job.batch_size)


cdef inline double plan_epoch(Epoch* job) noexcept nogil:
    """Return the work that threads have to share in each step."""
    batch, common, optimizer = &job.batch, &job.batch.common, &job.optimizer
    optimizer.batch, common.team = batch, &batch.team
    cdef bint may_band = optimizer.memory != NULL and batch.jacobians.targets == NULL
    plan_batch(batch, job.batch_size, may_band and not stores_gradient(optimizer, job.batch_size))
    cdef double work = work_of(common, job.batch_size) * (1 if batch.loss_only else 3)
    if batch.jacobians.targets:
        work *= 1 + sweeps_per_row(common.net)
    if not optimizer.memory:
        return work
    batch.team.flush_subnormals = True
    job.lends = step_count(job) >= LEAST_LENDING_STEPS
    batch.owners.most = most_owners(common, job.batch_size, job.lends)
    work += <double>common.net.size * <int>UPDATE_WORK
    # A small batch uses each weight so little that passing it between cores eats most of the gain.
    if job.batch_size < 2 * LEAST_MICROBATCH_ROWS and not batch.jacobians.targets:
        owned = min(work, batch.owners.most * <int>WORK_PER_THREAD)
        work = max(work / <int>SMALL_BATCH_DISCOUNT, owned)
    if optimizer.rule.method == SOAP:  # six products, about as deep as a layer is wide
        batch.team.calls_blas = True
        work += 6.0 * common.net.size * min(common.net.widest, <intp>WIDEST_ROTATION)
    return work


cdef inline size_t lay_out_epoch(Epoch* job, size_t scratch) noexcept nogil:
    """Share out the scratch, or with 0 only measure it. Return its size in bytes."""
    cdef Arena arena = Arena(scratch, 0)
    lay_out_batch(&job.batch, &arena)
    if not job.batch.loss_only:
        lay_out_optimizer(&job.optimizer, job.batch_size, &arena)
    return arena.used


cdef inline void run_epochs(void* argument) noexcept nogil:
    job = <Epochs*>argument
    run(&job.team, run_member, job, job.count)


cdef inline void run_member(void* argument, intp index, int worker) noexcept nogil:
    job = <Epochs*>argument
    member = job.members[index]
    member.batch.team.outer, member.batch.team.outer_worker = &job.team, worker
    lay_out_epoch(member, job.scratch + worker * job.scratch_per_worker)
    run_epoch(member)


cdef inline void run_epoch(void* argument) noexcept nogil:
    job = <Epoch*>argument
    batch = &job.batch
    cdef intp rows = batch.common.inputs.rows, start = 0, number = 0
    if job.drawn_batches:
        run_drawn_batches(job)
        return
    if job.shuffled:
        for first from 0 <= first < rows by SHUFFLE_CHUNK:
            stop = min(rows, first + SHUFFLE_CHUNK)
            shuffle_in(job.shuffled, batch.common.order, first, stop, job.random_state)
            if interrupted(&batch.team, 0):
                return
        batch.common.order = job.shuffled
    while start < rows and not isnan(job.loss) and not batch.team.stopped:
        batch.rows = Span(start, min(job.batch_size, rows - start))
        start += batch.rows.count
        if job.rates:
            job.optimizer.rate = job.rates[number * job.rates_stride]
        job.loss += run_batch(job, start == rows) * batch.rows.count / rows
        number += 1
    lend_columns(&batch.owners, False)


cdef inline void run_drawn_batches(Epoch* job) noexcept nogil:
    """Go on through an endless sequence of shuffles. To end in time, skip ahead in the rates."""
    batch = &job.batch
    cdef intp rows = batch.common.inputs.rows, size = job.batch_size, number = 0, done = 0
    cdef double started = seconds(), sum_ = 0, due
    while number < job.drawn_batches and not isnan(sum_) and not batch.team.stopped:
        batch.rows = Span(job.optimizer.steps[0] % (rows // size) * size, size)
        shuffle_next(<intp*>batch.common.order, batch.rows, rows, job.random_state)
        job.optimizer.rate = job.rates[number * job.rates_stride]
        due = min((seconds() - started) / job.seconds, 1.0) * job.drawn_batches
        job.unaveraged += max(<intp>due - number - 1, 0)
        number = max(number + 1, <intp>due)
        sum_ += run_batch(job, number == job.drawn_batches)
        done += 1
    job.loss = sum_ / done
    lend_columns(&batch.owners, False)


cdef inline double run_batch(Epoch* job, bint is_last) noexcept nogil:
    """Return the batch's loss before the update, or NaN if either is not finite."""
    batch, optimizer = &job.batch, &job.optimizer
    cdef double weight = total_weight(batch)
    if weight == 0:
        return 0
    cdef double divisor = weight if batch.objective.divide_by_weights else batch.rows.count
    batch.factor = batch.objective.scale / divisor
    if batch.common.dropout:
        batch.common.noise = draw(job.random_state)
    if batch.owners.have_copies and seconds() > batch.team.next_poll:
        lend_columns(&batch.owners, False)  # so that a signal handler sees the present weights
        if interrupted(&batch.team, 0):
            return 0
    lend_columns(&batch.owners, job.lends)
    cdef double loss = propagate_batch(batch)
    if optimizer.reported and not batch.team.stopped:
        report_gradient(optimizer)
    if not optimizer.memory or batch.team.stopped:
        return loss
    if not isfinite(loss):
        return NAN

    optimizer.penalty = batch.objective.penalty / divisor
    if optimizer.average:
        optimizer.average_share = share_for_average(job, is_last)
    squares = take_step(optimizer)
    if isnan(squares):
        return NAN
    return loss + optimizer.penalty * squares / 2 if optimizer.penalty else loss


cdef inline double share_for_average(Epoch* job, bint is_last) noexcept nogil:
    job.unaveraged += 1
    if job.unaveraged < AVERAGING_INTERVAL and not is_last:
        return 0
    cdef double steps = job.unaveraged, taken = job.optimizer.steps[0] + 1
    job.unaveraged = 0
    # A plain mean at first, so that the initial weights leave no trace.
    cdef double least = min(steps, <double><int>AVERAGING_INTERVAL) / taken
    return min(max(steps * job.average_rate, least), 1.0)


cdef inline double total_weight(const Batch* batch) noexcept nogil:
    if not batch.weights:
        return batch.rows.count
    cdef double weight = 0
    for position in range(batch.rows.start, batch.rows.start + batch.rows.count):
        weight += batch.weights[row_at(batch.common.order, position)]
    return weight
