# SOAP (Vyas et al., 2024) for one dense stage: Adam in the eigenbases of the running sums of G·Gᵀ
# and Gᵀ·G, where G is the gradient with the biases as its last row. It replaces the gradient by the
# direction of the step.
#
# A basis holds its vectors as rows. A side that is too wide has none, and so is left as it is.

from fastmlp._core.jobs.optimizer_state cimport (
    FIRST_MOMENT, LEFT_BASIS, LEFT_COVARIANCE, RIGHT_BASIS, RIGHT_COVARIANCE, SECOND_MOMENT,
    GroupState,
)
from fastmlp._core.jobs.update cimport ADAM, Rule, Step, plan_step, update
from fastmlp._core.linalg.blas cimport find_eigenvectors, lapack_bytes, orthonormalise_rows
from fastmlp._core.linalg.gemm cimport BLAS, MICROKERNEL, blas_pays, multiply
from fastmlp._core.linalg.matrix cimport (
    PADDED, TRANSPOSED, Arena, Matrix, Product, Span, depth_of, dot, fill_rows, intp, row,
    set_product, set_sum_over_rows, some_rows, stride_for, take, take_bytes, take_matrix,
)
from fastmlp._core.linalg.packing cimport copy, copy_row, transpose
from fastmlp._core.linalg.source cimport all_finite
from fastmlp._core.platform.simd cimport LANES, load, real, splat, store
from fastmlp._core.stages.network cimport Network, Stage


cdef struct Side:
    Matrix covariance
    Matrix basis
    bint is_left


cdef struct Soap:
    int blas_speed
    Matrix first  # Adam's moments, in the eigenbases
    Matrix second
    Side sides[2]
    # Scratch: three matrices like the moments, and room to renew a basis.
    Matrix gradient
    Matrix turned
    Matrix spare
    real* square
    real* strengths
    intp* order
    real* lapack


cdef inline Soap new_soap(const Network* net, GroupState* state, Arena* arena) noexcept nogil:
    cdef Soap soap
    slots = state.slots
    soap.blas_speed = net.blas_speed
    soap.first, soap.second = slots[<int>FIRST_MOMENT], slots[<int>SECOND_MOMENT]
    soap.sides[0] = Side(slots[<int>LEFT_COVARIANCE], slots[<int>LEFT_BASIS], True)
    soap.sides[1] = Side(slots[<int>RIGHT_COVARIANCE], slots[<int>RIGHT_BASIS], False)
    cdef intp rows = soap.first.rows, columns = soap.first.columns
    cdef intp size = max(soap.sides[0].basis.rows, soap.sides[1].basis.rows)
    soap.gradient = take_matrix(arena, rows, columns)
    soap.turned = take_matrix(arena, rows, columns)
    soap.spare = take_matrix(arena, rows, columns)
    soap.square, soap.strengths = take(arena, size * stride_for(size)), take(arena, size)
    soap.order = <intp*>take_bytes(arena, size * sizeof(intp))
    soap.lapack = <real*>take_bytes(arena, lapack_bytes(size))
    return soap


cdef inline bint precondition(
    Soap* soap, const Rule* rule, intp number, double scale, const Stage* stage, real* block
) noexcept nogil:
    """Do the `number`th step, from 1, on a block's gradient times `scale`. False on overflow."""
    exchange(soap.gradient, stage, block, True)
    if scale != 1:
        scale_matrix(soap.gradient, scale)
    for i in range(2):
        add_to_covariance(soap, &soap.sides[i], rule.beta2)

    # The first step has no bases yet. It is Adam's, and leaves nothing in the moments.
    cdef Step step = plan_step(ADAM, rule, max(number - 1, 1))
    cdef double squares
    step.rate = -step.rate
    if number > 1:
        rotate(soap, &soap.gradient, &soap.spare, False)
    fill_rows(soap.turned, NULL)
    update(ADAM, rule, &step, &soap.turned, &soap.gradient, soap.first.data, soap.second.data,
           &squares)
    if number > 1:
        rotate(soap, &soap.turned, &soap.spare, True)
    exchange(soap.turned, stage, block, False)

    if squares != squares:
        return False
    if (number - 1) % rule.refresh:
        return True
    if not (all_finite(soap.sides[0].covariance) and all_finite(soap.sides[1].covariance)):
        return False
    if number == 1:
        begin_bases(soap)
    else:
        renew_bases(soap)
    return True


cdef inline void exchange(Matrix whole, const Stage* stage, real* block, bint reads) noexcept nogil:
    """Copy a stage's weights and biases in a block to one matrix, or back."""
    weights, biases = stage.groups[0].values, stage.groups[1].values
    weights.data, biases.data = block + stage.groups[0].offset, block + stage.groups[1].offset
    upper = some_rows(whole, Span(0, whole.rows - 1))
    last = some_rows(whole, Span(whole.rows - 1, 1))
    if not reads:
        weights, upper, biases, last = upper, weights, last, biases
    if stage.form == TRANSPOSED:
        transpose(weights, upper)
    else:
        copy(weights, upper)
    copy(biases, last)


cdef inline void scale_matrix(Matrix matrix, double factor) noexcept nogil:
    for i in range(matrix.rows):
        for j from 0 <= j < matrix.columns by LANES:
            store(row(matrix, i) + j, load(row(matrix, i) + j) * splat(factor))


cdef inline void multiply_dense(const Soap* soap, Product* product) noexcept nogil:
    large = blas_pays(soap.blas_speed, product.out.rows, depth_of(product), product.out.columns, 0)
    multiply(product, BLAS if large else MICROKERNEL)


cdef inline void add_to_covariance(const Soap* soap, const Side* side, double decay) noexcept nogil:
    if not side.basis.rows:
        return
    scale_matrix(side.covariance, decay)
    cdef Product product
    set_sum_over_rows(&product, side.covariance, soap.gradient, soap.gradient, True)
    if side.is_left:
        product.left_transposed, product.right_form = False, TRANSPOSED
    multiply_dense(soap, &product)


cdef inline void rotate(Soap* soap, Matrix* matrix, Matrix* spare, bint back) noexcept nogil:
    """Into the eigenbases, or out of them. The two matrices may swap their memory."""
    cdef Product product
    for i in range(2):
        side = &soap.sides[i]
        if not side.basis.rows:
            continue
        if side.is_left:
            set_product(&product, spare[0], side.basis, matrix[0], PADDED)
            product.left_transposed = back
        else:
            set_product(&product, spare[0], matrix[0], side.basis, TRANSPOSED)
            if back:
                product.right_form = PADDED
        multiply_dense(soap, &product)
        matrix[0], spare[0] = spare[0], matrix[0]


cdef inline void begin_bases(Soap* soap) noexcept nogil:
    fill_rows(soap.first, NULL)
    fill_rows(soap.second, NULL)
    for i in range(2):
        side = &soap.sides[i]
        if side.basis.rows:
            copy(side.covariance, side.basis)
            find_eigenvectors(side.basis, soap.lapack)


cdef inline void renew_bases(Soap* soap) noexcept nogil:
    """The first moment keeps its meaning; the second follows its basis vectors."""
    copy(soap.first, soap.turned)
    rotate(soap, &soap.turned, &soap.spare, True)
    for i in range(2):
        if soap.sides[i].basis.rows:
            iterate_basis(soap, &soap.sides[i])
            reorder_second_moment(soap, &soap.sides[i])
    rotate(soap, &soap.turned, &soap.spare, False)
    copy(soap.turned, soap.first)


cdef inline void iterate_basis(const Soap* soap, const Side* side) noexcept nogil:
    """One power iteration, with the vectors in order of falling eigenvalue."""
    basis, grown = side.basis, side.basis
    grown.data = soap.square
    cdef Product product
    set_product(&product, grown, basis, side.covariance, PADDED)
    multiply_dense(soap, &product)
    cdef intp place
    for i in range(basis.rows):
        soap.strengths[i], place = dot(row(grown, i), row(basis, i), basis.columns), i
        while place and soap.strengths[soap.order[place - 1]] < soap.strengths[i]:
            soap.order[place], place = soap.order[place - 1], place - 1
        soap.order[place] = i
    for i in range(basis.rows):
        copy_row(row(grown, soap.order[i]), row(basis, i), basis.columns)
    orthonormalise_rows(basis, soap.lapack)


cdef inline void reorder_second_moment(const Soap* soap, const Side* side) noexcept nogil:
    second, earlier = soap.second, soap.gradient
    copy(second, earlier)
    for i in range(second.rows):
        if side.is_left:
            copy_row(row(earlier, soap.order[i]), row(second, i), second.columns)
        else:
            for j in range(second.columns):
                row(second, i)[j] = row(earlier, i)[soap.order[j]]
