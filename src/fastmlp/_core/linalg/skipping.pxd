# Matrix products that skip the zeros of `left`, such as ReLU and dropout leave.
#
# A word of flags marks the nonzero elements among 64 steps of a row's sum. Each set bit adds a row
# of a panel of `right` to sums that stay in registers. No load serves two rows, so the panel has
# to stay in the first-level cache. The terms come in the microkernel's order: the two agree.

from libc.stdint cimport uint64_t

from fastmlp._core.linalg.matrix cimport (
    PADDED, Matrix, Product, Span, ceil_div, check, depth_of, fetch_of, intp, padded, right_part,
    row, set_sum_over_rows, share, some_columns, some_rows, sums_so_far,
)
from fastmlp._core.linalg.packing cimport pack, transpose
from fastmlp._core.platform.fetch cimport Claim, Fetch, claim_some, fetch_some, spread_over
from fastmlp._core.platform.simd cimport (
    LANES, VECTOR_BYTES, aligned_real, count_bits, in_register, inlined, load, lowest_bit,
    nonzero_lanes, outlined, real, splat, store, vec,
)
from fastmlp._core.platform.tuning cimport (
    BLOCK_ROWS, CLAIM_PACE, LEAST_SKIPPING_WORK, NARROWEST_PANEL, ONE_ZERO_IN, PACKED_ROWS,
    USUAL_PANEL, WIDEST_PANEL, ZERO_SAMPLES,
)

cdef enum:
    STEPS = 64  # the bits in a word of flags


cdef struct Panel:
    Matrix left
    const uint64_t* flags  # for each row of `left`
    Matrix right
    Matrix start
    Matrix out
    Fetch ahead  # what the next panel will read
    Claim* claim


cdef inline bint skipping_pays(Matrix skipped, intp depth, intp columns) noexcept nogil:
    """Whether a product is large enough, and one factor has enough zeros."""
    if min(depth, skipped.columns) < 2 * LANES or padded(columns) < NARROWEST_PANEL * LANES:
        return False
    if skipped.rows * skipped.columns * columns < LEAST_SKIPPING_WORK * LANES:
        return False
    return is_rich_in_zeros(skipped)


cdef inline bint is_rich_in_zeros(Matrix matrix) noexcept nogil:
    """Judged by vectors along the diagonal."""
    cdef intp zeros = ZERO_SAMPLES * LANES
    for i in range(ZERO_SAMPLES):
        at = row(matrix, i * matrix.rows // ZERO_SAMPLES)
        zeros -= count_bits(nonzero_lanes(load(at + i * (matrix.columns - LANES) // ZERO_SAMPLES)))
    return ONE_ZERO_IN * zeros >= ZERO_SAMPLES * LANES


cdef inline outlined multiply_skipping(const Product* p) noexcept nogil:
    cdef aligned_real lefts[BLOCK_ROWS * STEPS]
    cdef aligned_real rights[STEPS * (WIDEST_PANEL + 1) * LANES]
    cdef uint64_t flags[BLOCK_ROWS]
    cdef intp depth = depth_of(p), chunks = ceil_div(depth, STEPS)
    cdef intp panels = panel_count(padded(p.out.columns) // LANES)
    cdef Panel panel
    check(p.out.rows <= BLOCK_ROWS)
    panel.flags, panel.claim = flags, p.claim
    for chunk in range(chunks):
        steps = share(depth, 1, chunks, chunk)
        if p.left_transposed:
            panel.left = Matrix(<real*>lefts, p.out.rows, steps.count, STEPS)
            transpose(some_rows(p.left, steps), panel.left)
        else:
            panel.left = some_columns(p.left, steps)
        flag_nonzeros(panel.left, flags)
        for number in range(panels):
            columns = share(p.out.columns, LANES, panels, number)
            panel.out, panel.right = some_columns(p.out, columns), right_part(p, steps, columns)
            panel.start = sums_so_far(p, steps, columns)
            panel.ahead = Fetch(NULL, 0, 0, NULL, 0, 0, 0)
            if p.right_form != PADDED or p.out.rows >= PACKED_ROWS:
                panel.right = pack(panel.right, p.right_form, <real*>rights)
                panel.ahead = fetch_of(next_part(p, steps, columns))
                spread_over(&panel.ahead, p.out.rows)
            any_panel(&panel)


cdef inline intp panel_count(intp vectors) noexcept nogil:
    """Each comes out between NARROWEST_PANEL and WIDEST_PANEL."""
    if VECTOR_BYTES == 64:  # the nearest to 8 vectors, as more would outgrow the cache
        return (vectors + 4) // 8
    return 1 if vectors <= WIDEST_PANEL else ceil_div(vectors, USUAL_PANEL)


cdef inline Matrix next_part(const Product* p, Span steps, Span columns) noexcept nogil:
    """Roughly what the next panel reads of `right`; nothing after the last."""
    columns.start += columns.count
    if columns.start == p.out.columns:
        columns.start, steps.start = 0, steps.start + steps.count
    steps.count = min(steps.count, depth_of(p) - steps.start)
    columns.count = min(columns.count, p.out.columns - columns.start)
    return right_part(p, steps, columns)


cdef inline void flag_nonzeros(Matrix matrix, uint64_t* flags) noexcept nogil:
    cdef intp last = matrix.columns - LANES
    for i in range(matrix.rows):
        found = nonzero_lanes(load(row(matrix, i) + last)) << last
        for j from 0 <= j < STEPS - LANES by LANES:
            if j < last:
                found |= nonzero_lanes(load(row(matrix, i) + j)) << j
        flags[i] = found


cdef inline outlined any_panel(const Panel* panel) noexcept nogil:
    """Turn the width into a constant, which puts the sums in registers."""
    cdef intp vectors = padded(panel.out.columns) // LANES
    check(NARROWEST_PANEL <= vectors <= WIDEST_PANEL)
    if vectors == 6:
        panel_of_width(panel[0], 6)
    elif vectors == 7:
        panel_of_width(panel[0], 7)
    elif vectors == 8:
        panel_of_width(panel[0], 8)
    elif vectors == 9:
        panel_of_width(panel[0], 9)
    elif vectors == 10:
        panel_of_width(panel[0], 10)
    elif vectors == 11:
        panel_of_width(panel[0], 11)
    elif vectors == 12:
        panel_of_width(panel[0], 12)
    else:
        panel_of_width(panel[0], 13)


cdef inline inlined panel_of_width(Panel p, int vectors) noexcept nogil:
    cdef vec sums[WIDEST_PANEL]
    for i in range(p.out.rows):
        for j in range(vectors):  # adding 0 clears the sign of a zero, as a skipped term would
            sums[j] = load(row(p.start, i) + j * LANES) + 0.0
        fetch_some(&p.ahead)
        claim_some(p.claim, CLAIM_PACE)
        left, flags = row(p.left, i), p.flags[i]
        while flags:
            k = lowest_bit(flags)
            flags &= flags - 1
            right = in_register(row(p.right, k))
            for j in range(vectors):
                sums[j] += splat(left[k]) * load(right + j * LANES)
        for j in range(vectors):
            store(row(p.out, i) + j * LANES, sums[j])


cdef inline outlined multiply_skipping_right(const Product* p) noexcept nogil:
    """leftᵀ · right, where the zeros are in `right`: as the transpose of rightᵀ · left."""
    cdef aligned_real room[BLOCK_ROWS * (BLOCK_ROWS + LANES)]
    cdef Product turned
    cdef intp parts = ceil_div(p.out.columns, BLOCK_ROWS)
    for part in range(parts):
        columns = share(p.out.columns, LANES, parts, part)
        out = some_columns(p.out, columns)
        sums = Matrix(<real*>room, out.columns, out.rows, padded(out.rows) + LANES)
        if p.accumulate:
            transpose(out, sums)
        set_sum_over_rows(&turned, sums, some_columns(p.right, columns), p.left, p.accumulate)
        turned.claim = p.claim
        multiply_skipping(&turned)
        transpose(sums, out)
