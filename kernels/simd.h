/* Instruction sets, and the choice between them.
 *
 * A kernel family NAME is a table of functions in NAME.h, its scalar reference in NAME.c, and one vector version in
 * NAME_vec.c, which is written over vec.h and compiled for each instruction set. The scalar version defines the
 * result; the others match it bit for bit, except that any NaN may stand for any other.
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
/* The highest level that this CPU runs, up to `cap`. */
SimdLevel simd_best(SimdLevel cap);

#define SIMD_DECLARE(Table, family) extern const Table family##_scalar, family##_neon, family##_avx2, family##_avx512

/* SIMD_USUAL is the vector table that every family has. A family that is written over the backend's widest vectors has
 * SIMD_WIDEST too, and is chosen with SIMD_PICK_WIDEST. */
#if defined(__x86_64__)
#define SIMD_USUAL(family) family##_avx2
#define SIMD_WIDEST(family) family##_avx512
#elif defined(__aarch64__)
#define SIMD_USUAL(family) family##_neon
#define SIMD_WIDEST(family) family##_neon
#else
#error "qfs runs on x86-64 and arm64"
#endif
#define SIMD_PICK(family, level) ((level) == SIMD_SCALAR ? &family##_scalar : &SIMD_USUAL(family))
#define SIMD_PICK_WIDEST(family, level) ((level) == SIMD_AVX512 ? &SIMD_WIDEST(family) : SIMD_PICK(family, level))

/* The name of the table that is being compiled. */
#ifdef SIMD_COMPILING_WIDEST
#define SIMD_VECTOR(family) SIMD_WIDEST(family)
#else
#define SIMD_VECTOR(family) SIMD_USUAL(family)
#endif

/* Under ASan the kernels are built for size. */
#ifdef WITH_ASAN
#define ALWAYS_INLINE static inline
#else
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#endif
