# Matrix products: tiles through BLAS, or a register-tile loop where BLAS measures slower.
#
# Neither way lets the thread count change a sum. The loop adds each element's terms in order,
# however the product is cut up, and BLAS only ever sees tiles whose edges are fixed by rule.

from scipy.linalg.cython_blas cimport dgemm, sgemm

from blas_integer cimport blas_int
from fastmlp._core.matrix cimport (
    CACHE_LINE, Matrix, Span, ceil_div, check, fill_rows, intp, padded, row,
)
from fastmlp._core.simd cimport (
    LANES, REGISTERS, SINGLE, VECTOR_BYTES, ZEROS, inlined, load, outlined, prefetch, real, splat,
    store, total, vec,
)

cdef enum:
    # 48 × 64 × 128 is under the 524,288 multiply-adds at which OpenBLAS starts threads of its
    # own, which must never happen inside ours.
    BLAS_ROWS = 48
    BLAS_COLUMNS = 64
    BLAS_DEPTH = 128
    LOOP_ROWS = 6
    LOOP_VECTORS = 8
    # How much of a strip of `right` is kept in the first-level cache. A transposed `left` brings
    # a cache line for each step too, so that gets half.
    LOOP_DEPTH = 256
    PREFETCH_RUN = 64  # steps, for each of which a quarter of a row of the next strip is fetched
    CACHED_ELEMENTS = 16_384  # a smaller `right` is not worth prefetching


cdef struct Product:
    # out = left · right, or leftᵀ · right; plus a bias row, or what `out` holds.
    Matrix out
    Matrix left
    bint transposed
    Matrix right
    const real* bias
    bint accumulate


cdef struct Strip:
    # What the register tile reads and writes as it moves down one strip of columns.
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
    # What the next strip will read, to fetch a little at a time.
    const real* next_right
    const real* next_left  # NULL where the processor's own prefetcher copes
    intp rows_to_fetch


cdef inline intp blas_band(bint blas_is_fast, intp rows, intp weights) noexcept nogil:
    """Rows per BLAS call when a batch meets a matrix of so many weights; 0 means the loop.

    This is the one place that chooses. `blas_is_fast` is false for kernels that repack their
    operands on every call, and a call's overhead is too much for a few rows or a small matrix.
    """
    if not blas_is_fast or rows < 16 or weights < 4096:
        return 0
    return 16 if rows < 512 else 32  # at least 16 bands, where the batch allows, for 16 cores


cdef inline void multiply(Product* product, intp band) noexcept nogil:
    check(product.out.columns == product.right.columns)
    check(product.right.rows == (product.left.rows if product.transposed else product.left.columns))
    check(product.out.rows == (product.left.columns if product.transposed else product.left.rows))
    if band:
        multiply_by_blas(product, band)
    else:
        multiply_by_loop(product)


cdef inline void multiply_by_blas(Product* p, intp band) noexcept nogil:
    cdef intp columns = padded(p.out.columns)
    cdef intp left_stride = 1 if p.transposed else p.left.stride
    cdef intp left_step = p.left.stride if p.transposed else 1
    if p.bias:
        fill_rows(p.out, p.bias)
    for j from 0 <= j < columns by BLAS_COLUMNS:
        for k from 0 <= k < p.right.rows by BLAS_DEPTH:
            for i from 0 <= i < p.out.rows by band:
                call_gemm(
                    min(band, p.out.rows - i),
                    min(<intp>BLAS_COLUMNS, columns - j),
                    min(<intp>BLAS_DEPTH, p.right.rows - k),
                    p.left.data + i * left_stride + k * left_step, p.left.stride, p.transposed,
                    row(p.right, k) + j, p.right.stride,
                    row(p.out, i) + j, p.out.stride, k > 0 or p.accumulate or p.bias != NULL,
                )


cdef inline void call_gemm(
    blas_int m, blas_int n, blas_int k,
    real* a, blas_int lda, bint transposed,
    real* b, blas_int ldb,
    real* c, blas_int ldc, bint accumulate,
) noexcept nogil:
    """Row-major C = A·B is column-major Cᵀ = Bᵀ·Aᵀ, so the operands swap."""
    cdef real alpha = 1, beta = accumulate
    cdef char plain = b"N", form = b"T" if transposed else b"N"
    if SINGLE:
        sgemm(&plain, &form, &n, &m, &k, <float*>&alpha, <float*>b, &ldb, <float*>a, &lda,
              <float*>&beta, <float*>c, &ldc)
    else:
        dgemm(&plain, &form, &n, &m, &k, <double*>&alpha, <double*>b, &ldb, <double*>a, &lda,
              <double*>&beta, <double*>c, &ldc)


cdef inline void multiply_by_loop(Product* p) noexcept nogil:
    cdef intp rows = p.out.rows, columns = padded(p.out.columns), depth = p.right.rows
    # Short tiles cannot keep the multipliers busy, so 32 rows are 6 + 6 + 5 + 5 + 5 + 5.
    cdef int tiles = ceil_div(rows, LOOP_ROWS)
    cdef int height = <int>rows // tiles, taller = <int>rows % tiles
    cdef int widest = LOOP_VECTORS, vectors
    while not fits(height + (taller > 0), widest):
        widest >>= 1
    cdef intp chunk = LOOP_DEPTH >> p.transposed, j
    if depth > chunk:
        chunk = ceil_div(depth, ceil_div(depth, chunk))

    cdef Strip strip
    for k from 0 <= k < depth by chunk:
        j, vectors = 0, widest
        while j < columns:
            while j + vectors * LANES > columns:
                vectors >>= 1
            begin_strip(&strip, p, Span(k, min(chunk, depth - k)), Span(j, vectors * LANES))
            for _ in range(taller):
                any_tile(&strip, height + 1, vectors)
            for _ in range(taller, tiles):
                any_tile(&strip, height, vectors)
            j += vectors * LANES


cdef inline void begin_strip(Strip* s, const Product* p, Span steps, Span columns) noexcept nogil:
    s.left = row(p.left, steps.start) if p.transposed else p.left.data + steps.start
    s.left_stride, s.transposed, s.depth = p.left.stride, p.transposed, steps.count
    s.right, s.right_stride = row(p.right, steps.start) + columns.start, p.right.stride
    s.out, s.out_stride = p.out.data + columns.start, p.out.stride
    if steps.start or p.accumulate:
        s.start, s.start_stride = s.out, s.out_stride
    else:
        s.start, s.start_stride = p.bias + columns.start if p.bias else ZEROS, 0

    s.rows_to_fetch = steps.count if p.right.rows * p.right.stride > CACHED_ELEMENTS else 0
    if not s.rows_to_fetch:
        return
    # After the last steps comes, most likely, a product with the neighbouring tile.
    cdef intp later = steps.start + steps.count
    cdef bint more_steps = later < p.right.rows
    if columns.start + columns.count < p.out.columns:
        s.next_right = s.right + columns.count
    else:
        s.next_right = row(p.right, later) if more_steps else p.right.data + p.out.columns
    s.next_left = NULL
    if p.transposed and columns.start < p.out.rows:
        s.next_left = row(p.left, later) if more_steps else p.left.data + p.out.rows
        s.next_left += columns.start


cdef inline bint fits(int rows, int vectors) noexcept nogil:
    """Whether the sums, a row of `right` and one element of `left` all stay in registers."""
    return rows == 1 or (rows + 1) * vectors < REGISTERS


# What follows turns the tile's shape into constants, which puts its sums in registers.

cdef inline inlined any_tile(Strip* strip, int rows, int vectors) noexcept nogil:
    if rows == 6:
        tile_of_6(strip, vectors)
    elif rows == 5:
        tile_of_5(strip, vectors)
    elif rows == 4:
        tile_of_4(strip, vectors)
    elif rows == 3:
        tile_of_3(strip, vectors)
    elif rows == 2:
        tile_of_2(strip, vectors)
    else:
        tile_of_1(strip, vectors)


cdef inline outlined tile_of_1(Strip* strip, int vectors) noexcept nogil:
    tile_of_height(strip, 1, vectors)


cdef inline outlined tile_of_2(Strip* strip, int vectors) noexcept nogil:
    tile_of_height(strip, 2, vectors)


cdef inline outlined tile_of_3(Strip* strip, int vectors) noexcept nogil:
    tile_of_height(strip, 3, vectors)


cdef inline outlined tile_of_4(Strip* strip, int vectors) noexcept nogil:
    tile_of_height(strip, 4, vectors)


cdef inline outlined tile_of_5(Strip* strip, int vectors) noexcept nogil:
    tile_of_height(strip, 5, vectors)


cdef inline outlined tile_of_6(Strip* strip, int vectors) noexcept nogil:
    tile_of_height(strip, 6, vectors)


cdef inline inlined tile_of_height(Strip* strip, int rows, int vectors) noexcept nogil:
    if vectors == 8 and fits(rows, 8):
        tile_of_shape(strip, rows, 8)
    elif vectors == 4 and fits(rows, 4):
        tile_of_shape(strip, rows, 4)
    elif vectors == 2:
        tile_of_shape(strip, rows, 2)
    else:
        tile_of_shape(strip, rows, 1)


cdef inline inlined tile_of_shape(Strip* strip, int rows, int vectors) noexcept nogil:
    if strip.transposed:
        tile(strip, rows, vectors, 1, strip.left_stride)
    else:
        tile(strip, rows, vectors, strip.left_stride, 1)


cdef inline inlined tile(Strip* s, int rows, int vectors, intp down, intp across) noexcept nogil:
    """Compute one tile and move below it. `left` has the strides `down` and `across`."""
    cdef vec sums[LOOP_ROWS][LOOP_VECTORS]
    start = s.start
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = load(start + j * LANES)
        start = start + s.start_stride
    s.start = start

    left, right, step = s.left, s.right, s.right_stride
    for k from 0 <= k < s.depth by PREFETCH_RUN:
        if rows >= 4 and s.rows_to_fetch > 0:
            fetch_ahead(s, vectors)
        for _ in range(min(<intp>PREFETCH_RUN, s.depth - k)):
            for i in range(rows):
                for j in range(vectors):
                    sums[i][j] += splat(left[i * down]) * load(right + j * LANES)
            left, right = left + across, right + step
    s.left += rows * down

    out = s.out
    for i in range(rows):
        for j in range(vectors):
            store(out + j * LANES, sums[i][j])
        out = out + s.out_stride
    s.out = out


cdef inline inlined fetch_ahead(Strip* s, int vectors) noexcept nogil:
    for _ in range(PREFETCH_RUN // 4):
        for offset from 0 <= offset < vectors * VECTOR_BYTES by CACHE_LINE:
            prefetch(<const char*>s.next_right + offset)
        s.next_right += s.right_stride
    if s.next_left:
        for _ in range(PREFETCH_RUN // 4):
            prefetch(s.next_left)
            s.next_left += s.left_stride
    s.rows_to_fetch -= PREFETCH_RUN // 4


cdef inline void multiply_by_transpose(Matrix out, Matrix left, Matrix right) noexcept nogil:
    """out = left · rightᵀ by dot products: for so few rows that transposing would cost more."""
    cdef vec sums[4]
    cdef const real* rights[4]
    fill_rows(out, NULL)
    for k in range(0, right.rows, 4):
        for t in range(4):
            rights[t] = row(right, min(k + t, right.rows - 1))
        for i in range(out.rows):
            for t in range(4):
                sums[t] = splat(0)
            for j from 0 <= j < left.columns by LANES:
                for t in range(4):
                    sums[t] += load(row(left, i) + j) * load(rights[t] + j)
            for t in range(4):
                if k + t < right.rows:
                    row(out, i)[k + t] = total(sums[t])
