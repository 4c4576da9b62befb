# Part of engine.pyx: epochs of training, alone or side by side.


@cython.final
cdef class Training:
    """One epoch, ready to run once.

    `rates` is a float or an array with one for each batch. `shuffled` is room for the shuffled row
    numbers, or None to keep their order.
    """

    cdef Epoch job
    cdef Engine engine
    cdef double constant_rate
    cdef object quantiles
    cdef tuple arrays  # that the job points into

    def __cinit__(self, Engine engine, data, objective, *_):
        batch = &self.job.batch
        X, y, weights, rows, jacobians = data
        outputs = engine.net.layers[engine.net.depth].size
        if not (
            engine.begin_pass(&batch.common, &batch.team, X, rows) and describe(&batch.targets, y)
            and batch.targets.columns <= outputs and batch.common.batch_rows
        ):
            raise ValueError("the data does not fit the network")
        self.engine, batch.common.scanned = engine, True
        self.job.batch_size = batch.targets.rows = batch.common.batch_rows
        batch.weights = <double*>address(weights)
        if objective.quantiles:
            self.quantiles = aligned_zeros(padded(outputs))
            self.quantiles[:outputs] = objective.quantiles
        batch.objective = Objective(
            loss_named(objective.loss), objective.delta, objective.smoothing,
            <real*>address(self.quantiles), objective.scale, objective.penalty,
            objective.divide_by_weights)
        if jacobians is not None:
            batch.jacobians = JacobianLoss(<real*>address(jacobians), objective.jacobian_weight)

    def __init__(
        self, Engine engine, data, objective, rule, cnp.ndarray memory, rates, intp batch_size,
        shuffled, double dropout, group_scales=None, average=None, double average_rate=0, /,
    ):
        job, optimizer = &self.job, &self.job.optimizer
        self.arrays = data, memory, rates, shuffled, group_scales, average
        if isinstance(rates, float):
            self.constant_rate, job.rates = rates, &self.constant_rate
        else:
            job.rates, job.rates_stride = <double*>address(rates), 1
        optimizer.rule = Rule(
            method_named(rule.method), rule.beta1, rule.beta2, rule.eps, rule.weight_decay,
            rule.decoupled, rule.clip_norm, rule.textbook, rule.refresh)
        optimizer.memory = <real*>address(memory)
        optimizer.group_scales = <double*>address(group_scales)
        optimizer.average, job.average_rate = <real*>address(average), average_rate
        optimizer.steps, job.random_state = &engine.steps, &engine.random_state
        job.batch_size = min(batch_size, job.batch_size)
        job.shuffled, job.batch.common.dropout = <intp*>address(shuffled), dropout

    def draw(self, intp batches, double seconds):
        """Take so many batches, within so many seconds. The data's `rows` are shuffled in place."""
        self.job.drawn_batches, self.job.seconds = batches, seconds

    cpdef double run(self, threads) except? -1:
        """Return the epoch's loss, which is NaN after divergence."""
        job, team = &self.job, &self.job.batch.team
        form_team(team, plan_epoch(job), threads, step_count(job))
        scratch = borrow_scratch(lay_out_epoch(job, 0))
        lay_out_epoch(job, <size_t>address(scratch))
        self.engine.launch(team, run_epoch, job, scratch)
        return job.loss


def run_side_by_side(list trainings, threads):
    """Run several networks' epochs, each on one thread, and return their losses."""
    cdef Epochs job
    cdef Training training
    cdef double work = 0
    memset(&job, 0, sizeof(job))
    room = bytearray(len(trainings) * sizeof(Epoch*))
    job.members, job.team.flush_subnormals = <Epoch**><char*>room, True
    for training in trainings:
        member = &training.job
        work += plan_epoch(member) * step_count(member)
        member.batch.team.size = 1
        job.team.calls_blas |= member.batch.team.calls_blas
        job.scratch_per_worker = max(job.scratch_per_worker, lay_out_epoch(member, 0))
        job.members[job.count] = member
        job.count += 1
    form_team(&job.team, work, threads)
    job.team.size = min(job.team.size, job.count)
    scratch = borrow_scratch(job.team.size * job.scratch_per_worker)
    job.scratch = <size_t>address(scratch)
    execute(&job.team, run_epochs, &job)
    return_scratch(scratch)
    return [job.members[index].loss for index in range(job.count)]
