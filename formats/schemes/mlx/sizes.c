#include "formats/schemes/mlx/sizes.h"

#include <string.h>

#include "base/text.h"

enum { SAMPLED_GROUPS = 32, FEWEST_GROUPS = 8 };

static const char *const readers_of_hidden[] = {
    "embed_tokens", "lm_head", "q_proj", "k_proj",    "v_proj",  "qkv_proj",     "q_a_proj", "kv_a_proj_with_mqa",
    "in_proj",      "gate",    "router", "gate_proj", "up_proj", "gate_up_proj", "w1",       "w3",
};

typedef struct {
    uint64_t columns; /* 0 where the name does not tell */
    bool is_sure;     /* no architecture has twice or half as many */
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

/* Returns NULL for a module of a vision or audio tower, whose sizes are not the language model's. */
static const json_t *config_for(const Model *model, const char *module)
{
    if (strstr(module, "visual") || strstr(module, "vision") || strstr(module, "audio"))
        return NULL;
    const json_t *text_config = json_member(model->config, "text_config");
    return text_config ? text_config : model->config;
}

/* Names the layer whose outputs are as many as this one's inputs, or returns NULL. */
static const char *layer_before(const char *leaf)
{
    if (!strcmp(leaf, "down_proj"))
        return "up_proj";
    if (!strcmp(leaf, "w2"))
        return "w3";
    return NULL;
}

static bool expect_width(const Model *model, const Store *store, const char *module, Width *width, Error *err)
{
    const char *leaf = text_after_last(module, '.');
    const json_t *config = config_for(model, module);
    *width = (Width){0};
    if (!strcmp(leaf, "o_proj"))
        width->columns = attention_width(config);
    for (size_t i = 0; i < COUNT_OF(readers_of_hidden); i++) {
        if (!strcmp(leaf, readers_of_hidden[i]))
            *width = (Width){.columns = size_in(config, "hidden_size"), .is_sure = true};
    }
    const char *fed_by = layer_before(leaf);
    if (!fed_by)
        return true;
    AUTO_ARENA Arena scratch = {0};
    const char *name = arena_printf(&scratch, err, "%.*s%s", (int)(leaf - module), module, fed_by);
    if (!name)
        return false;
    const Array *before = store_find(store, name, ".weight");
    if (before && before->shape.rank >= 2)
        *width = (Width){.columns = before->shape.dims[before->shape.rank - 2], .is_sure = true};
    return true;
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
    if (!array_read_float_range(packed->scales, first, count, scales, err))
        return false;
    if (!array_read_float_range(packed->biases, first, count, biases, err))
        return false;
    for (uint32_t group = 32; count >= FEWEST_GROUPS && group <= 128; group *= 2) {
        const uint32_t candidate = packed->bits * packed->group / group;
        if (!packed_affine_has_bits(candidate) || candidate * group != packed->bits * packed->group)
            continue;
        const float highest = (float)((1U << candidate) - 1);
        uint64_t fitting = 0;
        for (uint64_t i = 0; i < count; i++) {
            const float zero = scales[i] != 0 ? -biases[i] / scales[i] : 0;
            if (zero >= 0.45F * highest && zero <= 1.02F * highest)
                fitting++;
        }
        if (4 * fitting >= 3 * count)
            *bits = candidate;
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
    if (bits || group == packed->group || !another_fits)
        return true;
    return model_warn_and_withhold(model, err, "doubtful_sizes",
                                   "%s has %" PRIu64 " columns with config.json's %u bits in groups of %u; expected "
                                   "%" PRIu64 ", which groups of %" PRIu64 " would give",
                                   module, across * packed->group, packed->bits, packed->group, expected, group);
}
