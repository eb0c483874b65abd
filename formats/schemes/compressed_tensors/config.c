#include "formats/schemes/compressed_tensors/config.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "formats/schemes/common/settings.h"

static const char *const formats[] = {
    "pack-quantized",       "int-quantized",        "float-quantized", "naive-quantized", "mxfp8-quantized",
    "mxfp4-pack-quantized", "nvfp4-pack-quantized", "mixed-precision", "dense",           NULL,
};

/* The block is given as two integers, or as "ROWSxCOLUMNS". */
static bool parse_block(const json_t *weights, int64_t block[2], Error *err)
{
    char *end = (char *)json_string_value(json_member(weights, "block_structure"));
    if (!end)
        return json_get_ints(weights, "block_structure", 1, LIMIT_ELEMENTS, 2, block, err);
    block[0] = strtoll(end, &end, 10);
    block[1] = *end == 'x' ? strtoll(end + 1, &end, 10) : 0;
    if (*end || block[0] <= 0 || block[1] <= 0)
        return json_unexpected(weights, "block_structure", "two sizes, as in \"128x128\"", err);
    return true;
}

static const char *implied_strategy(int64_t group_size)
{
    if (group_size > 0)
        return "group";
    return group_size < 0 ? "channel" : "tensor";
}

static bool parse_strategy(const json_t *weights, WeightScheme *scheme, Error *err)
{
    int64_t group;
    int64_t block[2] = {0};
    if (!json_get_int_or(weights, "group_size", -1, LIMIT_ELEMENTS, 0, &group, err))
        return false;
    const char *strategy = json_get_string_or(weights, "strategy", implied_strategy(group), err);
    if (!strategy)
        return false;
    if (!strcmp(strategy, "group") || !strcmp(strategy, "tensor_group")) {
        block[0] = 1;
        if (!json_get_int(weights, "group_size", 1, LIMIT_ELEMENTS, &block[1], err))
            return false;
    } else if (!strcmp(strategy, "block")) {
        if (!parse_block(weights, block, err))
            return false;
    } else if (!strcmp(strategy, "channel")) {
        block[0] = 1;
    } else if (strcmp(strategy, "tensor")) {
        return json_unsupported(weights, "strategy", "tensor, channel, group, tensor_group or block", err);
    }
    scheme->block_rows = block[0];
    scheme->block_columns = block[1];
    return true;
}

static bool parse_scheme(const json_t *weights, WeightScheme *scheme, Error *err)
{
    const json_t *order = json_member(weights, "actorder");
    const char *type = json_get_string_or(weights, "type", "int", err);
    if (!type)
        return false;
    scheme->is_float = !strcmp(type, "float");
    scheme->is_scattered = json_is_true(order) || json_string_is(order, "group") || json_string_is(order, "dynamic");
    if (!scheme->is_float && strcmp(type, "int"))
        return json_unsupported(weights, "type", "int or float", err);
    if (!json_get_int_or(weights, "num_bits", 1, 32, 8, &scheme->bits, err))
        return false;
    if (!json_get_bool_or(weights, "symmetric", true, &scheme->is_symmetric, err))
        return false;
    return parse_strategy(weights, scheme, err);
}

static bool is_same_scheme(const WeightScheme *a, const WeightScheme *b)
{
    return a->bits == b->bits && a->block_rows == b->block_rows && a->block_columns == b->block_columns &&
           a->is_float == b->is_float && a->is_symmetric == b->is_symmetric && a->is_scattered == b->is_scattered;
}

static bool parse_group(const json_t *group, CompressedConfig *config, Error *err)
{
    WeightScheme scheme = {0};
    if (!json_member(group, "weights"))
        return true;
    const json_t *weights = json_get_object(group, "weights", err);
    if (!weights || !settings_expect_word(group, "format", formats, err))
        return false;
    if (!parse_scheme(weights, &scheme, err))
        return false;
    for (size_t i = 0; i < config->scheme_count; i++) {
        if (is_same_scheme(&scheme, &config->schemes[i]))
            return true;
    }
    if (config->scheme_count == MAX_SCHEMES)
        return fail_as(err, ERROR_LIMIT, "the model is past the limit of %d different weight schemes", MAX_SCHEMES);
    config->schemes[config->scheme_count++] = scheme;
    return true;
}

bool compressed_config_parse(const json_t *settings, CompressedConfig *config, Error *err)
{
    static const char *const sparse_formats[] = {"dense", "sparse-24-bitmask", "sparse-bitmask", NULL};
    const char *version = json_string_value(json_member(settings, "version"));
    *config = (CompressedConfig){
        .is_dense = json_string_is(json_member(settings, "format"), "dense"),
        .packs_across_words = version && text_compare_natural(version, "0.18") >= 0,
    };
    if (!settings_expect_word(settings, "format", formats, err))
        return false;
    if (!settings_expect_word(json_member(settings, "sparsity_config"), "format", sparse_formats, err))
        return fail_in(err, "sparsity_config");
    const char *name;
    const json_t *group;
    json_t *groups = json_member(settings, "config_groups");
    json_object_foreach (groups, name, group) {
        if (!parse_group(group, config, err))
            return fail_in(err, "config group %s", name);
    }
    return true;
}

bool compressed_config_review(Model *model, const json_t *settings, Error *err)
{
    static const char weights_keys[] = "num_bits type symmetric group_size strategy block_structure dynamic actorder "
                                       "zp_dtype observer observer_kwargs";
    const char *name;
    const json_t *group;
    json_t *groups = json_member(settings, "config_groups");
    json_object_foreach (groups, name, group) {
        if (!settings_review(model, json_member(group, "weights"), weights_keys, err))
            return false;
    }
    if (!json_member(settings, "moe_sparsity_config"))
        return true;
    return model_withhold_checkpoint(model, err,
                                     "its \"moe_sparsity_config\" gives each layer its own number of experts, which "
                                     "a dense config cannot");
}
