"""Which of the engine's builds this processor can run."""

cdef extern from *:
    """
    #ifdef __x86_64__
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define HAS_AVX2 (HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2"))
    #define HAS_AVX512 (HAS_AVX2 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") \\
                        && HAS("avx512dq") && HAS("avx512vl"))
    """
    const bint HAS_AVX2
    const bint HAS_AVX512


def instruction_sets():
    """The usable instruction sets, slowest first."""
    usable = {"baseline": True, "avx2": HAS_AVX2, "avx512": HAS_AVX512}
    return [name for name in usable if usable[name]]
