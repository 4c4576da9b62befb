# The two stages that the tabular estimators put before the dense ones.
#
# The embedding stage reads each of a row's first inputs as a position in a table of its own, and
# interpolates the table's entries there: a whole position is a category, a fractional one a number
# between two knots. The other inputs pass through. The scale stage multiplies each result by a
# parameter.

from fastmlp._core.matrix cimport Matrix, Span, fill_rows, intp, padded, row, some_columns
from fastmlp._core.network cimport Block, Group, slopes_of, values_of
from fastmlp._core.simd cimport LANES, load, load_quad, real, splat, store, store_quad
from fastmlp._core.source cimport all_finite

cdef enum:
    ENTRY = 4  # numbers in a table's entry: one `quad`


cdef struct Place:
    intp offset  # of the entry at or before a position
    real before  # that entry's weight
    real after


cdef inline Place place_in(const Group* table, real position) noexcept nogil:
    cdef intp last = table.values.columns // ENTRY - 1
    cdef real within = min(position, <real>last) if position > 0 else 0
    cdef intp entry = min(<intp>within, last - 1)
    return Place(entry * ENTRY, entry + 1 - within, within - entry)


cdef inline void embed(const Block* block) noexcept nogil:
    net = block.common.net
    inputs, out = values_of(block, 0), values_of(block, 1)
    if not all_finite(inputs):
        block.common.suspect = True
    for i in range(out.rows):
        given, embedded = row(inputs, i), row(out, i)
        store(embedded + padded(out.columns) - LANES, splat(0))
        for t in range(net.table_count):
            place = place_in(&net.tables[t], given[t])
            entries = net.tables[t].values.data + place.offset
            mixed = load_quad(entries) * place.before + load_quad(entries + ENTRY) * place.after
            store_quad(embedded + t * ENTRY, mixed)
        for j in range(net.table_count, inputs.columns):
            embedded[j + (ENTRY - 1) * net.table_count] = given[j]


cdef inline void table_gradient(
    const Block* block, const Group* table, Matrix out, bint accumulate
) noexcept nogil:
    cdef intp t = table - block.common.net.tables
    inputs, deltas = values_of(block, 0), slopes_of(block, 1)
    if not accumulate:
        fill_rows(out, NULL)
    for i in range(inputs.rows):
        place = place_in(table, row(inputs, i)[t])
        entries, delta = out.data + place.offset, load_quad(row(deltas, i) + t * ENTRY)
        store_quad(entries, load_quad(entries) + delta * place.before)
        store_quad(entries + ENTRY, load_quad(entries + ENTRY) + delta * place.after)


cdef inline void scale_columns(Matrix out, Matrix given, const real* scales) noexcept nogil:
    """The scale stage, forwards and backwards."""
    for i in range(out.rows):
        for j from 0 <= j < out.columns by LANES:
            store(row(out, i) + j, load(row(given, i) + j) * load(scales + j))


cdef inline void scale_gradient(
    const Block* block, Span columns, Matrix out, bint accumulate
) noexcept nogil:
    inputs = some_columns(values_of(block, 1), columns)
    deltas = some_columns(slopes_of(block, 2), columns)
    if not accumulate:
        fill_rows(out, NULL)
    for i in range(inputs.rows):
        for j from 0 <= j < out.columns by LANES:
            product = load(row(inputs, i) + j) * load(row(deltas, i) + j)
            store(out.data + j, load(out.data + j) + product)


# The optimizer sees a number's table as the differences between neighbouring entries, outwards
# from an anchor. A step then moves everything beyond a knot together, so thresholds are learned
# quickly and the curve stays smooth.

cdef inline void add_entry(real* entries, intp to, intp added, real sign) noexcept nogil:
    total = load_quad(entries + to * ENTRY) + load_quad(entries + added * ENTRY) * sign
    store_quad(entries + to * ENTRY, total)


cdef inline void to_differences(const Group* table, real* gradient) noexcept nogil:
    """Change the table and its gradient, in place, from entries to differences."""
    for k in range(table.anchor):
        add_entry(table.values.data, k, k + 1, -1)
        add_entry(gradient, k + 1, k, 1)
    for k in range(table.values.columns // ENTRY - 1, table.anchor, -1):
        add_entry(table.values.data, k, k - 1, -1)
        add_entry(gradient, k - 1, k, 1)


cdef inline void from_differences(const Group* table) noexcept nogil:
    for k in range(table.anchor - 1, -1, -1):
        add_entry(table.values.data, k, k + 1, 1)
    for k in range(table.anchor + 1, table.values.columns // ENTRY):
        add_entry(table.values.data, k, k - 1, 1)
