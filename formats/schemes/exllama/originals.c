#include "formats/schemes/exllama/originals.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "tensor/derived.h"

typedef enum { UNKNOWN, HIDDEN, QUERIES, KEYS, INNER, VOCABULARY } Size;

typedef struct {
    const char *name;
    Size rows, columns;
} Projection;

static const Projection projections[] = {
    {"q_proj", QUERIES, HIDDEN},
    {"k_proj", KEYS, HIDDEN},
    {"v_proj", KEYS, HIDDEN},
    {"o_proj", HIDDEN, QUERIES},
    {"gate_proj", INNER, HIDDEN},
    {"up_proj", INNER, HIDDEN},
    {"down_proj", HIDDEN, INNER},
    {"lm_head", VOCABULARY, HIDDEN},
    {"w1", INNER, HIDDEN},
    {"w3", INNER, HIDDEN},
    {"w2", HIDDEN, INNER},
    {"embed_tokens", UNKNOWN, HIDDEN},
    {""},
};

/* Finds the marker that comes before a slice's number, or returns NULL. EXL3 cuts a wide layer into MODULE.slice.N, and
 * a fork cuts experts into MODULE.rankN, one for each tensor-parallel rank. */
static const char *find_slice_marker(const char *name)
{
    static const char *const markers[] = {".slice.", ".rank"};
    for (size_t i = 0; i < COUNT_OF(markers); i++) {
        const char *marker = strstr(name, markers[i]);
        if (marker && isdigit((unsigned char)marker[strlen(markers[i])]))
            return marker;
    }
    return NULL;
}

static const json_t *language_config(const Model *model)
{
    const json_t *inner = json_member(model->config, "text_config");
    return json_is_object(inner) ? inner : model->config;
}

const ExllamaFacts *originals_facts(const Model *model)
{
    const Architecture *inner = architecture_of(language_config(model));
    const Architecture *architecture = inner->model_type[0] ? inner : architecture_of(model->config);
    return &architecture->exllama;
}

static uint64_t setting(const json_t *config, const char *key, uint64_t fallback)
{
    const json_int_t value = json_integer_value(json_member(config, key));
    return value > 0 ? (uint64_t)value : fallback;
}

static uint64_t size_in_config(const Model *model, const char *module, Size size)
{
    const json_t *config = language_config(model);
    const uint64_t hidden = setting(config, "hidden_size", 0);
    const uint64_t heads = setting(config, "num_attention_heads", 0);
    const uint64_t head = setting(config, "head_dim", heads ? hidden / heads : 0);
    const uint64_t inner = setting(config, "intermediate_size", 0);
    const uint64_t sizes[] = {
        [HIDDEN] = hidden,
        [QUERIES] = size_mul(heads, head),
        [KEYS] = size_mul(setting(config, "num_key_value_heads", heads), head),
        [INNER] = strstr(module, ".experts.") ? setting(config, "moe_intermediate_size", inner) : inner,
        [VOCABULARY] = setting(config, "vocab_size", setting(model->config, "vocab_size", 0)),
    };
    return sizes[size];
}

/* A size that is misspelt must not pass for one that is absent, which leaves the padding in. Some models have lists. */
static bool check_sizes(const json_t *config, Error *err)
{
    static const char *const keys[] = {"hidden_size",       "num_attention_heads",   "num_key_value_heads", "head_dim",
                                       "intermediate_size", "moe_intermediate_size", "vocab_size"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const json_t *size = json_member(config, keys[i]);
        if (json_is_real(size) || json_is_string(size))
            return json_unexpected(config, keys[i], "an integer", err);
    }
    return true;
}

/* Finds the row for the module whose name ends at `end`, or else the empty last row. Vision and audio towers get that
 * too, since the config's sizes are not theirs. */
static const Projection *projection_of(const char *module, const char *end)
{
    const char *dot = memrchr(module, '.', (size_t)(end - module));
    const char *leaf = dot ? dot + 1 : module;
    const size_t length = (size_t)(end - leaf);
    const bool is_tower = strstr(module, "vision") || strstr(module, "visual") || strstr(module, "audio");
    const Projection *found = projections;
    for (; found->name[0]; found++) {
        if (!is_tower && strlen(found->name) == length && text_starts_with(leaf, found->name))
            break;
    }
    return found;
}

static uint64_t unpadded(const Originals *originals, const char *module, Size size, uint64_t stored, uint64_t step)
{
    const uint64_t wanted = size_in_config(originals->quantized->model, module, size);
    return round_up(wanted, step) == stored ? wanted : stored;
}

Shape originals_shape(const Originals *originals, const char *module, uint64_t stored_rows, uint64_t stored_columns)
{
    const char *slice = find_slice_marker(module);
    const Projection *projection = projection_of(module, slice ? slice : module + strlen(module));
    const Size rows = slice && projection->rows == INNER ? UNKNOWN : projection->rows;
    const Size columns = slice && projection->columns == INNER ? UNKNOWN : projection->columns;
    return SHAPE(unpadded(originals, module, rows, stored_rows, originals->row_step),
                 unpadded(originals, module, columns, stored_columns, originals->column_step));
}

static bool keep(Originals *originals, const Tensor *tensor, const char *name)
{
    Arena *arena = &originals->quantized->model->arena;
    Error *err = originals->quantized->err;
    if (!tensor || !name)
        return false;
    Tensor *named = tensor_keep(tensor, arena, err);
    if (!named)
        return false;
    if (names_get(&originals->by_name, name))
        return fail(err, "two tensors would be named %s", name);
    named->name = name;
    return list_push(&originals->pieces, arena, named, err) && names_put(&originals->by_name, arena, name, named, err);
}

bool originals_keep(Originals *originals, const Matrix *matrix, const Tensor *weight, uint64_t stored_rows)
{
    const Quantized *quantized = originals->quantized;
    if (!weight || !keep(originals, weight, weight->name))
        return false;
    matrix_account(matrix, names_get(&originals->by_name, weight->name));
    quantized->model->has_own_head |= text_ends_with(matrix->stem, "lm_head");
    if (!matrix_part(matrix, ".bias"))
        return true;
    const uint64_t rows = weight->shape.dims[0];
    const bool is_unpadded = shape_equal(&matrix_part(matrix, ".bias")->shape, &SHAPE(rows));
    const Array *stored = store_take(quantized->store, matrix->stem, ".bias", TYPES_FLOAT,
                                     is_unpadded ? NULL : &SHAPE(stored_rows), quantized->err);
    const Array bias = matrix_view(matrix, stored, SHAPE(rows), AXES({rows, 1}));
    return keep(originals, derived_floats(&bias, matrix_arena(matrix), quantized->err), bias.name);
}

/* Adds the piece of that name to the list, if there is one. A NULL name fails. */
static bool list_piece(const Originals *originals, const char *name, List *parts, Arena *arena)
{
    if (!name)
        return false;
    Tensor *piece = names_get(&originals->by_name, name);
    return !piece || list_push(parts, arena, piece, originals->quantized->err);
}

static const Tensor *join(const Originals *originals, const List *parts, unsigned axis)
{
    Error *err = originals->quantized->err;
    Shape shape = ((const Tensor *)parts->items[0])->shape;
    shape.dims[axis] = 0;
    list_each (const Tensor, part, parts) {
        Shape expected = shape;
        expected.dims[axis] = part->shape.dims[axis];
        if (axis >= shape.rank || !shape_equal(&part->shape, &expected))
            return fail_null(err, "tensor %s: its shape %s does not join with the pieces before it", part->name,
                             shape_text(&part->shape).text);
        shape.dims[axis] += part->shape.dims[axis];
    }
    return derived_join((const Tensor *const *)parts->items, parts->count, axis ? shape.dims[0] : 1, &shape,
                        &originals->quantized->model->arena, err);
}

/* The state while pieces are being joined. */
typedef struct {
    Originals *originals;
    Arena scratch;
    NameTable used; /* the pieces that are now part of another tensor */
} Joining;

static bool replace(Joining *joining, const List *parts, const Tensor *joined, const char *name)
{
    if (!joined)
        return false;
    list_each (const Tensor, part, parts) {
        if (!names_put(&joining->used, &joining->scratch, part->name, part, joining->originals->quantized->err))
            return false;
    }
    return keep(joining->originals, joined, name);
}

/* If `first` names slice 0 of a layer, this joins all its slices. Only the last slice is padded. */
static bool join_slices(Joining *joining, const char *first)
{
    const Originals *originals = joining->originals;
    Arena *arena = &originals->quantized->model->arena;
    Error *err = originals->quantized->err;
    const char *marker = find_slice_marker(first);
    const char *number = marker ? strpbrk(marker, "0123456789") : NULL;
    if (!number || !text_starts_with(number, "0."))
        return true;
    const char *suffix = number + 1;
    List parts = {0};
    for (size_t i = 0; i == parts.count; i++) {
        const char *name = arena_printf(&joining->scratch, err, "%.*s%zu%s", (int)(number - first), first, i, suffix);
        if (!list_piece(originals, name, &parts, &joining->scratch))
            return false;
    }
    const Projection *projection = projection_of(first, marker);
    if (projection->rows != INNER && projection->columns != INNER)
        return true;
    const unsigned axis = projection->columns == INNER ? 1 : 0;
    const Tensor *joined = join(originals, &parts, axis);
    if (!joined)
        return false;
    const uint64_t stored = joined->shape.dims[axis];
    const uint64_t wanted = size_in_config(originals->quantized->model, first, INNER);
    if (wanted > stored)
        return fail(err, "tensor %s: its slices have %" PRIu64 " of the config's %" PRIu64 " features", first, stored,
                    wanted);
    const uint64_t size = unpadded(originals, first, INNER, stored, originals->row_step);
    if (size < stored)
        joined = derived_narrow(joined, axis, 0, size, arena, err);
    const char *name = arena_printf(arena, err, "%.*s%s", (int)(marker - first), first, suffix);
    return replace(joining, &parts, joined, name);
}

/* `names` is the fused module, its pieces, and a NULL. */
static bool fuse(Joining *joining, const char *first, const char *const *names)
{
    Model *model = joining->originals->quantized->model;
    Error *err = joining->originals->quantized->err;
    const char *suffix = strrchr(first, '.');
    if (strcmp(projection_of(first, suffix)->name, names[1]))
        return true;
    const int parent = (int)((size_t)(suffix - first) - strlen(names[1]));
    List parts = {0};
    for (size_t i = 1; names[i]; i++) {
        const char *name = arena_printf(&joining->scratch, err, "%.*s%s%s", parent, first, names[i], suffix);
        if (!list_piece(joining->originals, name, &parts, &joining->scratch))
            return false;
        if (parts.count < i)
            return fail(err, "tensor %.*s%s%s is missing, which is part of %s", parent, first, names[i], suffix,
                        names[0]);
    }
    const Tensor *joined = join(joining->originals, &parts, 0);
    const char *fused_name = arena_printf(&model->arena, err, "%.*s%s%s", parent, first, names[0], suffix);
    return replace(joining, &parts, joined, fused_name);
}

static bool add_piece(Model *model, const Tensor *piece, Error *err)
{
    if (!model_add(model, piece, err))
        return false;
    if (find_slice_marker(piece->name))
        return model_warn_and_withhold(model, err, "transformed_weights",
                                       "%s is a slice of a layer that qfs cannot join, and is shown as stored",
                                       piece->name);
    const bool is_tower = strstr(piece->name, "vision") || strstr(piece->name, "visual");
    if (is_tower)
        return model_withhold_checkpoint(model, err, "%s may be a piece of a layer that ExLlama split", piece->name);
    return true;
}

static bool add_joined(Joining *joining)
{
    static const char *const qkv[] = {"qkv_proj", "q_proj", "k_proj", "v_proj", NULL};
    static const char *const gate_up[] = {"gate_up_proj", "gate_proj", "up_proj", NULL};
    const List *pieces = &joining->originals->pieces;
    Model *model = joining->originals->quantized->model;
    Error *err = joining->originals->quantized->err;
    const ExllamaFacts *facts = originals_facts(model);
    for (size_t i = 0, count = pieces->count; i < count; i++) {
        if (!join_slices(joining, ((const Tensor *)pieces->items[i])->name))
            return false;
    }
    for (size_t i = 0, count = pieces->count; i < count; i++) {
        const char *name = ((const Tensor *)pieces->items[i])->name;
        if (facts->splits_qkv && !fuse(joining, name, qkv))
            return false;
        if (facts->splits_gate_up && !fuse(joining, name, gate_up))
            return false;
    }
    list_each (const Tensor, piece, pieces) {
        if (!names_get(&joining->used, piece->name) && !add_piece(model, piece, err))
            return false;
    }
    return true;
}

bool originals_add(Originals *originals, bool is_relaid)
{
    if (!check_sizes(language_config(originals->quantized->model), originals->quantized->err))
        return false;
    Model *model = originals->quantized->model;
    Joining joining = {.originals = originals};
    const bool is_added = add_joined(&joining);
    arena_free(&joining.scratch);
    if (!is_added)
        return false;
    if (!is_relaid)
        return true;
    return model_warn_and_withhold(
        model, originals->quantized->err, "transformed_weights",
        "ExLlama renames, splits or rescales layers of model type \"%s\", and they are shown as stored",
        model_type_of(model->config));
}
