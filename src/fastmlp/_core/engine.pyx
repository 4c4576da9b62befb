"""The kernels' face to Python. This file is built once for each instruction set and dtype.

`fastmlp._checks` explains bad input; here it is only kept from doing harm.
"""

cimport cython
cimport numpy as cnp
from libc.stdint cimport uint64_t
from libc.string cimport memset

from fastmlp._core.jobs.derivatives cimport (
    Derivatives, count_vectors, differentiate, plan_derivatives,
)
from fastmlp._core.jobs.epoch cimport (
    Epoch, Epochs, lay_out_epoch, plan_epoch, run_epoch, run_epochs, step_count,
)
from fastmlp._core.jobs.jacobian_loss cimport JacobianLoss
from fastmlp._core.jobs.lone_row cimport LoneRow, Move, most_moves, plan_stage, predict_lone_row
from fastmlp._core.jobs.loss cimport Objective, loss_named
from fastmlp._core.jobs.optimizer_state cimport (
    SLOTS, GroupState, is_preconditioned, slot_name, take_state,
)
from fastmlp._core.jobs.prediction cimport Prediction, plan_prediction, predict
from fastmlp._core.jobs.scan cimport Scan, scan
from fastmlp._core.jobs.update cimport Rule, method_named
from fastmlp._core.linalg.matrix cimport TRANSPOSED, UNPADDED, Arena, Matrix, intp, padded
from fastmlp._core.linalg.source cimport Source, all_finite, describe, gather, overlaps
from fastmlp._core.linalg.vecmath cimport log
from fastmlp._core.platform.claims cimport Claims
from fastmlp._core.platform.fetch cimport CACHE_LINE
from fastmlp._core.platform.simd cimport LANES, SINGLE, load, real, store
from fastmlp._core.platform.tuning cimport ROWS_PER_CHECK, SCAN_WORK
from fastmlp._core.platform.workers cimport Routine, Team, execute, form_team
from fastmlp._core.stages.activation cimport activate, activation_named, softmax
from fastmlp._core.stages.blocks cimport work_of
from fastmlp._core.stages.layout cimport build_network, free_network, place_parameters
from fastmlp._core.stages.network cimport CONSTANTS, DENSE, Group, Network, Pass

cnp.import_array()

include "engine_memory.pxi"


@cython.final
cdef class Engine:
    """A network's parameters, and the counters of its training."""

    cdef Network net
    cdef readonly tuple stages
    cdef readonly object parameters
    cdef public intp steps
    cdef public uint64_t random_state
    cdef readonly Claims claims

    def __cinit__(self, tuple stages, str blas_speed):
        build_network(&self.net, stages)
        self.net.blas_speed = ("slower", "level", "faster").index(blas_speed)
        self.stages, self.claims = stages, Claims.__new__(Claims)

    def __init__(self, *_):
        self.parameters = self.new_block()
        place_parameters(&self.net, <real*>address(self.parameters))

    def __dealloc__(self):
        free_network(&self.net)

    @property
    def dtype(self):
        return cnp.PyArray_DescrFromType(REAL)

    @property
    def n_inputs(self):
        return self.net.layers[0].size

    @property
    def n_outputs(self):
        return self.net.layers[self.net.depth].size

    @property
    def n_parameters(self):
        return self.net.count

    @property
    def layout(self):
        """Where each group lies in a block."""
        groups = self.net.groups
        return [placement(groups[i].values, groups[i].offset) for i in range(self.net.group_count)]

    def new_block(self):
        """Zeros laid out like the parameters."""
        return aligned_zeros(self.net.size)

    def split(self, flat):
        """Views of the trainable groups within a vector of all their parameters or gradients."""
        cdef const Group* group = self.net.groups
        views = []
        for stage in self.stages:
            for _, shape, _ in stage.groups:
                if group.role != CONSTANTS:
                    part = flat[group.place:group.place + group.values.rows * group.values.columns]
                    views.append(part if len(shape) == 1 else part.reshape(shape))
                group += 1
        return views

    def new_memory(self, str method):
        """An optimizer's block of zeros, and a list of the matrices in it.

        Each has its group's number, its name, its place, and whether its shape is not the group's.
        """
        cdef Arena arena = Arena(0, 0)
        cdef GroupState state
        cdef int number = method_named(method)
        places = []
        for index in range(self.net.group_count):
            take_state(&arena, &self.net, &self.net.groups[index], number, &state)
            is_own_shape = is_preconditioned(number, &self.net.groups[index])
            for slot in range(<int>SLOTS):
                matrix = state.slots[slot]
                if matrix.rows:
                    place = placement(matrix, <size_t>matrix.data // sizeof(real))
                    places.append((index, slot_name(slot), place, is_own_shape))
        return aligned_zeros(arena.used // sizeof(real)), places

    cdef int launch(self, Team* team, Routine routine, void* job, cnp.ndarray scratch) except -1:
        self.claims.begin_reading()
        try:
            execute(team, routine, job)
        finally:
            self.claims.end_reading()
            return_scratch(scratch)
        return 0

    cdef bint begin_pass(self, Pass* common, Team* team, object X, object rows) except -1:
        common.net, common.team = &self.net, team
        if not describe(&common.inputs, X) or common.inputs.columns != self.net.layers[0].size:
            return False
        if common.inputs.row_starts and self.net.stages[0].kind != DENSE:
            return False
        if rows is not None:
            common.order, common.inputs.rows = <intp*>address(rows), len(rows)
        common.batch_rows = common.inputs.rows
        common.may_skip = not self.claims.unchecked or self.check_parameters(common.batch_rows)
        return True

    cdef bint check_parameters(self, intp rows) noexcept:
        """Whether parameters that were lent out are finite, if it pays to find out."""
        if self.claims.loans and rows < ROWS_PER_CHECK:
            return False
        for index in range(self.net.group_count):
            if not all_finite(self.net.groups[index].values):
                return False
        self.claims.unchecked = self.claims.loans > 0
        return True

    def predict(self, X, out, threads, rows=None, bint raw=False, /):
        """The outputs, or None if the arguments are not ready to use or X is not finite.

        `rows` picks rows of X by number, and `raw` leaves out the output activation.
        """
        cdef Prediction job
        cdef Pass common
        memset(&job, 0, sizeof(job))
        memset(&common, 0, sizeof(common))
        if not (self.begin_pass(&common, &job.team, X, rows) and are_threads(threads)):
            return None
        cdef cnp.npy_intp[2] shape = [common.batch_rows, self.net.layers[self.net.depth].size]
        cdef int vector = is_vector(X)
        if out is None:
            out = cnp.PyArray_SimpleNew(2 - vector, shape + vector, REAL)
        elif not can_receive(out, 2 - vector, shape + vector, &common.inputs):
            return None
        elif not common.inputs.row_starts and not all_within(X, threads):
            return None  # found out before any of `out` is overwritten
        if not shape[0]:
            return out
        job.members, job.member_count = &common, 1
        job.out, common.raw_output = <real*>address(out), raw
        form_team(&job.team, work_of(&common, shape[0]), threads)
        scratch = borrow_scratch(plan_prediction(&job))
        job.scratch = <size_t>address(scratch)
        self.launch(&job.team, predict, &job, scratch)
        return None if common.suspect and not all_within(X, threads) else out

    def differentiate(self, X, int order, threads, /):
        """The Jacobians for an order of 1 and the Hessians for 2, or None as for `predict`."""
        cdef Derivatives job
        memset(&job, 0, sizeof(job))
        if not (self.begin_pass(&job.common, &job.team, X, None) and are_threads(threads)):
            return None
        if job.common.inputs.row_starts:
            return None
        cdef intp inputs = self.net.layers[0].size, outputs = self.net.layers[self.net.depth].size
        cdef cnp.npy_intp[4] shape = [job.common.batch_rows, outputs, inputs, inputs]
        cdef int vector = is_vector(X)
        out = cnp.PyArray_SimpleNew(2 + order - vector, shape + vector, REAL)
        if not shape[0]:
            return out
        job.out, job.order = <real*>address(out), order
        form_team(&job.team, count_vectors(&job), threads)
        scratch = borrow_scratch(plan_derivatives(&job))
        job.scratch = <size_t>address(scratch)
        self.launch(&job.team, differentiate, &job, scratch)
        return None if job.common.suspect and not all_within(X, threads) else out

    def measure(self, data, objective, gradient, input_gradient, threads, /):
        """The loss of all of `data`, without the penalty.

        `gradient` is a vector of `n_parameters`. `input_gradient`, or both, may be None.
        """
        cdef Training training = Training.__new__(Training, self, data, objective)
        job = &training.job
        job.batch.loss_only = gradient is None
        job.optimizer.reported = <real*>address(gradient)
        job.batch.input_gradient = <real*>address(input_gradient)
        return training.run(threads)


include "engine_training.pxi"
include "engine_ensemble.pxi"
include "engine_row.pxi"


def single_layer(stage, cnp.ndarray W, cnp.ndarray b, blas_speed, bint borrow):
    """An engine for one layer, which cannot train. With `borrow` it reads W in place if it can."""
    cdef Engine engine = Engine.__new__(Engine, (stage,), blas_speed)
    weights, biases = &engine.net.groups[0].values, &engine.net.groups[1].values
    if engine.net.stages[0].form == TRANSPOSED:
        W, borrow = W.T, False
    if borrow and is_plain(W):
        bias = aligned_zeros(padded(W.shape[1]))
        engine.parameters = W, bias
        weights.data, weights.stride = <real*>address(W), W.shape[1]
        engine.net.stages[0].form, biases.data = UNPADDED, <real*>address(bias)
    else:
        engine.__init__()
        copy_in(W, weights[0])
    copy_in(b, biases[0])
    return engine


cpdef bint all_within(array, threads, low=None, high=None, bint whole=False) except -1:
    """Whether a vector or matrix is finite in this dtype and, if bounds are given, within them."""
    cdef Scan job
    memset(&job, 0, sizeof(job))
    if not describe(&job.source, array):
        raise TypeError("expected a vector or matrix of real numbers")
    if low is not None:
        job.low, job.high, job.bounded, job.whole = low, high, True, whole
    if job.source.rows and job.source.columns:
        form_team(&job.team, <double>job.source.rows * job.source.columns * <int>SCAN_WORK, threads)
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
        activate(activation_named(name), &matrix, NULL, NULL)
    return result.copy()
