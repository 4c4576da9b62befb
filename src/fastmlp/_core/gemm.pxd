# Matrix products: tiles through BLAS, or a register-tile loop where BLAS measures slower.
#
# Neither way lets the thread count change a sum. The loop adds each element's terms in order,
# however the product is cut up, and BLAS only ever sees tiles whose edges are fixed by rule.

from scipy.linalg.cython_blas cimport dgemm, sgemm

from blas_integer cimport blas_int
from fastmlp._core.matrix cimport Matrix, ceil_div, check, fill_rows, intp, padded, row
from fastmlp._core.simd cimport (
    LANES, REGISTERS, SINGLE, inlined, load, real, splat, store, total, vec,
)

cdef enum:
    # 48 × 64 × 128 is under the 524,288 multiply-adds at which OpenBLAS starts threads of its
    # own, which must never happen inside ours.
    BLAS_ROWS = 48
    BLAS_COLUMNS = 64
    BLAS_DEPTH = 128
    LOOP_ROWS = 6
    LOOP_VECTORS = 8
    LOOP_DEPTH = 512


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
    intp left_step
    const real* right
    intp right_stride
    const real* start
    intp start_stride
    real* out
    intp out_stride
    intp depth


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
    cdef intp rows = p.out.rows, depth = p.right.rows
    cdef intp columns = padded(p.out.columns)
    # A tile of under four rows cannot keep the multipliers busy, so 6 + 2 is done as 4 + 4.
    cdef intp tall = rows // LOOP_ROWS, rest = rows % LOOP_ROWS, last = 0
    if tall and 0 < rest < 4:
        tall -= 1
        last = (rest + LOOP_ROWS) // 2
        rest += LOOP_ROWS - last
    cdef intp chunk = depth if depth <= LOOP_DEPTH else ceil_div(depth, ceil_div(depth, LOOP_DEPTH))
    cdef intp j
    cdef int vectors = LOOP_VECTORS, width
    while not fits(min(rows, <intp>LOOP_ROWS), vectors):
        vectors >>= 1

    cdef Strip strip
    strip.left_stride = 1 if p.transposed else p.left.stride
    strip.left_step = p.left.stride if p.transposed else 1
    strip.right_stride, strip.out_stride = p.right.stride, p.out.stride
    for k from 0 <= k < depth by chunk:
        strip.depth = min(chunk, depth - k)
        j, width = 0, vectors
        while j < columns:
            while j + width * LANES > columns:
                width >>= 1
            strip.left = p.left.data + k * strip.left_step
            strip.right = row(p.right, k) + j
            strip.out = p.out.data + j
            if k or p.accumulate:
                strip.start, strip.start_stride = strip.out, p.out.stride
            else:
                strip.start, strip.start_stride = p.bias + j if p.bias else NULL, 0
            if tall:
                any_tiles(&strip, LOOP_ROWS, width, tall)
            if rest:
                any_tiles(&strip, rest, width, 1)
            if last:
                any_tiles(&strip, last, width, 1)
            j += width * LANES


cdef inline bint fits(int rows, int vectors) noexcept nogil:
    """Whether the sums, a row of `right` and one element of `left` all stay in registers."""
    return rows == 1 or (rows + 1) * vectors < REGISTERS


cdef inline void any_tiles(Strip* strip, int rows, int vectors, intp count) noexcept nogil:
    # These two ladders turn the tile's shape into constants, which puts its sums in registers.
    if rows == 6:
        tiles_of_height(strip, 6, vectors, count)
    elif rows == 5:
        tiles_of_height(strip, 5, vectors, count)
    elif rows == 4:
        tiles_of_height(strip, 4, vectors, count)
    elif rows == 3:
        tiles_of_height(strip, 3, vectors, count)
    elif rows == 2:
        tiles_of_height(strip, 2, vectors, count)
    else:
        tiles_of_height(strip, 1, vectors, count)


cdef inline inlined tiles_of_height(Strip* strip, int rows, int vectors, intp count) noexcept nogil:
    if vectors == 8 and fits(rows, 8):
        tiles(strip, rows, 8, count)
    elif vectors == 4 and fits(rows, 4):
        tiles(strip, rows, 4, count)
    elif vectors == 2:
        tiles(strip, rows, 2, count)
    else:
        tiles(strip, rows, 1, count)


cdef inline inlined tiles(Strip* strip, int rows, int vectors, intp count) noexcept nogil:
    """Compute `count` tiles, one below the other, and leave `strip` at the next."""
    cdef vec sums[LOOP_ROWS][LOOP_VECTORS]
    cdef Strip s = strip[0]
    for _ in range(count):
        for i in range(rows):
            for j in range(vectors):
                sums[i][j] = load(s.start + i * s.start_stride + j * LANES) if s.start else splat(0)
        left, right = s.left, s.right
        for _k in range(s.depth):
            for i in range(rows):
                for j in range(vectors):
                    sums[i][j] += splat(left[i * s.left_stride]) * load(right + j * LANES)
            left += s.left_step
            right += s.right_stride
        for i in range(rows):
            for j in range(vectors):
                store(s.out + i * s.out_stride + j * LANES, sums[i][j])
        s.left += rows * s.left_stride
        s.out += rows * s.out_stride
        if s.start:
            s.start += rows * s.start_stride
    strip.left, strip.out, strip.start = s.left, s.out, s.start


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
