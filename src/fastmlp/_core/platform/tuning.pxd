# Every block size and threshold that was chosen by measurement. `python -m bench products` and
# `python -m bench speed` show their effect. Work is counted in float32 multiply-adds.

cdef enum:
    # Threads
    WORK_PER_THREAD = 200_000  # with less, handing work over costs as much as it saves
    ACTIVATION_WORK = 16  # of one unit
    UPDATE_WORK = 4  # of one parameter
    SCAN_WORK = 4  # of one checked input
    ROWS_PER_READ = 4  # reading a weight takes as long as using it on this many rows
    SMALL_BATCH_DISCOUNT = 8  # on the work of a batch too small to split by rows
    SPIN_MICROSECONDS = 300  # before an idle worker sleeps
    POLL_MILLISECONDS = 50  # between looks for Ctrl-C
    UNINTERRUPTED_WORK = 4  # billions: the most in an update that forms its gradient as it goes

    # Threads share out a layer's columns, not the batch's rows, ...
    SHARED_STAGE_WORK = 300_000  # ... in stages at least this large, ...
    ROWS_PER_THREAD = 12  # ... if each would get fewer rows than this, ...
    ROW_SHARING_THREADS = 4  # ... counting at most so many of them, ...
    WEIGHTS_PER_ACTIVATION = 24  # ... or if the weights far outnumber the activations.
    TRAINED_WEIGHTS_PER_ACTIVATION = 9  # These come from another core's cache, which costs more.

    # In training, threads own bands of the first hidden layer's units.
    MOST_BANDS = 8
    MOST_BANDED_ROWS = 256
    LEAST_BANDED_UNITS = 128  # for two bands
    USUAL_BAND_UNITS = 96  # the fewest in each of more
    LEAST_BAND_WORK = 200_000  # in the forward pass
    WORK_AFTER_OWNERS = 25_000  # With less in the later stages, the caller does them alone.
    LEAST_LENDING_STEPS = 8  # in a call, for copies of the first weights to pay

    # Cache blocks
    BLOCK_ROWS = 128  # go through the whole network on one thread
    TILE_BYTES = 1024  # of each row get their bias and activation together
    COLUMN_GRANULE = 64  # tiles start on multiples of this
    MOST_MICROBATCHES = 16
    LEAST_MICROBATCH_ROWS = 48
    LEAST_GRADIENT_TILES = 16  # tiles grow for as long as this many are left for the cores
    SPARSE_TILE_ROWS = 512  # tall, because every tile searches every row of the batch
    PACKED_DEPTH = 128  # of a transposed or unpadded factor is copied at a time
    PACKED_ROWS = 12  # in a product. With fewer, a compact copy costs more than it saves.

    # The microkernel
    MICROTILE_ROWS = 6
    MICROTILE_VECTORS = 8
    # How much of a micropanel is kept in the first-level cache. A transposed left factor brings a
    # cache line for each step too, so that gets half.
    MICROPANEL_DEPTH = 256
    DOT_PRODUCT_ROWS = 3  # up to here, a transposed factor is read as it lies

    # The loop that skips zeros. With fewer sums they wait for each other, and more would spill.
    NARROWEST_PANEL = 6  # vectors
    USUAL_PANEL = 11
    WIDEST_PANEL = 13
    LEAST_SKIPPING_WORK = 256  # in vectors. Less does not pay for the sample.
    ZERO_SAMPLES = 16  # vectors
    ROWS_PER_CHECK = 16  # with fewer, it saves less than seeing that the weights are finite costs
    ONE_ZERO_IN = 3  # skipping pays from this share of zeros on

    # Prefetching
    PREFETCH_RUN = 64  # steps of the microkernel between fetches
    PREFETCH_BURST = 16  # rows at once
    CACHED_WEIGHTS = 16_384  # a smaller matrix is not worth prefetching
    CACHED_INPUTS = 1 << 17  # so many stay in the cache from one call or epoch to the next
    GATHER_LOOKAHEAD = 16  # rows; about one trip to main memory for the narrowest networks
    CLAIM_PACE = 2  # cache lines to be written, for each row of a panel that skips zeros
    UPDATE_LOOKAHEAD = 3  # rows; a tile's are too short for the processor's own prefetcher

    # BLAS
    BLAS_COLUMNS = 256  # of one call
    BLAS_ROWS = 512  # of one call, where the batch has enough for four threads
    LEAST_BLAS_TILES = 4  # in a layer's gradient. Fewer would leave threads idle.

    # Optimizers
    AVERAGING_INTERVAL = 8  # steps between updates of the weights' moving average
    WIDEST_ROTATION = 513  # beyond this, a side's eigenbasis costs SOAP more than it saves
    TRIANGLE_PANEL_ROWS = 16  # of BFGS's matrix. Saved files depend on this.
    PENDING_RANK = 16  # of the updates that wait to be added to it. So do saved files.
    TRIANGLE_RANGES = 8  # of panels, for the threads to share


cdef enum BlasSpeed:
    # Of the BLAS on a large product, beside the loops of this build.
    SLOWER, LEVEL, FASTER


cdef struct BlasLimits:
    # The smallest call that comes within 5% of the loops.
    int rows
    int side  # its depth and its columns
    bint beats_skipping


cdef inline BlasLimits blas_limits(int speed, int vector_bytes) noexcept nogil:
    if speed == FASTER:  # Accelerate, or kernels with wider vectors than ours
        return BlasLimits(32, 64, True)
    if vector_bytes == 64:  # AVX-512, where packing weighs twice as much
        return BlasLimits(1024, 256, False)
    return BlasLimits(256, 256, False)  # AVX2, SSE2, NEON
