#include "formats/schemes/mlx/sizes.h"

#include "base/text.h"
#include <string.h>

enum { SAMPLED_GROUPS = 32, FEWEST_GROUPS = 8 };

static const char *const readers_of_hidden[] = {
    "embed_tokens", "lm_head", "q_proj", "k_proj",    "v_proj",  "qkv_proj",     "q_a_proj", "kv_a_proj_with_mqa",
    "in_proj",      "gate",    "router", "gate_proj", "up_proj", "gate_up_proj", "w1",       "w3",
};

typedef struct {
    uint64_t columns; /* 0 where the name does not tell */
    bool is_sure;     /* that no architecture has twice or half as many */
} Width;

static uint64_t size_in(const json_t *config, const char *key)
{
    return (uint64_t)json_integer_value(json_member(config, key));
}

static uint64_t attention_width(const json_t *config)
{
    const uint64_t head = size_in(config, json_member(config, "v_head_dim") ? "v_head_dim" : "head_dim");
    return head ? size_mul(head, size_in(config, "num_attention_heads")) : size_in(config, "hidden_size");
}

static bool expect_width(const Model *model, const Store *store, const char *module, Width *width, Error *err)
{
    const char *leaf = text_after_last(module, '.');
    const json_t *text_config = json_member(model->config, "text_config");
    const bool is_text = !strstr(module, "visual") && !strstr(module, "vision") && !strstr(module, "audio");
    const json_t *config = !is_text ? NULL : text_config ? text_config : model->config;
    *width = (Width){strcmp(leaf, "o_proj") ? 0 : attention_width(config)};
    for (size_t i = 0; i < COUNT_OF(readers_of_hidden); i++) {
        if (!strcmp(leaf, readers_of_hidden[i]))
            *width = (Width){size_in(config, "hidden_size"), true};
    }
    const char *fed_by = !strcmp(leaf, "down_proj") ? "up_proj" : !strcmp(leaf, "w2") ? "w3" : NULL;
    if (!fed_by)
        return true;
    AUTO_ARENA Arena scratch = {0};
    const char *name = arena_printf(&scratch, err, "%.*s%s", (int)(leaf - module), module, fed_by);
    const Array *before = name ? store_find(store, name, ".weight") : NULL;
    if (before && before->shape.rank >= 2)
        *width = (Width){before->shape.dims[before->shape.rank - 2], true};
    return name;
}

/* The quantizer puts a group's larger extreme at code 0, so the code that stands for zero, -bias / scale, lies in the
 * upper half of the codes. Sets 0 unless most groups agree on a width that fits. */
static bool bits_by_scales(const PackedRows *packed, uint32_t *bits, Error *err)
{
    float scales[SAMPLED_GROUPS];
    float biases[SAMPLED_GROUPS];
    const uint64_t groups = shape_elements(&packed->scales->shape);
    const uint64_t count = min_u64(groups, SAMPLED_GROUPS);
    /* The first rows of an embedding are often padding. */
    const uint64_t first = (groups - count) / 2;
    *bits = 0;
    if (!array_read_float_range(packed->scales, first, count, scales, err) ||
        !array_read_float_range(packed->biases, first, count, biases, err))
        return false;
    for (uint32_t group = 32; count >= FEWEST_GROUPS && group <= 128; group *= 2) {
        const uint32_t candidate = packed->bits * packed->group / group;
        if (!packed_affine_has_bits(candidate) || candidate * group != packed->bits * packed->group)
            continue;
        const float highest = (float)((1U << candidate) - 1);
        uint64_t fitting = 0;
        for (uint64_t i = 0; i < count; i++) {
            const float zero = scales[i] != 0 ? -biases[i] / scales[i] : 0;
            fitting += zero >= 0.45F * highest && zero <= 1.02F * highest;
        }
        *bits = 4 * fitting >= 3 * count ? candidate : *bits;
    }
    return true;
}

bool mlx_check_sizes(Model *model, const Store *store, const char *module, PackedRows *packed, Error *err)
{
    const Shape *groups = &packed->scales->shape;
    const uint32_t product = packed->bits * packed->group;
    const uint64_t across = groups->dims[groups->rank - 1];
    Width width;
    uint32_t bits;
    if (!expect_width(model, store, module, &width, err))
        return false;
    const uint64_t expected = width.columns;
    if ((width.is_sure && expected == across * packed->group) || !shape_elements(groups))
        return true;
    if (!bits_by_scales(packed, &bits, err))
        return false;
    if (bits && bits != packed->bits) {
        const PackedRows labelled = *packed;
        packed->bits = bits;
        packed->group = product / bits;
        return model_warn(
            model, err, "mislabelled_sizes",
            "%s: config.json says %u bits in groups of %u, but its scales show %u in groups of %u, and it "
            "is read so",
            module, labelled.bits, labelled.group, packed->bits, packed->group);
    }
    const uint64_t group = expected % across ? 0 : expected / across;
    const bool another_fits =
        packed_affine_has_group(group) && product % group == 0 && packed_affine_has_bits(product / (uint32_t)group);
    return bits || group == packed->group || !another_fits ||
           model_warn_and_withhold(model, err, "doubtful_sizes",
                                   "%s has %" PRIu64 " columns with config.json's %u bits in groups of %u; expected "
                                   "%" PRIu64 ", which groups of %" PRIu64 " would give",
                                   module, across * packed->group, packed->bits, packed->group, expected, group);
}
