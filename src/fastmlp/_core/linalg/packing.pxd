# Copies of a matrix, plain or transposed. The original needs no padding; the copy's becomes zero.

from fastmlp._core.linalg.matrix cimport TRANSPOSED, Form, Matrix, check, intp, row, stride_for
from fastmlp._core.platform.simd cimport (
    LANES, PIECE, load, load_pieces, real, splat, store, vec, zip_pieces,
)


cdef inline Matrix pack(Matrix matrix, Form form, real* room) noexcept nogil:
    """Copy part of a product's `right` into the padded form."""
    cdef Matrix packed
    if form == TRANSPOSED:
        packed = Matrix(room, matrix.columns, matrix.rows, stride_for(matrix.rows))
        transpose(matrix, packed)
    else:
        packed = Matrix(room, matrix.rows, matrix.columns, stride_for(matrix.columns))
        copy(matrix, packed)
    return packed


cdef inline void zero_last_vectors(Matrix matrix) noexcept nogil:
    if matrix.columns % LANES:
        for i in range(matrix.rows):
            store(row(matrix, i) + (matrix.columns & -LANES), splat(0))


cdef inline void copy(Matrix matrix, Matrix into) noexcept nogil:
    zero_last_vectors(into)
    for i in range(matrix.rows):
        copy_row(row(matrix, i), row(into, i), matrix.columns)


cdef inline void copy_row(const real* values, real* into, intp count) noexcept nogil:
    if count < LANES:
        for j in range(count):
            into[j] = values[j]
        return
    for j from 0 <= j < count - LANES by LANES:
        store(into + j, load(values + j))
    store(into + count - LANES, load(values + count - LANES))


cdef inline void transpose(Matrix matrix, Matrix into) noexcept nogil:
    check(into.rows == matrix.columns and into.columns == matrix.rows)
    zero_last_vectors(into)
    if matrix.rows < LANES or matrix.columns < PIECE:
        for i in range(matrix.rows):
            for j in range(matrix.columns):
                row(into, j)[i] = row(matrix, i)[j]
        return
    # At the edges, a patch moves back to overlap its neighbour.
    for i from 0 <= i < matrix.rows by LANES:
        top = min(i, matrix.rows - LANES)
        for j from 0 <= j < matrix.columns by PIECE:
            left = min(j, matrix.columns - PIECE)
            transpose_patch(
                row(matrix, top) + left, matrix.stride, row(into, left) + top, into.stride)


cdef inline void transpose_patch(
    const real* source, intp step, real* into, intp stride
) noexcept nogil:
    """`LANES` rows of `PIECE` columns."""
    cdef vec lines[PIECE]
    cdef vec zipped[PIECE]
    for i in range(PIECE):
        lines[i] = load_pieces(source + i * step, PIECE * step)
    for _ in range(PIECE // 2):
        for i in range(PIECE):
            zipped[i] = zip_pieces(lines[i // 2], lines[(i + PIECE) // 2], i % 2)
        for i in range(PIECE):
            lines[i] = zipped[i]
    for i in range(PIECE):
        store(into + i * stride, lines[i])
