# The two products of a first layer whose inputs are compressed sparse rows with sorted indices.

from libc.stdint cimport int32_t, int64_t

from fastmlp._core.linalg.matrix cimport Matrix, Span, add_scaled, fill_rows, intp, row
from fastmlp._core.linalg.source cimport Source, row_at
from fastmlp._core.platform.simd cimport real


cdef inline intp index_at(const Source* source, const void* indices, intp i) noexcept nogil:
    return (<const int64_t*>indices)[i] if source.long_indices else (<const int32_t*>indices)[i]


cdef inline Span entries_of(const Source* source, intp number) noexcept nogil:
    cdef intp start = index_at(source, source.row_starts, number)
    return Span(start, index_at(source, source.row_starts, number + 1) - start)


cdef inline double entries_per_row(const Source* source) noexcept nogil:
    return <double>index_at(source, source.row_starts, source.rows) / source.rows


cdef inline void add_multiple(real* into, real scale, const real* added, intp count) noexcept nogil:
    if count == 1:  # a single column of weights has no padding
        into[0] += scale * added[0]
    else:
        add_scaled(into, scale, added, count)


cdef inline void sparse_forward(
    Matrix out, const Source* source, const intp* order, intp position, Matrix weights,
    const real* bias,
) noexcept nogil:
    """out = X · weights + bias."""
    values = <const real*>source.data
    fill_rows(out, bias)
    for i in range(out.rows):
        entries = entries_of(source, row_at(order, position + i))
        for e in range(entries.start, entries.start + entries.count):
            feature = index_at(source, source.indices, e)
            add_multiple(row(out, i), values[e], row(weights, feature), out.columns)


cdef inline void sparse_gradient(
    Matrix out, intp first_feature, const Source* source, const intp* order, intp position,
    Matrix deltas,
) noexcept nogil:
    """out += Xᵀ · deltas, for the features from `first_feature` that `out` has rows for."""
    values = <const real*>source.data
    for i in range(deltas.rows):
        entries = entries_of(source, row_at(order, position + i))
        for e in range(first_entry(source, entries, first_feature), entries.start + entries.count):
            feature = index_at(source, source.indices, e) - first_feature
            if feature >= out.rows:
                break
            add_multiple(row(out, feature), values[e], row(deltas, i), out.columns)


cdef inline intp first_entry(const Source* source, Span entries, intp feature) noexcept nogil:
    """Bisect for the first entry at or after a feature."""
    while entries.count:
        half = entries.count >> 1
        if index_at(source, source.indices, entries.start + half) < feature:
            entries.start += entries.count - half
        entries.count = half
    return entries.start
