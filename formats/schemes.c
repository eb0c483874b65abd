#include "formats/schemes.h"

extern const Scheme vptq_scheme, mlx_scheme, gptq_scheme, awq_scheme, compressed_tensors_scheme, fp8_scheme,
    bitsandbytes_scheme, mxfp4_scheme, auto_round_scheme;

#define UNREAD(...) (&(const Scheme){NULL, __VA_ARGS__})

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
    UNREAD("AQLM", {{"codes", TYPES_INTEGER_CODES, "codebooks"}}),
    UNREAD("ComfyUI", {{"scale_weight", TYPES_ANY, "weight"}, {"comfy_quant", TYPES_ANY}},
           .header_key = "_quantization_metadata"),
    UNREAD("EXL2", {{"q_weight", TYPES_INTEGER_CODES}}),
    UNREAD("EXL3 or QTIP", {{"trellis", TYPES_INTEGER_CODES}}),
    UNREAD("HQQ", {{"W_q", TYPES_ANY, "nbits"}, {"W_q", TYPES_ANY, "scale"}, {"W_q", TYPES_INTEGER_CODES}}),
    UNREAD("Marlin", {{"B", TYPES_INTEGER_CODES, "s"}, {"B_24", TYPES_INTEGER_CODES}}),
    UNREAD("ModelOpt", {{"weight_scale_2", TYPES_ANY}}, {"hf_quant_config.json"}),
    UNREAD("Nunchaku", {{"qweight", TYPES_ANY, "wscales"}}),
    UNREAD("quanto", {{"._data", TYPES_CODES}}, {"quantization_map.json", "quanto_qmap.json"},
           "quantization_map_base64"),
    UNREAD("QuIP#", {{"Qidxs", TYPES_ANY}}),
    UNREAD("sparse compressed-tensors", {{"compressed", TYPES_ANY, "bitmask"}}),
    UNREAD("torchao", {{"_qdata", TYPES_CODES}, {"qdata", TYPES_CODES}, {"weight:qdata", TYPES_CODES}}),
    NULL,
};
// clang-format on
