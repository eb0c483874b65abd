#include "formats/layouts/gguf/rotation.h"

#include <fnmatch.h>
#include <string.h>

#include "base/text.h"
#include "tensor/plain.h"
#include "tensor/rotation.h"

#define PRISM "prism.hadamard."
#define EMBEDDING "token_embd.weight"

enum { MAX_SIGN_WIDTHS = 256 };

typedef struct {
    Model *model;
    const GgufMetadata *metadata;
    Error *err;
    uint64_t run;
    bool has_signs;
    List signs; /* of Tensor: one for each width */
    NameTable rotations;
} Reader;

static bool expect_word(const Reader *reader, const char *key, const char *word)
{
    const json_t *keys = reader->metadata->shown;
    return json_string_is(json_member(keys, key), word) || json_unsupported(keys, key, word, reader->err);
}

static bool check_keys(const Reader *reader)
{
    static const char known[] = PRISM "@(version|block_size|transform|axis|sign_mode|sign_widths|sign_values|"
                                      "weight_names|inverse_weight_names|tied_output|gdn_v_grouped)";
    json_t *keys = reader->metadata->shown;
    const char *key;
    const json_t *value;
    json_object_foreach (keys, key, value) {
        if (text_starts_with(key, PRISM) && fnmatch(known, key, FNM_EXTMATCH))
            return fail_as(reader->err, ERROR_UNSUPPORTED, "qfs does not know the key %s", key);
    }
    /* For other architectures, llama.cpp does not say which products see rotated activations. */
    const char *architecture = json_get_string(keys, "general.architecture", reader->err);
    if (!architecture)
        return false;
    if (fnmatch("@(llama|qwen3|qwen3moe|qwen3next|qwen35|qwen35moe)", architecture, FNM_EXTMATCH))
        return json_unsupported(keys, "general.architecture", "llama, qwen3, qwen3moe, qwen3next, qwen35 or qwen35moe",
                                reader->err);
    return expect_word(reader, PRISM "transform", "normalized-sylvester-walsh-hadamard") &&
           expect_word(reader, PRISM "axis", "input-last-dimension");
}

static bool read_settings(Reader *reader)
{
    const json_t *keys = reader->metadata->shown;
    Error *err = reader->err;
    int64_t run;
    int64_t version;
    bool is_tied;
    bool is_grouped;
    if (!json_get_int(keys, PRISM "block_size", 1, ROTATION_MAX_RUN, &run, err))
        return false;
    reader->run = (uint64_t)run;
    if (!is_power_of_two(reader->run))
        return json_unexpected(keys, PRISM "block_size", "a power of 2", err);
    if (!json_get_bool_or(keys, PRISM "tied_output", false, &is_tied, err))
        return false;
    if (!json_get_bool_or(keys, PRISM "gdn_v_grouped", false, &is_grouped, err))
        return false;
    if (!json_get_int(keys, PRISM "version", 1, 2, &version, err))
        return false;
    const int64_t expected_version = is_tied ? 2 : 1;
    if (version != expected_version)
        return json_unexpected(keys, PRISM "version", is_tied ? "2 with tied_output" : "1 without tied_output", err);
    const json_t *mode = json_member(keys, PRISM "sign_mode");
    reader->has_signs = json_string_is(mode, "explicit");
    if (reader->has_signs || json_string_is(mode, "identity"))
        return true;
    return json_unsupported(keys, PRISM "sign_mode", "identity or explicit", err);
}

static bool find_items(const Reader *reader, const char *key, GgufType type, Span *items, uint64_t *count)
{
    const GgufValue *value = names_get(&reader->metadata->values, key);
    if (!value || value->type != GGUF_ARRAY || value->item_type != type)
        return json_unexpected(reader->metadata->shown, key,
                               type == GGUF_STRING ? "an array of strings" : "an array of i32", reader->err);
    *items = gguf_items_of(value);
    *count = value->count;
    return true;
}

static const Tensor *find_signs(const Reader *reader, uint64_t width)
{
    list_each (const Tensor, signs, &reader->signs) {
        if (signs->shape.dims[0] == width)
            return signs;
    }
    return NULL;
}

static bool add_signs(Reader *reader, Span values, uint64_t first, uint64_t width)
{
    Arena *arena = &reader->model->arena;
    if (find_signs(reader, width))
        return fail(reader->err, PRISM "sign_widths has %" PRIu64 " twice", width);
    const Array array = {
        .name = PRISM "sign_values",
        .type = TYPE_I32,
        .shape = SHAPE(width),
        .span = {.source = values.source,
                 .offset = values.offset + first * sizeof(int32_t),
                 .bytes = width * sizeof(int32_t)},
    };
    return list_push(&reader->signs, arena, rotation_read_signs(&array, arena, reader->err), reader->err);
}

/* The vectors of signs lie one after another. */
static bool read_signs(Reader *reader)
{
    Error *err = reader->err;
    Span widths_span = {0};
    Span values = {0};
    uint64_t width_count = 0;
    uint64_t value_count = 0;
    if (!find_items(reader, PRISM "sign_widths", GGUF_I32, &widths_span, &width_count) ||
        !find_items(reader, PRISM "sign_values", GGUF_I32, &values, &value_count))
        return false;
    if (width_count > MAX_SIGN_WIDTHS)
        return fail_as(err, ERROR_LIMIT, PRISM "sign_widths is past the limit of %d widths", MAX_SIGN_WIDTHS);
    int32_t widths[MAX_SIGN_WIDTHS];
    if (!span_read(widths_span, 0, widths, width_count * sizeof *widths, err))
        return false;
    uint64_t total = 0;
    for (uint64_t i = 0; i < width_count; i++) {
        if (widths[i] <= 0)
            return fail(err, PRISM "sign_widths has %" PRId32 "; expected positive widths", widths[i]);
        total += (uint64_t)widths[i];
    }
    if (total != value_count)
        return fail(err, PRISM "sign_values has %" PRIu64 " signs; expected %" PRIu64 ", the sum of sign_widths",
                    value_count, total);
    uint64_t first = 0;
    for (uint64_t i = 0; i < width_count; i++) {
        if (!add_signs(reader, values, first, (uint64_t)widths[i]))
            return false;
        first += (uint64_t)widths[i];
    }
    return true;
}

/* If the mode says that there are no signs and the file has some, nothing tells which of the two is right. */
static bool check_identity(const Reader *reader)
{
    const GgufValue *values = names_get(&reader->metadata->values, PRISM "sign_values");
    if (!values || (values->type == GGUF_ARRAY && !values->count))
        return true;
    return fail(reader->err, PRISM "sign_mode is identity, but there are sign_values");
}

typedef bool NameTest(const char *name);

static bool names_linear_layer(const char *name)
{
    if (!text_starts_with(name, "blk."))
        return !strcmp(name, "output.weight");
    return text_ends_with(name, ".weight") && !strstr(name, "norm") && !strstr(name, "conv1d");
}

static bool names_token_embedding(const char *name)
{
    return !strcmp(name, EMBEDDING);
}

static bool add_rotation(Reader *reader, const char *key, NameTest *belongs, const char *name)
{
    Error *err = reader->err;
    const Tensor *tensor = names_get(&reader->model->by_name, name);
    if (!tensor)
        return fail(err, "%s lists tensor %s, which is missing", key, name);
    if (names_get(&reader->rotations, name))
        return fail(err, "%s lists tensor %s twice", key, name);
    if (!belongs(name) || tensor->shape.rank < 2 || tensor_is_integer(tensor))
        return fail(err, "%s lists tensor %s, which does not belong there", key, name);
    const uint64_t columns = tensor->shape.dims[tensor->shape.rank - 1];
    if (columns % reader->run)
        return fail(err,
                    PRISM "block_size is %" PRIu64 "; expected one that divides the %" PRIu64 " inputs of tensor %s",
                    reader->run, columns, name);
    const Rotation rotation = {.kind = ROTATION_HADAMARD, .run = reader->run, .signs = find_signs(reader, columns)};
    if (reader->has_signs && !rotation.signs)
        return fail(err, PRISM "sign_widths lacks %" PRIu64 ", the inputs of tensor %s", columns, name);
    Arena *arena = &reader->model->arena;
    const Rotation *kept = arena_copy(arena, &rotation, sizeof rotation, err);
    return kept && names_put(&reader->rotations, arena, tensor->name, kept, err);
}

static bool read_names(Reader *reader, const char *key, NameTest *belongs)
{
    Span names = {0};
    uint64_t count = 0;
    if (!find_items(reader, key, GGUF_STRING, &names, &count))
        return false;
    AUTO_ARENA Arena scratch = {0};
    AUTO_CURSOR Cursor cursor = {.span = names, .err = reader->err};
    for (uint64_t i = 0; i < count; i++) {
        const char *name = gguf_read_text(&cursor, "a tensor's name", LIMIT_NAME_BYTES, &scratch);
        if (!name || cursor.failed || !add_rotation(reader, key, belongs, name))
            return false;
    }
    return true;
}

/* Only tied_output makes llama.cpp rotate the activations for a head that is the rotated embedding. */
static bool check_head(const Reader *reader)
{
    const bool is_tied = json_is_true(json_member(reader->metadata->shown, PRISM "tied_output"));
    const bool has_head = names_get(&reader->model->by_name, "output.weight");
    if (is_tied && has_head)
        return fail(reader->err, PRISM "tied_output is true, but there is a tensor output.weight");
    if (!is_tied && !has_head && names_get(&reader->rotations, EMBEDDING))
        return fail(reader->err, "the rotated embedding is also the head, but " PRISM "tied_output is not true");
    return true;
}

static bool read_prism(Reader *reader)
{
    if (!check_keys(reader) || !read_settings(reader))
        return false;
    const bool are_signs_valid = reader->has_signs ? read_signs(reader) : check_identity(reader);
    if (!are_signs_valid)
        return false;
    if (!read_names(reader, PRISM "weight_names", names_linear_layer))
        return false;
    const bool has_inverse = json_member(reader->metadata->shown, PRISM "inverse_weight_names");
    if (has_inverse && !read_names(reader, PRISM "inverse_weight_names", names_token_embedding))
        return false;
    if (!reader->rotations.count)
        return fail(reader->err, PRISM "weight_names is empty");
    return check_head(reader);
}

static bool speaks_of_rotation(const char *key, const json_t *value)
{
    static const char *const words[] = {"hadamard", "quarot", "spinquant"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasestr(key, words[i]))
            return !json_is_false(value);
    }
    return false;
}

static bool withhold(Model *model, const char *key, const char *detail, Error *err)
{
    return model_warn_and_withhold(model, err, "transformed_weights",
                                   "the metadata has %s: the weights were rotated before they were quantized, and are "
                                   "shown still rotated%s%s",
                                   key, *detail ? "; " : "", detail);
}

bool gguf_read_rotations(Model *model, const GgufMetadata *metadata, Error *err)
{
    const char *key;
    const char *prism_key = NULL;
    const json_t *value;
    json_object_foreach (metadata->shown, key, value) {
        if (!speaks_of_rotation(key, value))
            continue;
        if (!text_starts_with(key, PRISM))
            return withhold(model, key, "", err);
        if (!prism_key)
            prism_key = key;
    }
    if (!prism_key)
        return true;
    Error problem;
    Reader reader = {.model = model, .metadata = metadata, .err = &problem};
    if (!read_prism(&reader))
        return error_is_lasting(&problem, err) && withhold(model, prism_key, problem.text, err);
    model->rotations = reader.rotations;
    static const char shown_rotated[] = "the metadata has " PRISM "weight_names: the tensor views show those weights "
                                        "rotated, as they are stored; only checkpoint/ has the original ones";
    if (!model->flaw)
        model->flaw = shown_rotated;
    return model_warn(model, err, "transformed_weights", "%s", shown_rotated);
}

bool gguf_has_grouped_columns(const Model *model, const char *name)
{
    return json_is_true(json_member(model->metadata, PRISM "gdn_v_grouped")) && names_get(&model->rotations, name) &&
           text_ends_with(name, ".ssm_out.weight");
}
