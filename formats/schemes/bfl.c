/* Black Forest Labs' variants. The only mark is in config.json, whose "quantization" is "fp8r" or "nvfp4".
 *
 *   weight         weight_scale
 *   E4M3 [R, C]    float [R]
 *   U8 [R, C / 2]  E4M3 [R, C / 16], times weight_scale_2. The codes are E2M1, the low nibble first.
 *
 * The same publisher's FLUX.2 files have the second row's names and dtypes, but the high nibble first and tiled scales.
 * So that row is read only in the file that such a config describes. */
#include <fnmatch.h>

#include "base/text.h"
#include "formats/discovery/declaration.h"
#include "formats/schemes/common/matrix.h"
#include "formats/schemes/plain_fp8.h"

enum { GROUP = 16 };

static const char config_key[] = "quantization";

static bool is_in_described_file(const Array *array)
{
    const char *file = text_after_last(source_file(array->span.source)->path, '/');
    return !fnmatch("model?(-+([0-9])-of-+([0-9])).safetensors?(.zst)", file, FNM_EXTMATCH);
}

/* A mark in the file itself, or another quantizer's settings, say more than the config's one word. */
static bool is_declared(const Folder *folder, const json_t *config, const Store *store)
{
    (void)folder;
    const json_t *kind = json_member(config, config_key);
    if (!json_string_is(kind, "fp8r") && !json_string_is(kind, "nvfp4"))
        return false;
    if (declaration_in_config(config) || json_member(store->metadata, "quantization_config"))
        return false;
    list_each (const Array, array, &store->arrays) {
        if (text_ends_with(array->name, ".comfy_quant") || !is_in_described_file(array))
            return false;
    }
    return true;
}

static bool add_nvfp4(const Quantized *quantized, const char *module, const Array *outer_scale, void *context)
{
    (void)outer_scale, (void)context;
    Matrix matrix = {.quantized = quantized, .stem = module};
    if (!matrix_take_nibbles(&matrix, ".weight", TYPE_BIT(TYPE_U8), e2m1_table))
        return false;
    if (!matrix_take_scales(&matrix, ".weight_scale", TYPE_BIT(TYPE_E4M3), 1, GROUP))
        return false;
    if (!matrix_take_outer_scale(&matrix, ".weight_scale_2"))
        return false;
    return matrix_add(&matrix, matrix_tensor(&matrix, "nvfp4"));
}

/* The checkpoint is dense, so its config must not have the mark. */
static bool remove_mark(Model *model, Error *err)
{
    model->config = json_keep(&model->arena, json_copy(model->config), err);
    json_object_del(model->config, config_key);
    return model->config;
}

static bool take(const Quantized *quantized)
{
    const bool has_nvfp4 = json_string_is(json_member(quantized->model->config, config_key), "nvfp4");
    if (!plain_fp8_scheme.take(quantized))
        return false;
    if (has_nvfp4 && !quantized_each(quantized, ".weight_scale_2", add_nvfp4, NULL))
        return false;
    return remove_mark(quantized->model, quantized->err);
}

const Scheme bfl_scheme = {
    .name = "bfl",
    .title = "Black Forest Labs",
    .take = take,
    .is_declared = is_declared,
    .code_types = TYPES_INTEGER | TYPES_FP8,
};
