#include "kernels/simd.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* The built-in also checks that the system saves the wide registers. It knows F16C only in newer compilers. */
static bool has_avx2(void)
{
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return false;
    unsigned eax;
    unsigned ebx;
    unsigned ecx;
    unsigned edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx))
        return false;
    return (ecx & bit_F16C) != 0;
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_vector_level(SimdLevel level)
{
    if (level == SIMD_AVX512)
        return has_avx512();
    return level == SIMD_AVX2 && has_avx2();
}
#else
static bool has_vector_level(SimdLevel level)
{
    return level == SIMD_NEON;
}
#endif

const char *simd_name(SimdLevel level)
{
    static const char *const names[] = {
        [SIMD_SCALAR] = "scalar",
        [SIMD_NEON] = "neon",
        [SIMD_AVX2] = "avx2",
        [SIMD_AVX512] = "avx512",
    };
    return names[level];
}

bool simd_is_supported(SimdLevel level)
{
    return level == SIMD_SCALAR || has_vector_level(level);
}

SimdLevel simd_best(SimdLevel cap)
{
    while (!simd_is_supported(cap))
        cap--;
    return cap;
}
