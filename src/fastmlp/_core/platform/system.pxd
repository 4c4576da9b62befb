# What the thread pool needs and Cython cannot say: atomics, spinning and the floating-point mode.

from libc.stdint cimport uint64_t

cdef extern from * nogil:
    """
    #include <stdint.h>
    #define ATOMIC_LOAD(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
    #define ATOMIC_STORE(at, x) __atomic_store_n(at, x, __ATOMIC_SEQ_CST)
    #define ATOMIC_SWAP(at, x) __atomic_exchange_n(at, x, __ATOMIC_SEQ_CST)
    #define ATOMIC_ADD(at, x) __atomic_fetch_add(at, x, __ATOMIC_SEQ_CST)
    #define ATOMIC_REPLACE(at, seen, x) \\
        __atomic_compare_exchange_n(at, seen, x, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

    #ifdef _WIN32
    #define WIN32_LEAN_AND_MEAN
    #include <windows.h>
    #define give_way SwitchToThread
    static inline double seconds(void) {
        LARGE_INTEGER now, rate;
        QueryPerformanceCounter(&now);
        QueryPerformanceFrequency(&rate);
        return (double)now.QuadPart / rate.QuadPart;
    }
    #else
    #include <sched.h>
    #include <time.h>
    #define give_way sched_yield
    static inline double seconds(void) {
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        return now.tv_sec + 1e-9 * now.tv_nsec;
    }
    #endif

    #if defined(__x86_64__)
    #include <immintrin.h>
    #define FLUSH_SUBNORMALS 0x8040
    #define relax _mm_pause
    #define float_mode _mm_getcsr
    #define set_float_mode _mm_setcsr
    #elif defined(__aarch64__)
    #define FLUSH_SUBNORMALS (1 << 24)
    #define relax() __asm__ volatile("isb")
    static inline uint64_t float_mode(void) {
        uint64_t mode;
        __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
        return mode;
    }
    #define set_float_mode(mode) __asm__ volatile("msr fpcr, %0" :: "r"((uint64_t)(mode)))
    #else
    #define FLUSH_SUBNORMALS 0
    #define relax()
    #define float_mode() 0
    #define set_float_mode(mode)
    #endif
    """
    # It starts a pair of cache lines, which processors fetch together.
    ctypedef uint64_t spaced_word "__attribute__((aligned(128))) uint64_t"

    uint64_t atomic_load "ATOMIC_LOAD"(uint64_t* at)
    void atomic_store "ATOMIC_STORE"(uint64_t* at, uint64_t x)
    uint64_t atomic_swap "ATOMIC_SWAP"(uint64_t* at, uint64_t x)
    void atomic_add "ATOMIC_ADD"(uint64_t* at, uint64_t x)
    # Compare and swap. On failure, `seen` gets the present value.
    bint atomic_replace "ATOMIC_REPLACE"(uint64_t* at, uint64_t* seen, uint64_t x)

    void relax()
    void give_way()
    double seconds()

    const uint64_t FLUSH_SUBNORMALS
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)
