/* The public functions for contexts and models. */
#include "lib/api/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/fork.h"
#include "io/local_storage.h"
#include "lib/api/storage.h"
#include "lib/jobs/sides.h"
#include "lib/manifest.h"

struct qfs_context {
    Arena arena;
    Runtime *runtime;
    atomic_size_t users; /* its creator, and each open model */
};

void qfs_context_free(qfs_context *context)
{
    if (!context)
        return;
    const size_t earlier_users = atomic_fetch_sub(&context->users, 1);
    if (earlier_users > 1)
        return;
    arena_free(&context->arena);
    free(context);
}

static bool start_context(qfs_context *context, const char *text, Error *err)
{
    Options options = options_default();
    context->users = 1;
    if (options_parse(&options, text ? text : "", OPTIONS_RUNTIME, NULL, NULL, err))
        context->runtime = runtime_create(&options.runtime, &context->arena, err);
    options_free(&options);
    return context->runtime != NULL;
}

qfs_context *qfs_context_new(const char *options, qfs_error *error)
{
    Call call;
    call_begin(&call);
    qfs_context *context = calloc(1, sizeof *context);
    const bool is_started = context ? start_context(context, options, &call.err) : fail_memory(&call.err);
    if (call_end(&call, is_started, error))
        return context;
    qfs_context_free(context);
    return NULL;
}

void qfs_close(qfs_model *model)
{
    if (!model)
        return;
    arena_free(&model->arena);
    options_free(&model->options);
    qfs_context_free(model->context);
    free(model);
}

/* What a caller asks to have opened. */
typedef struct {
    const qfs_storage *storage; /* NULL for the filesystem */
    const char *source, *options;
    bool is_side;
    const char *variant; /* one of those that the source stands for as a candidate, or NULL */
} Request;

/* Fills `options`, which must outlive the arena. */
static Catalog *open_catalog(const qfs_context *context, const Request *request, Options *options, Arena *arena,
                             Error *err)
{
    if (!context || !request->source)
        return as_null(fail_as(err, ERROR_MISUSE, "the %s is NULL", request->source ? "context" : "source"));
    const Storage *storage = request->storage ? storage_adapt(request->storage, arena, err) : &local_storage;
    if (!storage)
        return NULL;
    const char *text = request->options ? request->options : "";
    if (!options_parse(options, text, OPTIONS_MODEL, NULL, NULL, err))
        return NULL;
    options->are_shared = request->is_side;
    if (request->variant && options->variant)
        return as_null(fail_as(err, ERROR_MISUSE, "the variant is %s, but the options have variant=%s too",
                               request->variant, options->variant));
    if (request->variant) {
        options->variant = arena_printf(&options->arena, err, "%s", request->variant);
        if (!options->variant)
            return NULL;
    }
    return catalog_open(context->runtime, storage, request->source, options, arena, err);
}

static const char *name_source(qfs_model *model, const Request *request, Error *err)
{
    const Catalog *catalog = model->catalog;
    if (!request->variant)
        return arena_printf(&model->arena, err, "%s", request->source);
    if (!catalog_has_variant(catalog, request->variant))
        return as_null(fail_file(err, ERROR_NOT_FOUND, "%s has no variant %s", request->source, request->variant));
    return folder_path_of(catalog->location->folder, catalog_top_file(catalog), &model->arena, err);
}

static bool fill_model(qfs_model *model, const Request *request, Error *err)
{
    Arena *arena = &model->arena;
    model->lock = fork_safe_mutex(arena, err);
    if (!model->lock)
        return false;
    model->catalog = open_catalog(model->context, request, &model->options, arena, err);
    if (!model->catalog)
        return false;
    if (!catalog_require_top(model->catalog, "name one variant's file, or pass the option variant=NAME", err))
        return false;
    model->source = name_source(model, request, err);
    if (!model->source)
        return false;
    /* The size of the shards changes the files, though no value. */
    const uint64_t fingerprint = model->catalog->fingerprint + model->options.open.shard_bytes;
    snprintf(model->fingerprint, sizeof model->fingerprint, "%016" PRIx64, fingerprint);
    snprintf(model->local_fingerprint, sizeof model->local_fingerprint, "%016" PRIx64,
             fingerprint ^ model->catalog->open_state->inodes_hash);
    json_t *warnings = json_keep(arena, json_array(), err);
    model->warnings = warnings;
    return warnings && listing_warnings(model->catalog->top, warnings, err);
}

static qfs_model *open_model(qfs_context *context, const Request *request, qfs_error *error)
{
    Call call;
    call_begin(&call);
    qfs_model *model = malloc(sizeof *model);
    if (!model) {
        call_end(&call, fail_memory(&call.err), error);
        return NULL;
    }
    *model = (qfs_model){.context = context, .options = options_default()};
    if (context)
        context->users++;
    if (call_end(&call, fill_model(model, request, &call.err), error))
        return model;
    qfs_close(model);
    return NULL;
}

qfs_model *qfs_open_in(qfs_context *context, const qfs_storage *storage, const char *source, const char *options,
                       qfs_error *error)
{
    return open_model(context, &(Request){.storage = storage, .source = source, .options = options}, error);
}

qfs_model *qfs_open_side(qfs_context *context, const qfs_storage *storage, const char *source, const char *options,
                         qfs_error *error)
{
    return qfs_open_variant(context, storage, source, options, NULL, error);
}

qfs_model *qfs_open_variant(qfs_context *context, const qfs_storage *storage, const char *source, const char *options,
                            const char *variant, qfs_error *error)
{
    const Request request = {
        .storage = storage, .source = source, .options = options, .is_side = true, .variant = variant};
    return open_model(context, &request, error);
}

static bool list_variants(const Catalog *catalog, const Catalog *original, qfs_add_variant *add, void *listing,
                          Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    List names = {0};
    if (!sides_list_variants(catalog, original, &names, &scratch, err))
        return false;
    list_each (const char, name, &names) {
        if (!add(listing, name))
            return fail_as(err, ERROR_CANCELLED, "listing the variants was cancelled");
    }
    return true;
}

bool qfs_list_variants(qfs_context *context, const qfs_storage *storage, const char *source, const char *options,
                       const qfs_model *original, qfs_add_variant *add, void *listing, qfs_error *error)
{
    Call call;
    call_begin(&call);
    const Request request = {.storage = storage, .source = source, .options = options, .is_side = true};
    Options parsed = options_default();
    Arena arena = {0};
    const Catalog *catalog = open_catalog(context, &request, &parsed, &arena, &call.err);
    const bool is_listed = catalog && list_variants(catalog, original->catalog, add, listing, &call.err);
    arena_free(&arena);
    options_free(&parsed);
    return call_end(&call, is_listed, error);
}

qfs_model *qfs_open(qfs_context *context, const char *source, const char *options, qfs_error *error)
{
    return qfs_open_in(context, NULL, source, options, error);
}

static void free_part(void *arena)
{
    arena_free(arena);
    free(arena);
}

static void *make_and_keep(qfs_model *model, MakePart *make, const void *recipe, Error *err)
{
    Arena *arena = malloc(sizeof *arena);
    if (!arena)
        return as_null(fail_memory(err));
    *arena = arena_within(&model->arena);
    void *part = make(model, recipe, arena, err);
    if (!part) {
        free_part(arena);
        return NULL;
    }
    if (!arena_adopt(&model->arena, arena, free_part, err))
        return NULL;
    return part;
}

void *model_once(qfs_model *model, void *_Atomic *slot, MakePart *make, const void *recipe, Error *err)
{
    if (*slot)
        return *slot;
    pthread_mutex_lock(model->lock);
    if (!*slot)
        *slot = make_and_keep(model, make, recipe, err);
    void *part = *slot;
    pthread_mutex_unlock(model->lock);
    return part;
}

bool model_require_checkpoint(const qfs_model *model, Error *err)
{
    const Model *top = model->catalog->top;
    if (top->checkpoint)
        return true;
    return fail_file(err, ERROR_UNSUPPORTED, "%s has no faithful checkpoint: %s", top->folder->path,
                     top->checkpoint_error);
}

static void *make_manifest(qfs_model *model, const void *recipe, Arena *arena, Error *err)
{
    (void)recipe;
    AUTO_ARENA Arena scratch = {0};
    List listing = {0};
    const Model *top = model->catalog->top;
    if (!listing_make(top, &listing, &scratch, err))
        return NULL;
    char *text = manifest_write(model->catalog, top, &listing, err);
    if (!text)
        return NULL;
    return arena_adopt(arena, text, free, err);
}

const char *qfs_manifest(qfs_model *model, qfs_error *error)
{
    Call call;
    call_begin(&call);
    const char *text = model_once(model, &model->parts[PART_MANIFEST], make_manifest, NULL, &call.err);
    call_end(&call, text, error);
    return text;
}

const char *qfs_source(const qfs_model *model)
{
    return model->source;
}

const char *qfs_fingerprint(const qfs_model *model)
{
    return model->fingerprint;
}

const char *qfs_local_fingerprint(const qfs_model *model)
{
    return model->local_fingerprint;
}

size_t qfs_warning_count(const qfs_model *model)
{
    return json_array_size(model->warnings);
}

const char *qfs_warning_code(const qfs_model *model, size_t index)
{
    return json_string_value(json_object_get(json_array_get(model->warnings, index), "code"));
}

const char *qfs_warning_message(const qfs_model *model, size_t index)
{
    return json_string_value(json_object_get(json_array_get(model->warnings, index), "message"));
}
