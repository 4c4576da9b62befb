"""The kernels' face to Python. This file is built once for each instruction set and dtype.

`fastmlp._validation` explains bad input; here it is only kept from doing harm.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memset

from fastmlp._core.activation cimport activate, activation_named, softmax
from fastmlp._core.claims cimport Claims
from fastmlp._core.epoch cimport Epoch, lay_out_epoch, run_epoch, work_per_step
from fastmlp._core.fetch cimport CACHE_LINE
from fastmlp._core.jacobian cimport Jacobian, differentiate, plan_jacobian
from fastmlp._core.layout cimport build_network, free_network, place_parameters
from fastmlp._core.loss cimport Objective, loss_named
from fastmlp._core.matrix cimport TRANSPOSED, UNPADDED, Matrix, ceil_div, intp, padded
from fastmlp._core.network cimport WEIGHTS, Network, Pass
from fastmlp._core.prediction cimport Prediction, plan_prediction, predict
from fastmlp._core.propagate cimport work_of
from fastmlp._core.scan cimport Scan, scan
from fastmlp._core.simd cimport LANES, SINGLE, load, real, splat, store, total, vec
from fastmlp._core.source cimport Source, describe, gather, overlaps
from fastmlp._core.update cimport Rule, method_named
from fastmlp._core.vecmath cimport log
from fastmlp._core.workers cimport Routine, Team, execute, form_team

cnp.import_array()

cdef int REAL = cnp.NPY_FLOAT if SINGLE else cnp.NPY_DOUBLE
cdef size_t LARGEST_SPARE = 64 << 20

# Scratch between calls. A caller that finds it taken makes its own.
cdef cnp.ndarray spare = None


cdef cnp.ndarray aligned_zeros(intp count):
    """A block that starts on a cache line."""
    cdef cnp.npy_intp length = count + CACHE_LINE // sizeof(real)
    cdef cnp.ndarray block = cnp.PyArray_ZEROS(1, &length, REAL, False)
    cdef intp skipped = -<size_t>cnp.PyArray_DATA(block) % CACHE_LINE // sizeof(real)
    return block[skipped:skipped + count]


cdef cnp.ndarray borrow_scratch(size_t size):
    global spare
    scratch, spare = spare, None
    if scratch is None or scratch.shape[0] * sizeof(real) < size:
        return aligned_zeros(size // sizeof(real))
    return scratch


cdef void return_scratch(cnp.ndarray scratch) noexcept:
    global spare
    if scratch.shape[0] * sizeof(real) <= LARGEST_SPARE:
        spare = scratch


cdef inline void* address(object array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef inline bint are_threads(object threads) except -1:
    return threads is None or (type(threads) is int and threads > 0)


@cython.final
cdef class Engine:
    """A network's parameters and the state of its training."""

    cdef Network net
    cdef readonly tuple sizes
    cdef readonly object parameters
    cdef public intp steps
    cdef public uint64_t random_state
    cdef readonly Claims claims

    def __cinit__(self, sizes, activations, bint blas_is_fast, tables=None):
        build_network(&self.net, sizes, activations, tables)
        self.net.blas_is_fast = blas_is_fast
        self.claims = Claims.__new__(Claims)
        self.sizes = self.net.layers[0].size, *sizes[1:]

    def __init__(self, *_):
        self.parameters = self.new_block()
        place_parameters(&self.net, <real*>address(self.parameters))

    def __dealloc__(self):
        free_network(&self.net)

    @property
    def dtype(self):
        return cnp.PyArray_DescrFromType(REAL)

    @property
    def n_parameters(self):
        return self.net.count

    @property
    def layout(self):
        """Each group's offset, shape and stride within a block."""
        places = []
        for group in self.net.groups[:self.net.group_count]:
            values = group.values
            if group.kind != WEIGHTS:
                places.append((group.offset, (values.columns,), values.stride))
            elif self.net.stages[group.stage].form == TRANSPOSED:
                places.append((group.offset, (values.columns, 1), 1))
            else:
                places.append((group.offset, (values.rows, values.columns), values.stride))
        return places

    def new_block(self, intp copies=1):
        """Zeros laid out like the parameters."""
        return aligned_zeros(copies * self.net.size)

    cdef int launch(self, Team* team, Routine routine, void* job, cnp.ndarray scratch) except -1:
        self.claims.begin_reading()
        try:
            execute(team, routine, job)
        finally:
            self.claims.end_reading()
            return_scratch(scratch)
        return 0

    cdef bint begin_pass(self, Pass* common, object X, object rows) except -1:
        common.net = &self.net
        if not describe(&common.inputs, X) or common.inputs.columns != self.net.layers[0].size:
            return False
        if rows is not None:
            common.order, common.inputs.rows = <intp*>address(rows), len(rows)
        common.batch_rows = common.inputs.rows
        return True

    def predict(self, X, out, threads, rows=None, bint raw=False, /):
        """The outputs, or None if the arguments are not ready to use or X is not finite.

        `rows` picks rows of X by number, and `raw` leaves out the output activation.
        """
        cdef Prediction job
        memset(&job, 0, sizeof(job))
        if not (self.begin_pass(&job.common, X, rows) and are_threads(threads)):
            return None
        cdef cnp.npy_intp[2] shape = [job.common.batch_rows, self.net.layers[self.net.depth].size]
        cdef int vector = is_vector(X)
        if out is None:
            out = cnp.PyArray_SimpleNew(2 - vector, shape + vector, REAL)
        elif not can_receive(out, 2 - vector, shape + vector, &job.common.inputs):
            return None
        elif not job.common.inputs.row_starts and not all_within(X, threads):
            return None  # found out before any of `out` is overwritten
        if not shape[0]:
            return out
        job.out, job.common.raw_output = <real*>address(out), raw
        form_team(&job.team, work_of(&job.common, shape[0]), threads)
        scratch = borrow_scratch(plan_prediction(&job))
        job.scratch = <size_t>address(scratch)
        self.launch(&job.team, predict, &job, scratch)
        return None if job.common.suspect and not all_within(X, threads) else out

    def jacobian(self, X, threads, /):
        """The Jacobians, or None as for `predict`."""
        cdef Jacobian job
        memset(&job, 0, sizeof(job))
        if not (self.begin_pass(&job.common, X, None) and are_threads(threads)):
            return None
        if job.common.inputs.row_starts or self.net.first_dense:
            return None
        cdef intp inputs = self.net.layers[0].size, outputs = self.net.layers[self.net.depth].size
        cdef cnp.npy_intp[3] shape = [job.common.batch_rows, outputs, inputs]
        cdef int vector = is_vector(X)
        out = cnp.PyArray_SimpleNew(3 - vector, shape + vector, REAL)
        if not shape[0]:
            return out
        job.out, job.forwards = <real*>address(out), inputs < outputs
        job.directions = min(inputs, outputs)
        job.common.batch_rows = shape[0] * job.directions
        form_team(&job.team, work_of(&job.common, job.common.batch_rows + shape[0]), threads)
        scratch = borrow_scratch(plan_jacobian(&job))
        job.scratch = <size_t>address(scratch)
        self.launch(&job.team, differentiate, &job, scratch)
        return None if job.common.suspect and not all_within(X, threads) else out

    def measure(self, data, objective, gradient, input_gradient, threads, /):
        """The loss of all of `data`, without the penalty.

        `gradient` is a vector of `n_parameters`. `input_gradient`, or both, may be None.
        """
        cdef Epoch job
        quantiles = self.begin_epoch(&job, data, objective)
        job.batch_size = job.batch.common.batch_rows
        job.batch.loss_only = gradient is None
        job.reported = <real*>address(gradient)
        job.batch.input_gradient = <real*>address(input_gradient)
        self.finish_epoch(&job, threads)
        del quantiles
        return job.loss

    def train(
        self, data, objective, rule, cnp.ndarray moments, rates, group_scales, intp batch_size,
        shuffled, double dropout, threads, /,
    ):
        """Run an epoch and return its loss, which is NaN after divergence.

        `rates` is a float or an array with one for each batch. `shuffled` is room for the
        shuffled row numbers, or None to keep their order.
        """
        cdef Epoch job
        quantiles = self.begin_epoch(&job, data, objective)
        cdef double constant_rate
        if isinstance(rates, float):
            constant_rate = rates
            job.rates = &constant_rate
        else:
            job.rates, job.rates_stride = <double*>address(rates), 1
        job.updates = job.batch.team.flush_subnormals = True
        job.rule = Rule(
            method_named(rule.method), rule.momentum, rule.memory, rule.eps, rule.weight_decay,
            rule.decoupled, rule.clip_norm, rule.textbook)
        job.moments, job.group_scales = <real*>address(moments), <double*>address(group_scales)
        job.batch_size = min(batch_size, job.batch.common.batch_rows)
        job.shuffled, job.batch.common.dropout = <intp*>address(shuffled), dropout
        job.steps, job.random_state = self.steps, self.random_state
        try:
            self.finish_epoch(&job, threads)
        finally:
            self.steps, self.random_state = job.steps, job.random_state
        del quantiles
        return job.loss

    cdef object begin_epoch(self, Epoch* job, object data, object objective):
        """Fill in the data and the loss. The result must outlive the job."""
        memset(job, 0, sizeof(Epoch))
        batch = &job.batch
        X, y, weights, rows = data
        outputs = self.net.layers[self.net.depth].size
        if not (
            self.begin_pass(&batch.common, X, rows) and describe(&batch.targets, y)
            and batch.targets.columns <= outputs and batch.common.batch_rows
        ):
            raise ValueError("the data does not fit the network")
        batch.common.scanned = True
        batch.targets.rows = batch.common.batch_rows
        batch.weights = <double*>address(weights)
        quantiles = None
        if objective.quantiles:
            quantiles = aligned_zeros(padded(outputs))
            quantiles[:outputs] = objective.quantiles
        batch.objective = Objective(
            loss_named(objective.loss), objective.delta, objective.smoothing,
            <real*>address(quantiles), objective.scale, objective.penalty,
            objective.divide_by_weights)
        return quantiles

    cdef int finish_epoch(self, Epoch* job, object threads) except -1:
        team, common = &job.batch.team, &job.batch.common
        form_team(team, work_per_step(job), threads, ceil_div(common.batch_rows, job.batch_size))
        scratch = borrow_scratch(lay_out_epoch(job, 0))
        lay_out_epoch(job, <size_t>address(scratch))
        return self.launch(team, run_epoch, job, scratch)


cdef inline bint is_vector(object X) noexcept:
    return cnp.PyArray_Check(X) and cnp.PyArray_NDIM(X) == 1


cdef inline bint is_plain(object array) noexcept:
    """Whether this is a C-contiguous, aligned array of native `real`."""
    return (
        cnp.PyArray_Check(array) and cnp.PyArray_TYPE(array) == REAL
        and cnp.PyArray_ISCARRAY_RO(array))


cdef bint can_receive(object out, int ndim, cnp.npy_intp* shape, const Source* inputs) noexcept:
    return (
        is_plain(out) and cnp.PyArray_ISWRITEABLE(out) and cnp.PyArray_NDIM(out) == ndim
        and cnp.PyArray_CompareLists(cnp.PyArray_DIMS(out), shape, ndim)
        and not overlaps(inputs, <char*>address(out), cnp.PyArray_NBYTES(out)))


def single_layer(cnp.ndarray W, cnp.ndarray b, activation, blas_is_fast, bint borrow):
    """An engine for one layer, which cannot train. With `borrow` it reads W in place if it can."""
    sizes = W.shape[0], W.shape[1]
    cdef Engine engine = Engine.__new__(Engine, sizes, [activation], blas_is_fast)
    stage = &engine.net.stages[0]
    if borrow and is_plain(W):
        bias = aligned_zeros(padded(W.shape[1]))
        engine.parameters = W, bias
        stage.weights.data, stage.weights.stride = <real*>address(W), W.shape[1]
        stage.form, stage.bias = UNPADDED, <real*>address(bias)
    else:
        engine.__init__()
        copy_in(W, stage.weights)
    copy_in(b, Matrix(stage.bias, 1, W.shape[1], 0))
    return engine


cdef int copy_in(object array, Matrix into) except -1:
    cdef Source source
    describe(&source, array)
    gather(&source, NULL, 0, into)
    return 0


cpdef bint all_within(array, threads, low=None, high=None, bint whole=False) except -1:
    """Whether a vector or matrix is finite in this dtype and, if bounds are given, within them."""
    cdef Scan job
    memset(&job, 0, sizeof(job))
    if not describe(&job.source, array):
        raise TypeError("expected a vector or matrix of real numbers")
    if low is not None:
        job.low, job.high, job.bounded, job.whole = low, high, True, whole
    if job.source.rows and job.source.columns:
        form_team(&job.team, 4.0 * job.source.rows * job.source.columns, threads)
        execute(&job.team, scan, &job)
    return not job.failed


def apply(str name, cnp.ndarray values):
    """An activation, or "log", of a matrix."""
    cdef intp rows = values.shape[0], columns = values.shape[1], stride = padded(columns)
    result = aligned_zeros(rows * stride).reshape(rows, stride)[:, :columns]
    result[:] = values
    matrix = Matrix(<real*>address(result), rows, columns, stride)
    if name == "log":
        for j from 0 <= j < rows * stride by LANES:
            store(matrix.data + j, log(load(matrix.data + j)))
    elif name == "softmax":
        softmax(matrix)
    else:
        activate(activation_named(name), &matrix, NULL)
    return result.copy()


def spin_multipliers(intp rounds, double factor=0.5):
    """Keep the multipliers busy on registers alone, and return the operations done."""
    cdef vec sums[12]
    with nogil:
        for i in range(12):
            sums[i] = splat(i)
        for _ in range(rounds):
            for i in range(12):
                sums[i] = sums[i] * splat(factor) + splat(factor)
        for i in range(1, 12):
            sums[0] += sums[i]
    # Using the sums keeps the compiler from dropping the work.
    return 2.0 * rounds * 12 * LANES if total(sums[0]) else 0.0
