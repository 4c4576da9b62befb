# What each kind of stage does. A new kind needs a branch in these four functions and nowhere else.
# Only dense stages are cut into tiles of columns; the others always get all of theirs.

from fastmlp._core.linalg.matrix cimport Matrix, Span, intp, multiply_elements
from fastmlp._core.linalg.packing cimport copy
from fastmlp._core.stages.dense cimport (
    bias_gradient, dense_forward, dense_pull_back, dense_push_forward, weight_gradient,
)
from fastmlp._core.stages.embedding cimport (
    embed, embedding_pull_back, embedding_push_forward, table_gradient,
)
from fastmlp._core.stages.network cimport (
    BIASES, DENSE, EMBEDDING, SCALE, SCALES, WEIGHTS, Block, Group, Repeat, values_of,
)
from fastmlp._core.stages.scale cimport scale_columns, scale_gradient
from fastmlp._core.stages.transform cimport transform_forward


cdef inline void apply_stage(const Block* block, intp index, Span columns) noexcept nogil:
    """Fill some columns of the next layer's values, and any derivatives that the pass keeps."""
    stage = &block.common.net.stages[index]
    if stage.kind == DENSE:
        dense_forward(block, index, columns)
    elif stage.kind == EMBEDDING:
        embed(stage, values_of(block, index), values_of(block, index + 1))
    elif stage.kind == SCALE:
        scale_columns(stage, values_of(block, index), values_of(block, index + 1))
    else:
        transform_forward(block, index)


cdef inline void push_forward(
    const Block* block, intp index, Repeat repeat, Matrix tangents, Matrix out
) noexcept nogil:
    """Carry vectors through a stage's linear map."""
    stage = &block.common.net.stages[index]
    if stage.kind == DENSE:
        columns = Span(0, out.columns)
        dense_push_forward(block.common, index, tangents, columns, out, NULL, NULL, NULL)
    elif stage.kind == EMBEDDING:
        embedding_push_forward(stage, values_of(block, index), repeat, tangents, out)
    elif stage.kind == SCALE:
        scale_columns(stage, tangents, out)
    else:
        copy(tangents, out)


cdef inline void pull_back(
    const Block* block, intp index, Repeat repeat, Matrix deltas, Span columns, Matrix out,
    const Matrix* spare,
) noexcept nogil:
    """Carry vectors through its transpose, into some columns of the layer before.

    Given `spare` room of their shape, they multiply what `out` holds.
    """
    stage = &block.common.net.stages[index]
    if stage.kind == DENSE:
        dense_pull_back(block.common, index, deltas, columns, out, spare)
        return
    cdef Matrix moved = spare[0] if spare else out
    if stage.kind == EMBEDDING:
        embedding_pull_back(stage, values_of(block, index), repeat, deltas, moved)
    elif stage.kind == SCALE:
        scale_columns(stage, deltas, moved)
    else:
        copy(deltas, moved)
    if spare:
        multiply_elements(out, moved)


cdef inline void group_gradient(
    const Block* block, const Group* group, Span rows, Span columns, Matrix out, bint accumulate
) noexcept nogil:
    """Sum part of a group's gradient over a block that has been through the backward pass."""
    if group.role == WEIGHTS:
        weight_gradient(block, group.stage, rows, columns, out, accumulate)
    elif group.role == BIASES:
        bias_gradient(block, group.stage, columns, out, accumulate)
    elif group.role == SCALES:
        scale_gradient(block, group.stage, columns, out, accumulate)
    else:
        table_gradient(block, group, out, accumulate)
