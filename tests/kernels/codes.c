#include <stdio.h>
#include <string.h>

#include "kernels/nibbles.h"
#include "tests/kernels/harness.h"

static void run_unpack(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    SIMD_PICK(code_kernels, level)->unpack(in->bytes, (unsigned)self->parameters[0], self->parameters[1], count, out);
}

static Scaling scaling_of(const KernelCase *self, const KernelInput *in)
{
    return (Scaling){
        .kind = self->parameters[0],
        .formula = self->parameters[1],
        .table = in->floats + 3,
        .group = (size_t)self->parameters[2],
        .scales = in->floats,
        .shifts = formula_has_shifts(self->parameters[1]) ? in->floats + INPUT_FLOATS / 2 : NULL,
    };
}

static void run_nibbles(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const Scaling scaling = scaling_of(self, in);
    const NibbleOrder order = nibble_order((Packing)((scaling.group / 8 + scaling.formula) % (PACK_QUARTERS + 1)));
    SIMD_PICK(nibble_kernels, level)->scale_to(&scaling, in->bytes, &order, count, self->parameters[3], out);
}

static void run_scale(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const Scaling scaling = scaling_of(self, in);
    const uint8_t *codes = in->bytes;
    if (scaling.kind == CODE_TABLE)
        codes = in->codes;
    else if (scaling.kind == CODE_FLOAT)
        codes = (const uint8_t *)in->floats;
    SIMD_PICK(code_kernels, level)->scale_to(&scaling, codes, count, self->parameters[3], out);
}

static void run_extract(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    const int *field = self->parameters;
    SIMD_PICK(code_kernels, level)
        ->extract(in->bytes, (size_t)field[0], (unsigned)field[1], (unsigned)field[2], count, out);
}

static void run_add_high_bits(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    memcpy(out, in->codes + 1, count);
    SIMD_PICK(code_kernels, level)->add_high_bits(in->codes, (unsigned)self->parameters[0], count, out);
}

KERNEL_FAMILY(high_bits_cases)
{
    check_kernel(&(KernelCase){
        .name = "add high bits at 2", .run = run_add_high_bits, .step = 1, .output = OUTPUT_BYTES, .parameters = {2}});
    check_kernel(&(KernelCase){
        .name = "add high bits at 4", .run = run_add_high_bits, .step = 1, .output = OUTPUT_BYTES, .parameters = {4}});
}

KERNEL_FAMILY(extract_cases)
{
    check_kernel(&(KernelCase){
        .name = "extract from bytes", .run = run_extract, .step = 1, .output = OUTPUT_BYTES, .parameters = {1, 6, 2}});
    check_kernel(&(KernelCase){
        .name = "extract from pairs", .run = run_extract, .step = 1, .output = OUTPUT_BYTES, .parameters = {2, 8, 8}});
    check_kernel(&(KernelCase){
        .name = "extract from words", .run = run_extract, .step = 1, .output = OUTPUT_BYTES, .parameters = {4, 27, 3}});
}

KERNEL_FAMILY(unpack_cases)
{
    static const char *const packings[] = {"low first", "high first", "whole words", "units", "even first", "halves"};
    for (int bits = 1; bits <= 8; bits++) {
        for (int packing = PACK_LOW_FIRST; packing <= (bits == 4 ? PACK_HALVES : PACK_UNITS); packing++) {
            KernelCase unpack = {.run = run_unpack, .output = OUTPUT_BYTES, .parameters = {bits, packing}};
            snprintf(unpack.name, sizeof unpack.name, "unpack %d, %s", bits, packings[packing]);
            if (packing != PACK_HIGH_FIRST || 8 % bits == 0)
                check_kernel(&unpack);
        }
    }
}

KERNEL_FAMILY(scale_cases)
{
    static const char *const kinds[CODE_KINDS] = {"unsigned", "signed", "table", "e4m3", "float", "long table"};
    static const char *const formulas[FORMULAS] = {"scale", "bias", "zero", "divide"};
    static const char *const outputs[FLOAT_OUTPUTS] = {"f16", "f32", "bf16"};
    static const int case_outputs[FLOAT_OUTPUTS] = {
        [FLOAT_F16] = OUTPUT_F16, [FLOAT_F32] = OUTPUT_F32, [FLOAT_BF16] = OUTPUT_BF16};
    static const int groups[] = {1, 3, 15, 16, 40, 64};
    for (int recipe = 0; recipe < CODE_KINDS * FORMULAS * FLOAT_OUTPUTS; recipe++) {
        const int output = recipe % FLOAT_OUTPUTS;
        const int formula = recipe / FLOAT_OUTPUTS % FORMULAS;
        const int kind = recipe / FLOAT_OUTPUTS / FORMULAS;
        for (size_t i = 0; i < sizeof groups / sizeof *groups; i++) {
            KernelCase scale = {
                .run = run_scale, .output = case_outputs[output], .parameters = {kind, formula, groups[i], output}};
            snprintf(scale.name, sizeof scale.name, "%s, %s, group %d, %s", kinds[kind], formulas[formula], groups[i],
                     outputs[output]);
            check_kernel(&scale);
            KernelCase nibbles = scale;
            nibbles.run = run_nibbles;
            nibbles.step = NIBBLE_STEP;
            snprintf(nibbles.name, sizeof nibbles.name, "4-bit %.33s", scale.name);
            if (nibbles_fit(&(Scaling){.kind = kind, .group = (size_t)groups[i]}))
                check_kernel(&nibbles);
        }
    }
}
