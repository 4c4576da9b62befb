# How a batch is cut into blocks of rows, and whether threads share out blocks or tiles.

from fastmlp._core.linalg.gemm cimport blas_call_count, rows_per_blas_call
from fastmlp._core.linalg.matrix cimport Matrix, Span, ceil_div, intp, share, some_rows
from fastmlp._core.linalg.skipping cimport is_rich_in_zeros
from fastmlp._core.linalg.source cimport Source, gather
from fastmlp._core.linalg.sparse cimport entries_per_row
from fastmlp._core.platform.simd cimport LANES, aligned_real, outlined, real
from fastmlp._core.platform.tuning cimport (
    ACTIVATION_WORK, BLOCK_ROWS, ROWS_PER_READ, ROWS_PER_THREAD, ROW_SHARING_THREADS,
    TRAINED_WEIGHTS_PER_ACTIVATION, WEIGHTS_PER_ACTIVATION, ZERO_SAMPLES,
)
from fastmlp._core.stages.dense cimport goes_to_blas
from fastmlp._core.stages.network cimport Pass, reads_sparse


cdef inline double work_of(const Pass* common, intp rows) noexcept nogil:
    """Roughly a forward pass's cost in float32 multiply-adds."""
    net = common.net
    cdef double units = net.layers[0].offset, weights = net.size
    if reads_sparse(common, 0):
        weights -= net.groups[1].offset * (1 - entries_per_row(&common.inputs) / net.layers[0].size)
    cdef double activations = units * rows * <int>ACTIVATION_WORK
    return (max(rows, <intp>ROWS_PER_READ) * weights + activations) * (sizeof(real) // 4)


cdef inline void plan_blas(Pass* common, intp rows, bint for_team, bint trains) noexcept nogil:
    """Let BLAS have the large products of so many rows, which are one thread's or the team's."""
    net = common.net
    cdef intp least = rows_per_blas_call(net.blas_speed, rows // 4 if for_team else rows)
    if rows >= (2 if for_team else 1) * least:
        offer_to_blas(common, least, trains)


cdef inline outlined offer_to_blas(Pass* common, intp rows, bint trains) noexcept nogil:
    common.blas_rows = rows
    common.inputs_have_zeros = goes_to_blas(common, 0, False) and sample_has_zeros(common)
    for stage in range(common.net.depth):
        if goes_to_blas(common, stage, False) or (
            trains and stage > 0 and goes_to_blas(common, stage, True)
        ):
            common.team.calls_blas = True
            return
    common.blas_rows = 0


cdef inline bint sample_has_zeros(const Pass* common) noexcept nogil:
    """Judged by some columns of rows from all over the inputs."""
    cdef aligned_real room[ZERO_SAMPLES * LANES]
    cdef Source part = common.inputs
    sample = Matrix(<real*>room, ZERO_SAMPLES, LANES, LANES)
    for i in range(ZERO_SAMPLES):
        left = i * (common.inputs.columns - LANES) // ZERO_SAMPLES
        part.data = common.inputs.data + left * part.column_stride
        gather(&part, common.order, i * part.rows // ZERO_SAMPLES, some_rows(sample, Span(i, 1)))
    return is_rich_in_zeros(sample)


cdef inline bint shares_tiles(const Pass* common, bint trains) noexcept nogil:
    """Whether rows are so few that the threads should work on one stage at a time, together.

    They then pass activations to each other, in place of each reading all the weights.
    """
    net, rows, threads = common.net, common.batch_rows, common.team.size
    if threads == 1:
        return False
    if common.blas_rows:
        calls = blas_call_count(rows, common.blas_rows)
        return calls < 2 * threads and calls % threads != 0
    if rows > BLOCK_ROWS:
        return False
    if common.owner_count and rows >= ROWS_PER_THREAD:  # the stages that are left have few weights
        return False
    if rows < ROWS_PER_THREAD * min(threads, <int>ROW_SHARING_THREADS):
        return True
    cdef intp ratio = TRAINED_WEIGHTS_PER_ACTIVATION if trains else WEIGHTS_PER_ACTIVATION
    return net.size > ratio * rows * net.layers[0].offset and not reads_sparse(common, 0)


cdef inline intp tallest_block(const Pass* common) noexcept nogil:
    return 2 * common.blas_rows if common.blas_rows else BLOCK_ROWS


cdef inline intp block_count(const Pass* common, intp rows, int threads) noexcept nogil:
    if common.blas_rows:  # whatever the thread count, so that BLAS gets the same calls
        return blas_call_count(rows, common.blas_rows)
    if threads == 1:
        return ceil_div(rows, BLOCK_ROWS)
    return min(ceil_div(rows, BLOCK_ROWS * threads) * threads, ceil_div(rows, 2))


cdef inline Span block_span(intp rows, intp count, intp index) noexcept nogil:
    return share(rows, 2, count, index)
