#include <stdio.h>

#include "kernels/codes.h"
#include "tests/kernels/harness.h"

static void run_unpack(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    SIMD_PICK(code_kernels, level)->unpack(in->bytes, (unsigned)self->parameters[0], self->parameters[1], count, out);
}

static void run_scale(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const Scaling scaling = {
        .kind = self->parameters[0],
        .formula = self->parameters[1],
        .table = in->floats + 3,
        .group = (size_t)self->parameters[2],
        .scales = in->floats,
        .shifts = self->parameters[1] == FORMULA_SCALE ? NULL : in->floats + INPUT_FLOATS / 2,
    };
    SIMD_PICK(code_kernels, level)->scale(&scaling, scaling.kind == CODE_TABLE ? in->codes : in->bytes, count, out);
}

KERNEL_FAMILY(unpack_cases)
{
    static const char *const packings[] = {"low first", "high first", "whole words"};
    for (int bits = 1; bits <= 8; bits++) {
        for (int packing = PACK_LOW_FIRST; packing <= PACK_WHOLE_WORDS; packing++) {
            KernelCase unpack = {.run = run_unpack, .output = OUTPUT_BYTES, .parameters = {bits, packing}};
            snprintf(unpack.name, sizeof unpack.name, "unpack %d, %s", bits, packings[packing]);
            if (packing != PACK_HIGH_FIRST || 8 % bits == 0)
                check_kernel(&unpack);
        }
    }
}

KERNEL_FAMILY(scale_cases)
{
    static const char *const kinds[CODE_KINDS] = {"unsigned", "signed", "table", "e4m3"};
    static const char *const formulas[FORMULAS] = {"scale", "bias", "zero"};
    static const int groups[] = {1, 3, 15, 64};
    for (int recipe = 0; recipe < CODE_KINDS * FORMULAS; recipe++) {
        for (size_t i = 0; i < sizeof groups / sizeof *groups; i++) {
            KernelCase scale = {.run = run_scale, .parameters = {recipe / FORMULAS, recipe % FORMULAS, groups[i]}};
            snprintf(scale.name, sizeof scale.name, "%s, %s, group %d", kinds[recipe / FORMULAS],
                     formulas[recipe % FORMULAS], groups[i]);
            check_kernel(&scale);
        }
    }
}
