/* Parses a layer's entry in the manifest, and finds its two stored tensors. Their names are not known, so they are
 * recognized by dtype and size among the tensors under the layer's name. */
#include <string.h>

#include "base/text.h"
#include "formats/layouts/cellpose/cellpose.h"

static bool parse_state(SymmetricMatrix *matrix, const json_t *state, Error *err)
{
    const json_int_t bits = json_integer_value(json_object_get(state, "bits"));
    if (bits != 8 && bits != 4 && bits != 2)
        return json_unexpected(state, "bits", "8, 4 or 2", err);
    if (!matrix_parse_shape(matrix, state, "original_shape", err) ||
        !json_get_int(state, "group_size", 1, LIMIT_ELEMENTS, (int64_t *)&matrix->group_size, err))
        return false;
    matrix->bits = (unsigned)bits;
    matrix->tile = 1;
    matrix->padded_rows = matrix->rows;
    matrix->groups = div_ceil(matrix->columns, matrix->group_size);
    if (matrix_stored_codes(matrix) > LIMIT_ELEMENTS)
        return fail_as(err, ERROR_LIMIT, "with its padding it is past the limit of %" PRIu64 " elements",
                       LIMIT_ELEMENTS);
    const struct {
        const char *key;
        uint64_t value;
    } implied[] = {
        {"qmax", (1U << (bits - 1)) - 1},
        {"rows", matrix->rows},
        {"inner", matrix->columns},
        {"n_groups", matrix->groups},
        {"padded_inner", matrix->groups * matrix->group_size},
        {"code_count", matrix_stored_codes(matrix)},
    };
    for (size_t i = 0; i < COUNT_OF(implied); i++) {
        if (!matrix_expect_member(state, implied[i].key, implied[i].value, err))
            return false;
    }
    return true;
}

static bool parse_entry(SymmetricMatrix *matrix, const json_t *entry, Error *err)
{
    const json_t *kind = json_object_get(entry, "kind");
    const bool is_linear = json_string_is(kind, "linear");
    if (!is_linear && !json_string_is(kind, "conv2d"))
        return json_unexpected(entry, "kind", "linear or conv2d", err);
    const json_t *state = json_get_object(entry, "quant_state", err);
    if (!state || !parse_state(matrix, state, err))
        return false;
    const unsigned rank = is_linear ? 2 : 4;
    if (matrix->shape.rank == rank)
        return true;
    return json_unexpected(state, "original_shape", is_linear ? "rank 2 for linear" : "rank 4 for conv2d", err);
}

/* Tests whether an array could be one part of a layer. `suffix` is the array's name after the layer's and its dot. */
typedef bool Role(const Array *array, const char *suffix, const SymmetricMatrix *matrix);

static bool is_codes(const Array *array, const char *suffix, const SymmetricMatrix *matrix)
{
    (void)suffix;
    (void)matrix;
    return array->type == TYPE_U8 || array->type == TYPE_I8;
}

static bool is_sized_as_scales(const Array *array, const char *suffix, const SymmetricMatrix *matrix)
{
    return TYPES_FLOAT & TYPE_BIT(array->type) && shape_elements(&array->shape) == matrix->rows * matrix->groups &&
           strcmp(suffix, "bias");
}

static bool is_named_as_scales(const Array *array, const char *suffix, const SymmetricMatrix *matrix)
{
    return is_sized_as_scales(array, suffix, matrix) && strstr(suffix, "scale") && !strstr(suffix, "act") &&
           !strstr(suffix, "input");
}

typedef struct {
    SymmetricMatrix *matrix;
    const char *prefix;
    List arrays; /* those under the prefix */
} Layer;

/* Returns how many arrays have the role, and sets `*last` if any do. */
static size_t count_role(const Layer *layer, Role *role, Array **last)
{
    size_t count = 0;
    list_each (Array, array, &layer->arrays) {
        if (role(array, array->name + strlen(layer->prefix), layer->matrix)) {
            *last = array;
            count++;
        }
    }
    return count;
}

static bool take(Array *array, Error *err)
{
    if (array->is_taken)
        return array_fail(array, err, "it belongs to two layers");
    array->is_taken = true;
    return true;
}

static bool take_codes(const Layer *layer, Error *err)
{
    SymmetricMatrix *matrix = layer->matrix;
    Array *codes = NULL;
    const size_t count = count_role(layer, is_codes, &codes);
    if (count != 1)
        return fail(err, "%zu U8 or I8 tensors are named %s*; expected one, for its codes", count, layer->prefix);
    const uint64_t bytes = div_ceil(matrix_stored_codes(matrix) * matrix->bits, 8);
    if (codes->span.bytes != bytes || (codes->shape.rank != 1 && codes->shape.dims[0] != matrix->rows))
        return array_fail(codes, err,
                          "its shape is %s; expected %" PRIu64 " bytes of codes, flat or in %" PRIu64 " rows",
                          shape_text(&codes->shape).text, bytes, matrix->rows);
    matrix->codes = codes->span;
    return take(codes, err);
}

static Shape squeeze(const Shape *shape)
{
    Shape squeezed = {0};
    for (unsigned i = 0; i < shape->rank; i++) {
        if (shape->dims[i] != 1)
            squeezed.dims[squeezed.rank++] = shape->dims[i];
    }
    return squeezed;
}

static bool take_scales(const Layer *layer, Error *err)
{
    SymmetricMatrix *matrix = layer->matrix;
    Array *scales = NULL;
    const size_t count = count_role(layer, is_sized_as_scales, &scales);
    if (count != 1 && count_role(layer, is_named_as_scales, &scales) != 1)
        return fail(err, "%zu float tensors named %s* could be its %" PRIu64 " scales; expected one", count,
                    layer->prefix, matrix->rows * matrix->groups);
    const Shape found = squeeze(&scales->shape);
    const Shape expected = SHAPE(matrix->rows, matrix->groups);
    if (found.rank > 1 && !shape_equal(&found, &expected))
        return array_fail(scales, err, "its shape is %s; expected scales that are flat or %s",
                          shape_text(&scales->shape).text, shape_text(&expected).text);
    matrix->scales = *scales;
    return take(scales, err);
}

typedef struct {
    List sorted; /* the store's arrays */
    NameTable seen;
    Arena *arena, *scratch;
} Finder;

/* A layer whose name lies under another's is refused for its codes, so no array is walked over many times. */
static SymmetricMatrix *find_layer(Finder *finder, const json_t *entry, const char *name, Error *err)
{
    if (names_get(&finder->seen, name))
        return fail_null(err, "it is a duplicate: another layer has that name");
    SymmetricMatrix *matrix = arena_new(finder->arena, SymmetricMatrix, err);
    const char *prefix = arena_printf(finder->scratch, err, "%s.", name);
    if (!matrix || !prefix || !names_put(&finder->seen, finder->scratch, name, name, err))
        return NULL;
    matrix->name = arena_printf(finder->arena, err, "%s.weight", name);
    if (!matrix->name || !parse_entry(matrix, entry, err))
        return NULL;
    const Layer layer = {.matrix = matrix, .prefix = prefix, .arrays = store_arrays_under(&finder->sorted, prefix)};
    if (!take_codes(&layer, err) || !take_scales(&layer, err))
        return NULL;
    return matrix;
}

bool cellpose_find_layers(const json_t *replacements, const char *path, Store *store, List *matrices, Arena *arena,
                          Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    Finder finder = {.arena = arena, .scratch = &scratch};
    if (!store_sort(store, &finder.sorted, &scratch, err))
        return false;
    for (size_t i = 0; i < json_array_size(replacements); i++) {
        const json_t *entry = json_array_get(replacements, i);
        const char *name = json_get_string(entry, "name", err);
        if (!name)
            return fail_in_file(err, "%s: replacement %zu", path, i);
        const SymmetricMatrix *matrix = find_layer(&finder, entry, name, err);
        if (!list_push(matrices, arena, matrix, err))
            return fail_in_file(err, "%s: layer %s", path, name);
    }
    list_each (const Array, array, &store->arrays) {
        if (is_codes(array, NULL, NULL) && !array->is_taken)
            return array_fail(array, err, "it looks like codes, but belongs to no layer of %s", path);
    }
    return true;
}
