# The embedding stage reads each of a row's first inputs as a position in a table of its own, and
# interpolates the table's entries there: a whole position is a category, a fractional one a number
# between two knots. The other inputs pass through.

from fastmlp._core.linalg.matrix cimport Matrix, fill_rows, intp, padded, row
from fastmlp._core.platform.simd cimport LANES, load_quad, quad, real, splat, store, store_quad
from fastmlp._core.stages.network cimport (
    Block, Group, Repeat, Stage, origin_of, slopes_of, values_of,
)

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


cdef inline quad slope_in(const Group* table, real position) noexcept nogil:
    """The derivative by the position, which is zero beyond the ends."""
    entries = table.values.data + place_in(table, position).offset
    cdef real is_inside = 0 <= position <= table.values.columns // ENTRY - 1
    return (load_quad(entries + ENTRY) - load_quad(entries)) * is_inside


cdef inline void pass_through(
    const Stage* stage, const real* given, real* embedded, intp outputs
) noexcept nogil:
    """Clear a row's padding, and copy the inputs that have no table."""
    store(embedded + padded(outputs) - LANES, splat(0))
    for j in range(ENTRY * stage.group_count, outputs):
        embedded[j] = given[j - (ENTRY - 1) * stage.group_count]


cdef inline void embed(const Stage* stage, Matrix inputs, Matrix out) noexcept nogil:
    for i in range(out.rows):
        given, embedded = row(inputs, i), row(out, i)
        pass_through(stage, given, embedded, out.columns)
        for t in range(stage.group_count):
            place = place_in(&stage.groups[t], given[t])
            entries = stage.groups[t].values.data + place.offset
            mixed = load_quad(entries) * place.before + load_quad(entries + ENTRY) * place.after
            store_quad(embedded + t * ENTRY, mixed)


cdef inline void embedding_push_forward(
    const Stage* stage, Matrix inputs, Repeat repeat, Matrix tangents, Matrix out
) noexcept nogil:
    for i in range(out.rows):
        given, tangent = row(inputs, origin_of(repeat, i)), row(tangents, i)
        pass_through(stage, tangent, row(out, i), out.columns)
        for t in range(stage.group_count):
            store_quad(row(out, i) + t * ENTRY, slope_in(&stage.groups[t], given[t]) * tangent[t])


cdef inline void embedding_pull_back(
    const Stage* stage, Matrix inputs, Repeat repeat, Matrix deltas, Matrix out
) noexcept nogil:
    cdef real terms[ENTRY]
    fill_rows(out, NULL)
    for i in range(out.rows):
        given, delta = row(inputs, origin_of(repeat, i)), row(deltas, i)
        for t in range(stage.group_count):
            store_quad(terms, slope_in(&stage.groups[t], given[t]) * load_quad(delta + t * ENTRY))
            for k in range(ENTRY):
                row(out, i)[t] += terms[k]
        for j in range(stage.group_count, out.columns):
            row(out, i)[j] = delta[j + (ENTRY - 1) * stage.group_count]


cdef inline void table_gradient(
    const Block* block, const Group* table, Matrix out, bint accumulate
) noexcept nogil:
    cdef intp t = table - block.common.net.stages[table.stage].groups
    inputs, deltas = values_of(block, table.stage), slopes_of(block, table.stage + 1)
    if not accumulate:
        fill_rows(out, NULL)
    for i in range(inputs.rows):
        place = place_in(table, row(inputs, i)[t])
        entries, delta = out.data + place.offset, load_quad(row(deltas, i) + t * ENTRY)
        store_quad(entries, load_quad(entries) + delta * place.before)
        store_quad(entries + ENTRY, load_quad(entries + ENTRY) + delta * place.after)


# The optimizer sees a number's table as the differences between neighbouring entries, outwards
# from an anchor. A step then moves everything beyond a knot together, so thresholds are learned
# quickly and the curve stays smooth.

cdef inline void add_entry(real* entries, intp to, intp added, real sign) noexcept nogil:
    changed = load_quad(entries + to * ENTRY) + load_quad(entries + added * ENTRY) * sign
    store_quad(entries + to * ENTRY, changed)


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
