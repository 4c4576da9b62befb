# A network as the kernels see it: layers of values with a stage between each two, and the stages'
# parameters as groups in one block. A gradient is a block of the same layout.
#
#   layer 0 (inputs) → stage 0 → layer 1 → … → stage depth − 1 → layer depth (outputs)
#
# Each stage is a linear map, or one that is so near each row, and then an element-wise function.

from libc.stdint cimport uint64_t

from fastmlp._core.linalg.matrix cimport Arena, Form, Matrix, Span, intp, some_rows, take
from fastmlp._core.linalg.source cimport Source, as_matrix
from fastmlp._core.platform.fetch cimport Claim
from fastmlp._core.platform.simd cimport real
from fastmlp._core.platform.workers cimport Team


cdef struct Layer:
    intp size
    intp stride
    intp offset  # the strides of the layers before it; the inputs come last, as they may be sparse


cdef enum Role:
    WEIGHTS, BIASES, SCALES, TABLE, CONSTANTS


cdef struct Group:
    Matrix values  # one row, except for weights
    int role
    intp stage
    intp offset  # in a block
    intp place  # among the trainable parameters as one vector, without padding
    intp anchor  # of a number's table; otherwise −1


cdef enum Kind:
    DENSE, EMBEDDING, SCALE, TRANSFORM


cdef struct Stage:
    int kind
    Group* groups
    intp group_count
    # For a dense stage:
    int activation
    Form form  # how the weights lie
    bint is_hidden


cdef struct Network:
    intp depth
    Layer* layers
    Stage* stages
    intp group_count
    Group* groups
    real* parameters
    intp count  # of the trainable parameters
    intp size  # of the parameter block, with its padding
    intp widest  # the largest stride, the inputs' aside
    int blas_speed


cdef struct Pass:
    # What the blocks of one batch share.
    const Network* net
    Team* team
    Source inputs
    const intp* order  # NULL for the rows as they lie
    intp batch_rows
    bint in_place  # the inputs are read where they lie, without `gather`
    bint scanned  # the inputs are known to be finite
    bint suspect  # set if the inputs may not be finite
    bint raw_output  # leave out the last activation, which the loss includes
    bint skips_output  # the last stage is linear, and only its derivatives are wanted
    double dropout
    uint64_t noise
    bint shares_workspace  # threads read each other's rows
    bint may_skip  # the weights are known to be finite, so that a zero factor adds nothing
    bint inputs_have_zeros
    intp blas_rows  # the fewest in a call; 0 if no product goes to BLAS
    intp bands  # of the first hidden layer's units, or 0
    intp owner_count  # of the threads that own those bands, or 0
    real* partial_sums  # the next layer, once for each band


cdef enum Order:
    # The highest derivative of the activations that a pass keeps.
    VALUES_ONLY, FIRST_ORDER, SECOND_ORDER


cdef struct Workspace:
    intp rows
    bint alternates  # two buffers take turns to hold the layers
    real* values
    # Each layer's slopes, which the backward pass turns into the gradient before its activation.
    real* slopes
    real* curvatures
    real* corrections  # what a loss on the Jacobian adds to that gradient
    real* spare  # one layer, for a result of BLAS's


cdef struct Block:
    Pass* common
    Workspace* space
    Span rows  # within the workspace
    intp position  # of the first row in the order
    int worker
    bint shared  # this is the only block, and the threads share out its tiles
    Claim* claim  # what its thread will write next and others have read, or NULL


cdef struct Repeat:
    # How vectors belong to a block's rows: so many to each, less some at the start.
    intp each
    intp skipped


cdef inline Block new_block(
    Pass* common, Workspace* space, Span rows, intp position, int worker
) noexcept nogil:
    return Block(common, space, rows, position, worker, False, NULL)


cdef inline Block part_of(const Block* block, Span rows) noexcept nogil:
    return Block(
        block.common, block.space, Span(block.rows.start + rows.start, rows.count),
        block.position + rows.start, block.worker, False, block.claim)


cdef inline Workspace take_workspace(
    Arena* arena, const Pass* common, intp rows, int order
) noexcept nogil:
    net = common.net
    rows = (rows + 3) & -4  # so that every layer starts on a cache line
    cdef intp width = 2 * net.widest if order == VALUES_ONLY else net.layers[0].offset
    if not (common.inputs.row_starts or common.in_place):
        width += net.layers[0].stride
    values = take(arena, rows * width)
    cdef Workspace space = Workspace(rows, order == VALUES_ONLY, values, NULL, NULL, NULL, NULL)
    if order >= FIRST_ORDER:
        space.slopes = take(arena, rows * width)
        if common.blas_rows:
            space.spare = take(arena, rows * net.widest)
    if order == SECOND_ORDER:
        space.curvatures = take(arena, rows * width)
    return space


cdef inline Matrix layer_in(const Block* block, real* buffer, intp index) noexcept nogil:
    net = block.common.net
    layer = &net.layers[index]
    cdef intp offset = layer.offset
    if block.space.alternates:
        offset = (index & 1 if index else 2) * net.widest
    whole = Matrix(buffer + block.space.rows * offset, block.space.rows, layer.size, layer.stride)
    return some_rows(whole, block.rows)


cdef inline Matrix values_of(const Block* block, intp layer) noexcept nogil:
    if layer == 0 and block.common.in_place:
        return some_rows(as_matrix(&block.common.inputs), Span(block.position, block.rows.count))
    return layer_in(block, block.space.values, layer)


cdef inline Matrix slopes_of(const Block* block, intp layer) noexcept nogil:
    return layer_in(block, block.space.slopes, layer)


cdef inline real* kept_at(const Block* block, real* buffer, intp layer, intp column) noexcept nogil:
    """Where a tile's slopes or curvatures go, or NULL if the pass keeps none."""
    return layer_in(block, buffer, layer).data + column if buffer else NULL


cdef inline bint has_slopes(const Network* net, intp layer) noexcept nogil:
    """Whether the stage before a layer ends in an element-wise function."""
    return layer > 0 and net.stages[layer - 1].kind in (DENSE, TRANSFORM)


cdef inline bint reads_sparse(const Pass* common, intp stage) noexcept nogil:
    return stage == 0 and common.inputs.row_starts != NULL


cdef inline intp origin_of(Repeat repeat, intp vector) noexcept nogil:
    return (repeat.skipped + vector) // repeat.each


cdef inline bint skip_vector(Repeat* repeat) noexcept nogil:
    """Move on by one, without a division. Return whether that was its row's last."""
    repeat.skipped += 1
    if repeat.skipped < repeat.each:
        return False
    repeat.skipped = 0
    return True
