# The scale stage multiplies each value by a parameter of its own.

from fastmlp._core.linalg.matrix cimport (
    Matrix, Span, add_products, fill_rows, intp, multiply_rows, row, some_columns,
)
from fastmlp._core.stages.network cimport Block, Stage, slopes_of, values_of


cdef inline void scale_columns(const Stage* stage, Matrix given, Matrix out) noexcept nogil:
    """The map is its own transpose, so this serves both directions."""
    for i in range(out.rows):
        multiply_rows(row(out, i), row(given, i), stage.groups[0].values.data, out.columns)


cdef inline void scale_gradient(
    const Block* block, intp index, Span columns, Matrix out, bint accumulate
) noexcept nogil:
    inputs = some_columns(values_of(block, index), columns)
    deltas = some_columns(slopes_of(block, index + 1), columns)
    if not accumulate:
        fill_rows(out, NULL)
    for i in range(inputs.rows):
        add_products(out.data, row(inputs, i), row(deltas, i), out.columns)
