/* Names the instruction sets, and chooses between them.
 *
 * A kernel family NAME is a table of functions in NAME.h, its scalar reference in NAME.c, and one vector version in
 * NAME_vec.c, which is written over vec.h and vec_wide.h, and compiled for each instruction set. The scalar version
 * defines the result; the others match it bit for bit, except that any NaN may stand for any other.
 *
 * Kernels do no I/O and no allocation. Inputs need no alignment and may be read up to KERNEL_OVERREAD bytes past
 * their end; outputs are written exactly. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { KERNEL_OVERREAD = 64 };

typedef enum { SIMD_SCALAR, SIMD_NEON, SIMD_AVX2, SIMD_AVX512, SIMD_LEVELS } SimdLevel;

const char *simd_name(SimdLevel level);
bool simd_is_supported(SimdLevel level);
/* Returns the highest level that this CPU runs, up to `cap`. */
SimdLevel simd_best(SimdLevel cap);

#define SIMD_DECLARE(Table, family) extern const Table family##_scalar, family##_neon, family##_avx2, family##_avx512

/* SIMD_PICK gives a family's table for a level. SIMD_VECTOR names the table that is being compiled. */
#if defined(__x86_64__)
#define SIMD_PICK(family, level)                                                                                       \
    ((level) == SIMD_AVX512 ? &family##_avx512 : (level) == SIMD_AVX2 ? &family##_avx2 : &family##_scalar)
#ifdef __AVX512F__
#define SIMD_VECTOR(family) family##_avx512
#else
#define SIMD_VECTOR(family) family##_avx2
#endif
#elif defined(__aarch64__)
#define SIMD_PICK(family, level) ((level) == SIMD_NEON ? &family##_neon : &family##_scalar)
#define SIMD_VECTOR(family) family##_neon
#else
#error "qfs runs on x86-64 and arm64"
#endif

/* Under ASan the kernels are built for size. */
#ifdef WITH_ASAN
#define ALWAYS_INLINE static inline
#else
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#endif
