# A network as the kernels see it: layers of activations with a stage between each two, and the
# stages' parameters as groups in one block. Gradients and moments are blocks of the same layout.
#
#   layer 0 (inputs) → stage 0 → layer 1 → … → stage depth − 1 → layer depth (outputs)

from libc.stdint cimport uint64_t

from fastmlp._core.matrix cimport Arena, Form, Matrix, Span, intp, some_rows, take
from fastmlp._core.simd cimport SINGLE, real
from fastmlp._core.skipping cimport MOST_ROWS
from fastmlp._core.source cimport Source, as_matrix
from fastmlp._core.workers cimport Team

cdef enum:
    # A block of rows goes through the whole network on one thread, a tile of columns at a time.
    BLOCK_ROWS = MOST_ROWS
    TILE_COLUMNS = 128 << SINGLE
    TILE_STRIDE = TILE_COLUMNS + 16


cdef struct Layer:
    intp size
    intp stride
    intp offset  # the strides of the layers before it; the inputs come last, as they may be sparse


cdef struct Stage:
    Matrix weights  # inputs × outputs, or one row of scales
    Form form  # how the weights lie
    real* bias
    int activation


cdef enum Kind:
    WEIGHTS, BIAS, SCALE, TABLE


cdef struct Group:
    Matrix values  # one row, except for weights
    int kind
    intp stage
    intp offset  # in a block
    intp place  # in the parameters as one vector, without padding
    intp anchor  # of a number's table; otherwise −1


cdef struct Network:
    intp depth
    Layer* layers
    Stage* stages
    intp group_count
    Group* groups  # each dense stage's weights and bias; then the scale and the tables, if any
    intp first_dense  # 2 after an embedding stage and a scale stage; otherwise 0
    intp table_count
    Group* tables
    real* parameters
    intp count  # of the parameters
    intp size  # of the parameter block, with its padding
    intp widest  # the largest stride, the inputs' aside
    bint blas_is_fast


cdef struct Pass:
    # What the blocks of one batch share.
    const Network* net
    Source inputs
    const intp* order  # NULL for the rows as they lie
    intp batch_rows
    bint in_place  # the inputs are read where they lie, without `gather`
    bint scanned  # the inputs are known to be finite
    bint suspect  # set if the inputs may not be finite
    bint raw_output  # leave out the last activation, which the loss includes
    double dropout
    uint64_t noise


cdef struct Workspace:
    intp rows
    real* values
    # Each layer's slopes, which the backward pass turns into the gradient before its activation.
    # NULL in prediction, where two buffers of values take turns.
    real* slopes


cdef struct Block:
    Pass* common
    Workspace space
    Span rows  # within the workspace
    intp position  # of the first row in the order
    Team* team  # not NULL if this is the only block, and the threads share out its columns
    intp stage
    intp parts


cdef inline Block new_block(Pass* common, Workspace space, Span rows, intp position) noexcept nogil:
    return Block(common, space, rows, position, NULL, 0, 0)


cdef inline Workspace take_workspace(
    Arena* arena, const Pass* common, intp rows, bint with_slopes
) noexcept nogil:
    net = common.net
    rows = (rows + 3) & -4  # so that every layer starts on a cache line
    cdef intp width = net.layers[0].offset if with_slopes else 2 * net.widest
    if not (common.inputs.row_starts or common.in_place):
        width += net.layers[0].stride
    values = take(arena, rows * width)
    cdef real* slopes = take(arena, rows * width) if with_slopes else NULL
    return Workspace(rows, values, slopes)


cdef inline Matrix layer_in(const Block* block, real* buffer, intp index) noexcept nogil:
    net = block.common.net
    layer = &net.layers[index]
    cdef intp offset = layer.offset
    if not block.space.slopes:
        offset = (index & 1 if index else 2) * net.widest
    whole = Matrix(buffer + block.space.rows * offset, block.space.rows, layer.size, layer.stride)
    return some_rows(whole, block.rows)


cdef inline Matrix values_of(const Block* block, intp layer) noexcept nogil:
    if layer == 0 and block.common.in_place:
        return some_rows(as_matrix(&block.common.inputs), Span(block.position, block.rows.count))
    return layer_in(block, block.space.values, layer)


cdef inline Matrix slopes_of(const Block* block, intp layer) noexcept nogil:
    return layer_in(block, block.space.slopes, layer)


cdef inline bint reads_sparse(const Pass* common, intp stage) noexcept nogil:
    return stage == 0 and common.inputs.row_starts != NULL
