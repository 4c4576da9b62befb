"""Which of the engine's builds this processor can run."""

# Not `__builtin_cpu_supports`, which needs a runtime library that Clang does not link on Windows.
cdef extern from *:
    """
    #ifdef __x86_64__
    #include <cpuid.h>
    #define HAS_ALL(flags, wanted) (((flags) & (wanted)) == (wanted))
    static int x86_level(void) {
        unsigned a, b, c, d, saved_registers;
        __cpuid(1, a, b, c, d);
        if (!HAS_ALL(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE)) return 1;
        __asm__ volatile("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
        __cpuid_count(7, 0, a, b, c, d);
        if (!HAS_ALL(saved_registers, 0x06) || !HAS_ALL(b, bit_AVX2 | bit_BMI | bit_BMI2)) return 1;
        unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
        return HAS_ALL(saved_registers, 0xe0) && HAS_ALL(b, avx512) ? 4 : 3;
    }
    #else
    #define x86_level() 0
    #endif
    """
    int x86_level()  # as in -march=x86-64-v3
    const bint BUILT_AVX2
    const bint BUILT_AVX512


def instruction_sets():
    """The usable instruction sets, slowest first."""
    usable = {
        "baseline": True,
        "avx2": BUILT_AVX2 and x86_level() >= 3,
        "avx512": BUILT_AVX512 and x86_level() >= 4,
    }
    return [name for name in usable if usable[name]]
