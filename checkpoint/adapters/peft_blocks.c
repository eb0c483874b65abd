#include "checkpoint/adapters/peft_blocks.h"

#include <fnmatch.h>
#include <string.h>

#include "tensor/rearranged.h"

static bool read_texts(const json_t *settings, const char *key, const json_t **texts, Error *err)
{
    *texts = json_member(settings, key);
    bool is_valid = !*texts || json_is_array(*texts);
    for (size_t i = 0; i < json_array_size(*texts); i++)
        is_valid &= json_is_string(json_array_get(*texts, i));
    return is_valid || json_unexpected(settings, key, "a list of names", err);
}

static bool read_settings(json_t *settings, PeftBlocks *blocks, Error *err)
{
    const char *key;
    const json_t *value;
    json_object_foreach (settings, key, value) {
        if (fnmatch("@(nblocks|match_strict|target_modules_bd_[ab])", key, FNM_EXTMATCH))
            return json_unsupported(settings, key, "no such setting", err);
    }
    if (!json_get_int_or(settings, "nblocks", 1, INT32_MAX, 1, &blocks->count, err))
        return false;
    return read_texts(settings, "target_modules_bd_a", &blocks->in_a, err) &&
           read_texts(settings, "target_modules_bd_b", &blocks->in_b, err);
}

bool peft_read_blocks(const Merge *merge, PeftBlocks *blocks)
{
    json_t *settings = json_member(merge->settings, "use_bdlora");
    if (!settings || json_is_false(settings))
        return true;
    if (!json_is_object(settings))
        return json_unexpected(merge->settings, "use_bdlora", "an object", merge->err);
    return read_settings(settings, blocks, merge->err) || fail_in(merge->err, "use_bdlora");
}

static bool has_any(const char *path, const json_t *texts)
{
    for (size_t i = 0; i < json_array_size(texts); i++) {
        if (strstr(path, json_string_value(json_array_get(texts, i))))
            return true;
    }
    return false;
}

/* The blocks are stored one below the other:
 *
 *     P        P 0 0
 *     Q   ->   0 Q 0
 *     R        0 0 R */
static const Tensor *expand(Merge *merge, const Tensor *stored, uint64_t count)
{
    const Shape *shape = &stored->shape;
    if (shape->rank != 2 || !shape_elements(shape) || shape->dims[0] % count)
        return fail_null(merge->err,
                         "tensor %s: its shape is %s; expected a matrix of %" PRIu64 " blocks, as \"nblocks\" says",
                         stored->name, shape_text(shape).text, count);
    const uint64_t height = shape->dims[0] / count;
    const uint64_t width = shape->dims[1];
    const uint64_t columns = width * count;
    const Box diagonal = {
        .source = stored,
        .rank = 3,
        .axes = {{.length = count, .from_stride = height * width, .to_stride = height * columns + width},
                 {.length = height, .from_stride = width, .to_stride = columns},
                 {.length = width, .from_stride = 1, .to_stride = 1}},
    };
    return rearranged_create(&diagonal, 1, &SHAPE(shape->dims[0], columns), merge->arena, merge->err);
}

bool peft_expand_blocks(Merge *merge, const PeftBlocks *blocks, const char *path, Update *update)
{
    const bool is_in_a = has_any(path, blocks->in_a);
    const bool is_in_b = has_any(path, blocks->in_b);
    if (is_in_a && is_in_b)
        return fail(merge->err, "%s: \"use_bdlora\" in adapter_config.json has both of its factors in blocks", path);
    if (!is_in_a && !is_in_b)
        return true;
    const Tensor **factor = is_in_a ? &update->a : &update->b;
    *factor = expand(merge, *factor, (uint64_t)blocks->count);
    return *factor;
}
