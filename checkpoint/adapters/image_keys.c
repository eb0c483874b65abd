#include "checkpoint/adapters/image_keys.h"

#include <string.h>

#include "base/text.h"
#include "checkpoint/adapters/image_target.h"

enum { MAX_SPELLINGS = 5 };

/* The first spelling is the one that messages use. */
static const char *const suffixes[KEY_KINDS][MAX_SPELLINGS] = {
    [KEY_UP] = {".lora_up.weight", ".lora_B.weight", ".lora_B.default.weight", ".lora_B", ".lora.up.weight"},
    [KEY_DOWN] = {".lora_down.weight", ".lora_A.weight", ".lora_A.default.weight", ".lora_A", ".lora.down.weight"},
    [KEY_MID] = {".lora_mid.weight"},
    [KEY_UP_BIAS] = {".lora_B.bias", ".lora_B.default.bias"},
    [KEY_HADA_1_A] = {".hada_w1_a"},
    [KEY_HADA_1_B] = {".hada_w1_b"},
    [KEY_HADA_1_CORE] = {".hada_t1"},
    [KEY_HADA_2_A] = {".hada_w2_a"},
    [KEY_HADA_2_B] = {".hada_w2_b"},
    [KEY_HADA_2_CORE] = {".hada_t2"},
    [KEY_LOKR_1] = {".lokr_w1"},
    [KEY_LOKR_1_A] = {".lokr_w1_a"},
    [KEY_LOKR_1_B] = {".lokr_w1_b"},
    [KEY_LOKR_2] = {".lokr_w2"},
    [KEY_LOKR_2_A] = {".lokr_w2_a"},
    [KEY_LOKR_2_B] = {".lokr_w2_b"},
    [KEY_LOKR_2_CORE] = {".lokr_t2"},
    [KEY_ALPHA] = {".alpha"},
    [KEY_DORA_SCALE] = {".dora_scale"},
    [KEY_MAGNITUDE_VECTOR] = {".lora_magnitude_vector", ".lora_magnitude_vector.weight",
                              ".lora_magnitude_vector.default.weight"},
    [KEY_DIFF] = {".diff", ".w_norm"},
    [KEY_BIAS_DIFF] = {".diff_b", ".b_norm"},
};

static const char *const other_components[] = {
    "lora_te_",      "lora_te1_",       "lora_te2_",       "lora_te3_",
    "text_encoder.", "text_encoder_2.", "text_encoder_3.", "text_encoders.",
};

typedef struct {
    Merge *merge;
    List *modules;
    NameTable by_name;
    size_t left_out[COUNT_OF(other_components)]; /* how many keys each has */
} Reading;

/* For a key with no known suffix, this gives "" and KEY_KINDS. */
static const char *find_suffix(const char *key, KeyKind *kind)
{
    for (KeyKind each = 0; each < KEY_KINDS; each++) {
        for (size_t i = 0; i < MAX_SPELLINGS && suffixes[each][i]; i++) {
            if (text_ends_with(key, suffixes[each][i])) {
                *kind = each;
                return suffixes[each][i];
            }
        }
    }
    *kind = KEY_KINDS;
    return "";
}

/* Finds the counter of the other component that the key belongs to, or NULL. */
static size_t *count_for(Reading *reading, const char *key)
{
    for (size_t i = 0; i < COUNT_OF(other_components); i++) {
        if (text_starts_with(key, other_components[i]))
            return &reading->left_out[i];
    }
    return NULL;
}

static ModuleKeys *keys_of(Reading *reading, const char *module)
{
    Merge *merge = reading->merge;
    ModuleKeys *keys = names_get(&reading->by_name, module);
    if (keys)
        return keys;
    keys = arena_copy(merge->scratch, &(ModuleKeys){.module = module}, sizeof *keys, merge->err);
    if (!list_push(reading->modules, merge->scratch, keys, merge->err))
        return NULL;
    return names_put(&reading->by_name, merge->scratch, module, keys, merge->err) ? keys : NULL;
}

static bool read_key(Reading *reading, const Tensor *tensor)
{
    Merge *merge = reading->merge;
    KeyKind kind;
    const char *module =
        text_without_suffix(merge->scratch, tensor->name, find_suffix(tensor->name, &kind), merge->err);
    if (!module)
        return false;

    /* A checkpoint that has all the components may have the text encoder under just that name. */
    size_t *left_out = count_for(reading, tensor->name);
    bool is_in_model = false;
    if (left_out && !image_names_module(merge, module, &is_in_model))
        return false;
    if (left_out && !is_in_model) {
        (*left_out)++;
        return merge_take(merge, tensor->name, "");
    }

    if (kind == KEY_KINDS)
        return fail_as(merge->err, ERROR_UNSUPPORTED,
                       "tensor %s is not part of a LoRA, LoHa, LoKr or difference; a file with no adapter_config.json "
                       "is read as an image LoRA",
                       tensor->name);
    ModuleKeys *keys = keys_of(reading, module);
    if (!keys)
        return false;
    if (keys->tensors[kind])
        return fail(merge->err, "tensors %s and %s are two spellings of one", keys->tensors[kind]->name, tensor->name);
    keys->tensors[kind] = tensor;
    return true;
}

static bool account_for_left_out(const Reading *reading)
{
    Merge *merge = reading->merge;
    const char *counts = "";
    for (size_t i = 0; i < COUNT_OF(other_components); i++) {
        if (reading->left_out[i])
            counts = arena_printf(merge->scratch, merge->err, "%s%s%zu under %s", counts, *counts ? ", " : "",
                                  reading->left_out[i], other_components[i]);
        if (!counts)
            return false;
    }
    const Tensor *first = merge->adapter->tensors.items[0];
    if (!reading->modules->count)
        return fail_as(merge->err, ERROR_MISUSE, "it has only another component's keys, such as %s (%s)", first->name,
                       counts);
    if (!*counts)
        return true;
    return model_warn(merge->model, merge->err, "unapplied_adapter", "%s: another component's keys are left out (%s)",
                      first->source->path, counts);
}

bool image_keys_read(Merge *merge, List *modules)
{
    Reading reading = {.merge = merge, .modules = modules};
    list_each (const Tensor, tensor, &merge->adapter->tensors) {
        if (!read_key(&reading, tensor))
            return false;
    }
    return account_for_left_out(&reading);
}

const Tensor *image_keys_require(Merge *merge, const ModuleKeys *keys, KeyKind kind)
{
    if (!keys->tensors[kind])
        return fail_null(merge->err, "tensor %s%s is missing", keys->module, suffixes[kind][0]);
    return merge_require(merge, keys->tensors[kind]->name, "");
}
