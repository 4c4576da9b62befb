# The number type and the vector type of this build, from compiler vector extensions.
#
# Cython is told that `vec` and `bits` are scalars, so it passes their operators through to C.
# Comparisons would become integers that way, hence the functions. A literal may meet a `vec`
# only if `real` holds it exactly; any other goes through `splat`. Loops over vectors are written
# `for j from … by LANES`, because `range` becomes a C loop only if its step is a literal.

from libc.stdint cimport uint64_t

cdef extern from *:
    """
    #include <stddef.h>
    #include <stdint.h>
    #include <string.h>

    #if REAL_BYTES == 4
    typedef float real;
    typedef uint32_t lane_bits;
    #define TYPED(name) name##_ps
    #define TYPED_MASK(name) name##_ps_mask
    #else
    typedef double real;
    typedef uint64_t lane_bits;
    #define TYPED(name) name##_pd
    #define TYPED_MASK(name) name##_pd_mask
    #endif

    #if defined(EMULATE_AVX512)
    #define VECTOR_BYTES 64
    #elif defined(__AVX512F__)
    #define VECTOR_BYTES 64
    #define X86(name) TYPED(_mm512_##name)
    #elif defined(__AVX2__)
    #define VECTOR_BYTES 32
    #define X86(name) TYPED(_mm256_##name)
    #elif defined(__SSE2__)
    #define VECTOR_BYTES 16
    #define X86(name) TYPED(_mm_##name)
    #else
    #define VECTOR_BYTES 16
    #endif

    #ifdef X86
    #include <immintrin.h>
    #endif

    #if VECTOR_BYTES == 64 || defined(__aarch64__)
    #define REGISTERS 32
    #else
    #define REGISTERS 16
    #endif

    #define SINGLE (REAL_BYTES == 4)
    #define LANES (VECTOR_BYTES / REAL_BYTES)
    #define PIECE (16 / REAL_BYTES)
    #define INLINED __attribute__((always_inline))
    #define OUTLINED __attribute__((noinline))
    #ifdef __clang__
    #define INTERLEAVED __attribute__((flatten))
    #else
    #define INTERLEAVED __attribute__((flatten, optimize("schedule-insns", "sched-pressure")))
    #endif
    #define PRIMITIVE static inline INLINED

    typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
    typedef lane_bits bits __attribute__((vector_size(VECTOR_BYTES)));
    typedef real quad __attribute__((vector_size(4 * REAL_BYTES)));
    typedef real loose_vec __attribute__((vector_size(VECTOR_BYTES), aligned(REAL_BYTES)));
    typedef real loose_quad __attribute__((vector_size(4 * REAL_BYTES), aligned(REAL_BYTES)));

    static const real ZEROS[16 * LANES] __attribute__((aligned(64)));

    #define LOAD(at) (*(const loose_vec*)(at))
    #define STORE(at, x) (*(loose_vec*)(at) = (x))
    #define LOAD_QUAD(at) (*(const loose_quad*)(at))
    #define STORE_QUAD(at, x) (*(loose_quad*)(at) = (x))
    #define LANE(x, i) ((x)[i])
    #define LESS(a, b) ((bits)((a) < (b)))
    #define EQUAL(a, b) ((bits)((a) == (b)))
    #define SPLAT(x) ((real)(x) - (vec){0})
    #define PREFETCH(at) __builtin_prefetch(at, 0, 2)
    #define PREFETCH_TO_WRITE(at) __builtin_prefetch(at, 1)

    #ifdef __clang__
    PRIMITIVE vec swap_lanes(vec x, int distance) {
        vec swapped = x;
        for (int i = 0; i < LANES; i++) swapped[i] = x[i ^ distance];
        return swapped;
    }
    #else
    PRIMITIVE vec swap_lanes(vec x, int distance) {
        static const lane_bits numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
        bits partners;
        memcpy(&partners, numbers, sizeof(bits));
        return __builtin_shuffle(x, partners ^ (lane_bits)distance);
    }
    #endif

    #if defined(__AVX2__) && VECTOR_BYTES == 32
    PRIMITIVE vec where(bits m, vec a, vec b) { return X86(blendv)(b, a, (vec)m); }
    #else
    PRIMITIVE vec where(bits m, vec a, vec b) { return (vec)((m & (bits)a) | (~m & (bits)b)); }
    #endif

    #ifdef X86
    #define AT_LEAST(limit, x) X86(max)(limit, x)
    #define AT_MOST(limit, x) X86(min)(limit, x)
    #define ROOT(x) X86(sqrt)(x)
    #define ZIP(a, b, half) ((half) ? X86(unpackhi)(a, b) : X86(unpacklo)(a, b))
    #else
    PRIMITIVE vec AT_LEAST(vec limit, vec x) { return where(LESS(x, limit), limit, x); }
    PRIMITIVE vec AT_MOST(vec limit, vec x) { return where(LESS(limit, x), limit, x); }
    PRIMITIVE vec ROOT(vec x) {
        for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrt(x[i]);
        return x;
    }
    PRIMITIVE vec ZIP(vec a, vec b, int half) {
        vec zipped = a;
        for (int i = 0; i < LANES; i++)
            zipped[i] = (i % 2 ? b : a)[i - i % PIECE + (half * PIECE + i % PIECE) / 2];
        return zipped;
    }
    #endif

    #if defined(X86) && VECTOR_BYTES == 64
    #define NONZERO(x) TYPED_MASK(_mm512_cmp)(x, (vec){0}, _CMP_NEQ_UQ)
    #elif defined(X86)
    #define NONZERO(x) X86(movemask)((vec)((x) != 0))
    #else
    PRIMITIVE unsigned NONZERO(vec x) {
        unsigned flags = 0;
        for (int i = 0; i < LANES; i++) flags |= (x[i] != 0) << i;
        return flags;
    }
    #endif

    PRIMITIVE const real* in_register(const real* at) {
        __asm__("" : "+r"(at));
        return at;
    }

    PRIMITIVE vec load_pieces(const real* at, ptrdiff_t step) {
    #define PIECE_AT(i) _mm_loadu_ps((const float*)(at + (i) * step))
    #if defined(X86) && VECTOR_BYTES == 64
        __m512 x = _mm512_insertf32x4(_mm512_castps128_ps512(PIECE_AT(0)), PIECE_AT(1), 1);
        return (vec)_mm512_insertf32x4(_mm512_insertf32x4(x, PIECE_AT(2), 2), PIECE_AT(3), 3);
    #elif defined(X86) && VECTOR_BYTES == 32
        return (vec)_mm256_insertf128_ps(_mm256_castps128_ps256(PIECE_AT(0)), PIECE_AT(1), 1);
    #else
        vec x;
        for (int i = 0; i < LANES / PIECE; i++) memcpy((real*)&x + i * PIECE, at + i * step, 16);
        return x;
    #endif
    }
    """
    ctypedef double real
    ctypedef double aligned_real "__attribute__((aligned(64))) real"  # for arrays on the stack
    ctypedef long double vec
    ctypedef long double quad
    ctypedef unsigned long long lane_bits
    ctypedef unsigned long long bits
    # The return type of a function that must be inlined so that its arguments become constants.
    ctypedef void inlined "INLINED void"
    # Of one that must not be, so that it has the registers to itself.
    ctypedef void outlined "OUTLINED void"
    # And of one whose independent chains of operations the compiler should mix. GCC has to be
    # asked, and only here, because it makes the GEMM's register tile spill.
    ctypedef void interleaved "INTERLEAVED void"

    enum:
        SINGLE
        VECTOR_BYTES
        LANES
        PIECE  # the lanes in 16 bytes, within which shuffles are quickest
        REGISTERS

    const real* ZEROS  # sixteen vectors

cdef extern from * nogil:
    vec load "LOAD"(const real* at)
    void store "STORE"(real* at, vec x)
    vec splat "SPLAT"(double x)
    real lane "LANE"(vec x, int i)
    lane_bits bits_lane "LANE"(bits x, int i)
    bits as_bits "(bits)"(vec x)
    vec as_vec "(vec)"(bits x)
    bits less "LESS"(vec a, vec b)
    bits equal "EQUAL"(vec a, vec b)
    vec where(bits mask, vec chosen, vec otherwise)
    # Both keep a NaN in x.
    vec at_least "AT_LEAST"(vec limit, vec x)
    vec at_most "AT_MOST"(vec limit, vec x)
    vec swap_lanes(vec x, int distance)  # lane i gets lane i ^ distance
    vec root "ROOT"(vec x)
    vec load_pieces(const real* at, Py_ssize_t step)  # each piece from `step` past the last
    vec zip_pieces "ZIP"(vec a, vec b, int half)  # in each piece, alternate one half of a's and b's
    uint64_t nonzero_lanes "(uint64_t)NONZERO"(vec x)  # a bit for each, NaNs included
    int lowest_bit "__builtin_ctzll"(uint64_t flags)
    int count_bits "__builtin_popcountll"(uint64_t flags)
    # Keeps the compiler from folding the address's arithmetic into every load, which is slower.
    const real* in_register(const real* at)
    void prefetch "PREFETCH"(const void* at)
    void prefetch_to_write "PREFETCH_TO_WRITE"(const void* at)

    quad load_quad "LOAD_QUAD"(const real* at)
    void store_quad "STORE_QUAD"(real* at, quad x)


cdef inline vec only(bits mask, vec x) noexcept nogil:
    """x where the mask is set, and zero elsewhere."""
    return as_vec(mask & as_bits(x))


cdef inline vec sign_bit(vec x) noexcept nogil:
    return only(as_bits(-splat(0)), x)


cdef inline vec flip(vec x, vec sign) noexcept nogil:
    return as_vec(as_bits(x) ^ as_bits(sign))


cdef inline vec magnitude(vec x) noexcept nogil:
    return only(~as_bits(-splat(0)), x)


cdef inline vec lane_numbers() noexcept nogil:
    cdef real numbers[LANES]
    for i in range(LANES):
        numbers[i] = i
    return load(numbers)


cdef inline bint any_set(bits mask) noexcept nogil:
    return nonzero_lanes(as_vec(mask)) != 0


cdef inline vec sum_across(vec x) noexcept nogil:
    """The sum of the lanes, in every lane."""
    for level in range(1, 5):
        if LANES >> level:
            x += swap_lanes(x, LANES >> level)
    return x


cdef inline vec largest_across(vec x) noexcept nogil:
    for level in range(1, 5):
        if LANES >> level:
            x = at_least(x, swap_lanes(x, LANES >> level))
    return x


cdef inline real total(vec x) noexcept nogil:
    return lane(sum_across(x), 0)


cdef inline vec totals(vec* x) noexcept nogil:
    """Lane i gets the total of the i-th of LANES vectors, which are overwritten."""
    cdef real flags[LANES]
    for level in range(1, 5):
        half = <int>LANES >> level
        for i in range(LANES):
            flags[i] = i & half
        upper = less(splat(0), load(flags))
        for i in range(half):
            kept, sent = where(upper, x[half + i], x[i]), where(upper, x[i], x[half + i])
            x[i] = kept + swap_lanes(sent, half)
    return x[0]
