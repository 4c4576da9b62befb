# The microkernel, for the products on which BLAS measures slower. As in BLIS, it keeps a microtile
# of the result in registers and moves down one micropanel of `right`, but it packs nothing.

from fastmlp._core.linalg.matrix cimport (
    Matrix, Product, Span, ceil_div, check, fetch_of, intp, padded, row, sums_so_far,
)
from fastmlp._core.platform.fetch cimport Claim, Fetch, claim_some, fetch_some, spread_over
from fastmlp._core.platform.simd cimport (
    LANES, REGISTERS, in_register, inlined, load, outlined, real, splat, store, vec,
)
from fastmlp._core.platform.tuning cimport (
    CACHED_WEIGHTS, CLAIM_PACE, MICROPANEL_DEPTH, MICROTILE_ROWS, MICROTILE_VECTORS, PREFETCH_RUN,
)


cdef struct Micropanel:
    # What the microkernel reads and writes for one micropanel's columns.
    const real* left
    intp left_stride
    bint transposed
    const real* right
    intp right_stride
    const real* start
    intp start_stride
    real* out
    intp out_stride
    intp depth
    bint multiplies
    bint looks_ahead  # by either of these:
    int fetch_count
    Fetch fetches[2]
    Claim* claim


cdef inline void multiply_by_microkernel(const Product* p) noexcept nogil:
    cdef intp rows = p.out.rows, columns = padded(p.out.columns), depth = p.right.rows
    # Short tiles cannot keep the multipliers busy, so 32 rows are 6 + 6 + 5 + 5 + 5 + 5.
    cdef int tiles = ceil_div(rows, MICROTILE_ROWS)
    cdef int height = <int>rows // tiles if tiles > 1 else rows, taller = rows - height * tiles
    cdef int widest = MICROTILE_VECTORS, vectors
    while not fits(height + (taller > 0), widest):
        widest >>= 1
    cdef intp chunk = MICROPANEL_DEPTH >> p.left_transposed, j
    if depth > chunk:
        chunk = ceil_div(depth, ceil_div(depth, chunk))

    check(not p.multiplies or (depth <= chunk and not p.left_transposed))
    cdef Micropanel panel
    for k from 0 <= k < depth by chunk:
        j, vectors = 0, widest
        while j < columns:
            while 2 * (columns - j) <= vectors * LANES:
                vectors >>= 1
            if j + vectors * LANES > columns:
                # Narrower panels would each take as long, for want of sums, so overlap if possible.
                if j and not (k or p.accumulate or p.multiplies):
                    j = columns - vectors * LANES
                else:
                    vectors >>= 1
            steps, span = Span(k, min(chunk, depth - k)), Span(j, vectors * LANES)
            begin_panel(&panel, p, steps, span)
            if p.right.rows * p.right.stride > CACHED_WEIGHTS:
                look_ahead(&panel, p, steps, span)
            elif p.ahead and not k:
                share_ahead(&panel, p.ahead[0], span, columns)
            for i in range(panel.fetch_count):
                spread_over(&panel.fetches[i], tiles * ceil_div(steps.count, PREFETCH_RUN))
            panel.looks_ahead = panel.fetch_count != 0 or p.claim != NULL
            if taller:
                any_tiles(&panel, taller, height + 1, vectors)
            any_tiles(&panel, tiles - taller, height, vectors)
            j += vectors * LANES


cdef inline void begin_panel(
    Micropanel* s, const Product* p, Span steps, Span columns
) noexcept nogil:
    s.left = row(p.left, steps.start) if p.left_transposed else p.left.data + steps.start
    s.left_stride, s.transposed, s.depth = p.left.stride, p.left_transposed, steps.count
    s.right, s.right_stride = row(p.right, steps.start) + columns.start, p.right.stride
    s.out, s.out_stride = p.out.data + columns.start, p.out.stride
    start = sums_so_far(p, steps, columns)
    s.start, s.start_stride = start.data, start.stride
    s.fetch_count, s.claim, s.multiplies = 0, p.claim, p.multiplies


cdef inline void share_ahead(Micropanel* s, Fetch whole, Span columns, intp width) noexcept nogil:
    cdef intp first = whole.start, count = whole.stop - whole.start
    whole.start = first + count * columns.start // width
    whole.stop = first + count * (columns.start + columns.count) // width
    s.fetches[0], s.fetch_count = whole, 1


cdef inline void look_ahead(
    Micropanel* s, const Product* p, Span steps, Span columns
) noexcept nogil:
    """Fetch the next micropanel of `right`, and a part of the next steps of a transposed `left`."""
    # After the last steps comes, most likely, a product with the neighbouring tile.
    cdef intp later = steps.start + steps.count
    cdef bint more_steps = later < p.right.rows
    ahead = Matrix(<real*>s.right + columns.count, steps.count, columns.count, p.right.stride)
    if columns.start + columns.count >= p.out.columns:
        ahead.data = row(p.right, later) if more_steps else p.right.data + p.out.columns
    s.fetches[0], s.fetch_count = fetch_of(ahead), 1
    if p.left_transposed and columns.start < p.out.rows:
        ahead.data = row(p.left, later) if more_steps else p.left.data + p.out.rows
        ahead.data, ahead.stride = ahead.data + columns.start, p.left.stride
        s.fetches[1], s.fetch_count = fetch_of(ahead), 2


cdef inline bint fits(int rows, int vectors) noexcept nogil:
    """Whether the sums, a row of `right` and one element of `left` all stay in registers."""
    return rows == 1 or (rows + 1) * vectors < REGISTERS


# What follows turns the tile's shape into constants, which puts its sums in registers.

cdef inline inlined any_tiles(Micropanel* panel, int count, int rows, int vectors) noexcept nogil:
    if rows == 6:
        tiles_of_6(panel, count, vectors)
    elif rows == 5:
        tiles_of_5(panel, count, vectors)
    elif rows == 4:
        tiles_of_4(panel, count, vectors)
    elif rows == 3:
        tiles_of_3(panel, count, vectors)
    elif rows == 2:
        tiles_of_2(panel, count, vectors)
    else:
        tiles_of_1(panel, count, vectors)


cdef inline outlined tiles_of_1(Micropanel* panel, int count, int vectors) noexcept nogil:
    tiles_of_height(panel, count, 1, vectors)


cdef inline outlined tiles_of_2(Micropanel* panel, int count, int vectors) noexcept nogil:
    tiles_of_height(panel, count, 2, vectors)


cdef inline outlined tiles_of_3(Micropanel* panel, int count, int vectors) noexcept nogil:
    tiles_of_height(panel, count, 3, vectors)


cdef inline outlined tiles_of_4(Micropanel* panel, int count, int vectors) noexcept nogil:
    tiles_of_height(panel, count, 4, vectors)


cdef inline outlined tiles_of_5(Micropanel* panel, int count, int vectors) noexcept nogil:
    tiles_of_height(panel, count, 5, vectors)


cdef inline outlined tiles_of_6(Micropanel* panel, int count, int vectors) noexcept nogil:
    tiles_of_height(panel, count, 6, vectors)


cdef inline inlined tiles_of_height(
    Micropanel* panel, int count, int rows, int vectors
) noexcept nogil:
    if vectors == 8 and fits(rows, 8):
        tiles_of_shape(panel, count, rows, 8)
    elif vectors == 4 and fits(rows, 4):
        tiles_of_shape(panel, count, rows, 4)
    elif vectors == 2:
        tiles_of_shape(panel, count, rows, 2)
    elif rows < 4:
        tiles_of_shape(panel, count, rows, 1)
    else:  # one vector wide, a tile has too few sums to keep the multipliers busy
        tiles_of_shape(panel, count // 2, 2 * rows, 1)
        tiles_of_shape(panel, count % 2, rows, 1)


cdef inline inlined tiles_of_shape(
    Micropanel* panel, int count, int rows, int vectors
) noexcept nogil:
    if panel.transposed:
        for _ in range(count):
            microkernel(panel, rows, vectors, True)
    else:
        for _ in range(count):
            microkernel(panel, rows, vectors, False)


cdef inline inlined microkernel(
    Micropanel* s, int rows, int vectors, bint transposed
) noexcept nogil:
    """Compute one tile and move below it."""
    cdef vec sums[2 * MICROTILE_ROWS][MICROTILE_VECTORS]
    s = <Micropanel*>in_register(<real*>s)  # or the compiler would spill a copy of every field
    start, stride = s.start, s.start_stride
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = load(start + j * LANES)
        start = in_register(start + stride)
    s.start = start

    if rows >= 4 and s.looks_ahead:
        for k from 0 <= k < s.depth by PREFETCH_RUN:
            claim_some(s.claim, 2 * CLAIM_PACE)
            if s.fetch_count:
                fetch_some(&s.fetches[0])
            if s.fetch_count > 1:
                fetch_some(&s.fetches[1])
            steps = Span(k, min(<intp>PREFETCH_RUN, s.depth - k))
            add_steps(s, sums, steps, rows, vectors, transposed)
    else:
        add_steps(s, sums, Span(0, s.depth), rows, vectors, transposed)
    s = <Micropanel*>in_register(<real*>s)
    s.left += rows * (1 if transposed else s.left_stride)

    out, stride = s.out, s.out_stride
    if not transposed and s.multiplies:
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] *= load(out + j * LANES)
            out = <real*>in_register(out + stride)
        out = s.out
    for i in range(rows):
        for j in range(vectors):
            store(out + j * LANES, sums[i][j])
        out = <real*>in_register(out + stride)
    s.out = out


cdef inline inlined add_steps(
    const Micropanel* s, vec sums[][MICROTILE_VECTORS], Span steps, int rows, int vectors,
    bint transposed,
) noexcept nogil:
    cdef intp down = 1 if transposed else s.left_stride, across = s.left_stride if transposed else 1
    left, right = s.left + steps.start * across, s.right + steps.start * s.right_stride
    while True:
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] += splat(left[i * down]) * load(right + j * LANES)
        left, right, steps.count = left + across, right + s.right_stride, steps.count - 1
        if not steps.count:
            return
