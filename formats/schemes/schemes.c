#include "formats/schemes/schemes.h"

extern const Scheme vptq_scheme, mlx_scheme, gptq_scheme, awq_scheme, compressed_tensors_scheme, fp8_scheme,
    bitsandbytes_scheme, mxfp4_scheme, auto_round_scheme, comfyui_scheme, modelopt_scheme, torchao_scheme, quark_scheme,
    quanto_scheme, fbgemm_scheme, hqq_scheme, aqlm_scheme, bitnet_scheme, exl2_scheme, exl3_scheme, nunchaku_scheme,
    w4afp8_scheme, gemma_scheme, bfl_scheme, sdnq_scheme;

/* qfs recognizes these schemes, so as to refuse them by name, but does not read them. */
#define UNREAD(its_title, ...) (&(const Scheme){.title = its_title, .signs = __VA_ARGS__})

// clang-format off
const Scheme *const schemes[] = {
    &vptq_scheme,
    &mlx_scheme,
    &gptq_scheme,
    &awq_scheme,
    &compressed_tensors_scheme,
    &fp8_scheme,
    &bitsandbytes_scheme,
    &mxfp4_scheme,
    &auto_round_scheme,
    &nunchaku_scheme,
    &comfyui_scheme,
    &w4afp8_scheme,
    &modelopt_scheme,
    &torchao_scheme,
    &quark_scheme,
    &quanto_scheme,
    &fbgemm_scheme,
    &gemma_scheme,
    &bfl_scheme,
    &hqq_scheme,
    &aqlm_scheme,
    &bitnet_scheme,
    &exl2_scheme,
    &exl3_scheme,
    &sdnq_scheme,
    UNREAD("Marlin", {{"B", TYPES_INTEGER_CODES, "s"}, {"B_24", TYPES_INTEGER_CODES}}),
    UNREAD("QTIP", {{"trellis", TYPES_INTEGER_CODES}}),
    UNREAD("QuIP#", {{"Qidxs", TYPES_ANY}}),
    NULL,
};
// clang-format on

bool scheme_describes_itself(const Scheme *scheme, const Store *store)
{
    if (!scheme->describes_itself)
        return false;
    for (size_t i = 0; i < store->arrays.count; i++) {
        const Array *array = store->arrays.items[i];
        if (!array->is_taken && scheme->describes_itself(array))
            return true;
    }
    return false;
}
