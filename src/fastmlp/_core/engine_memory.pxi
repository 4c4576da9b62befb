# Part of engine.pyx: NumPy's arrays as the kernels' memory.

cdef int REAL = cnp.NPY_FLOAT if SINGLE else cnp.NPY_DOUBLE
cdef size_t LARGEST_SPARE = 64 << 20

# Scratch between calls. A caller that finds it taken makes its own.
cdef cnp.ndarray spare = None


cdef cnp.ndarray aligned_zeros(intp count):
    """A block that starts on a cache line."""
    cdef cnp.npy_intp length = count + CACHE_LINE // sizeof(real)
    cdef cnp.ndarray block = cnp.PyArray_ZEROS(1, &length, REAL, False)
    cdef intp skipped = -<size_t>cnp.PyArray_DATA(block) % CACHE_LINE // sizeof(real)
    return block[skipped:skipped + count]


cdef cnp.ndarray borrow_scratch(size_t size):
    global spare
    scratch, spare = spare, None
    if scratch is None or scratch.shape[0] * sizeof(real) < size:
        return aligned_zeros(size // sizeof(real))
    return scratch


cdef void return_scratch(cnp.ndarray scratch) noexcept:
    global spare
    if scratch.shape[0] * sizeof(real) <= LARGEST_SPARE:
        spare = scratch


cdef inline void* address(object array) noexcept:
    return NULL if array is None else cnp.PyArray_DATA(array)


cdef tuple placement(Matrix matrix, intp offset):
    return offset, matrix.rows, matrix.columns, matrix.stride


cdef inline bint are_threads(object threads) except -1:
    return threads is None or (type(threads) is int and threads > 0)


cdef inline bint is_vector(object X) noexcept:
    return cnp.PyArray_Check(X) and cnp.PyArray_NDIM(X) == 1


cdef inline bint is_plain(object array) noexcept:
    """Whether this is a C-contiguous, aligned array of native `real`."""
    return (
        cnp.PyArray_Check(array) and cnp.PyArray_TYPE(array) == REAL
        and cnp.PyArray_ISCARRAY_RO(array))


cdef bint can_receive(object out, int ndim, cnp.npy_intp* shape, const Source* inputs) noexcept:
    return (
        is_plain(out) and cnp.PyArray_ISWRITEABLE(out) and cnp.PyArray_NDIM(out) == ndim
        and cnp.PyArray_CompareLists(cnp.PyArray_DIMS(out), shape, ndim)
        and not overlaps(inputs, <char*>address(out), cnp.PyArray_NBYTES(out)))


cdef int copy_in(object array, Matrix into) except -1:
    cdef Source source
    describe(&source, array)
    gather(&source, NULL, 0, into)
    return 0
