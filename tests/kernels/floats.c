#include <stdio.h>

#include "tests/kernels/harness.h"

static void run_widen(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    SIMD_PICK(float_kernels, level)->widen(self->parameters[0], in->bytes, count, out);
}

static void run_narrow(const KernelCase *self, SimdLevel level, const KernelInput *in, size_t count, void *out)
{
    SIMD_PICK(float_kernels, level)->narrow(self->parameters[0], in->extremes, count, out);
}

KERNEL_FAMILY(float_cases)
{
    static const char *const names[FLOAT_FORMATS] = {
        "f16", "f32", "bf16", "f64", "f8_e4m3", "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz", "f8_e8m0",
    };
    static const char *const peers[FLOAT_FORMATS] = {
        [FLOAT_F16] = "ggml_fp16_to_fp32_row", [FLOAT_BF16] = "ggml_bf16_to_fp32_row"};
    for (int format = 0; format < FLOAT_FORMATS; format++) {
        KernelCase widen = {.run = run_widen, .parameters = {format}, .ggml_symbol = peers[format]};
        snprintf(widen.name, sizeof widen.name, "%s", names[format]);
        check_kernel(&widen);
    }
    check_kernel(&(KernelCase){.name = "to f16", .run = run_narrow, .output = OUTPUT_F16, .parameters = {FLOAT_F16}});
    check_kernel(
        &(KernelCase){.name = "to bf16", .run = run_narrow, .output = OUTPUT_BF16, .parameters = {FLOAT_BF16}});
}
