# What an optimizer remembers: for each parameter group, some named matrices in one block.

from fastmlp._core.jobs.update cimport ADAM, RMSPROP, SOAP
from fastmlp._core.linalg.matrix cimport Arena, Matrix, intp, take_matrix
from fastmlp._core.platform.tuning cimport WIDEST_ROTATION
from fastmlp._core.stages.network cimport BIASES, CONSTANTS, WEIGHTS, Group, Network

cdef enum Slot:
    FIRST_MOMENT, SECOND_MOMENT, LEFT_COVARIANCE, LEFT_BASIS, RIGHT_COVARIANCE, RIGHT_BASIS, SLOTS


cdef inline str slot_name(int slot):
    return (
        "first_moment", "second_moment", "left_covariance", "left_basis", "right_covariance",
        "right_basis",
    )[slot]


cdef struct GroupState:
    Matrix slots[<int>SLOTS]  # those that a method has no use for have no rows


cdef inline bint is_preconditioned(int method, const Group* group) noexcept nogil:
    return method == SOAP and group.role in (WEIGHTS, BIASES)


cdef inline void take_state(
    Arena* arena, const Network* net, const Group* group, int method, GroupState* state
) noexcept nogil:
    cdef intp rows = group.values.rows, columns = group.values.columns
    cdef bint rotates = is_preconditioned(method, group)
    for slot in range(<int>SLOTS):
        state.slots[slot] = Matrix(NULL, 0, 0, 0)
    if group.role == CONSTANTS or (rotates and group.role == BIASES):
        return
    if rotates:  # the biases are one more row of the weights
        rows, columns = net.layers[group.stage].size + 1, net.layers[group.stage + 1].size
        take_side(arena, rows, state.slots + <int>LEFT_COVARIANCE)
        take_side(arena, columns, state.slots + <int>RIGHT_COVARIANCE)
    state.slots[<int>FIRST_MOMENT] = take_matrix(arena, rows, columns)
    if method in (ADAM, RMSPROP, SOAP):
        state.slots[<int>SECOND_MOMENT] = take_matrix(arena, rows, columns)


cdef inline void take_side(Arena* arena, intp size, Matrix* covariance_and_basis) noexcept nogil:
    if 1 < size <= WIDEST_ROTATION:
        for i in range(2):
            covariance_and_basis[i] = take_matrix(arena, size, size)
