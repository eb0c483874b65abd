#include "lib/catalog.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/nearest.h"
#include "base/text.h"
#include "checkpoint/adapters/adapter.h"
#include "checkpoint/blocks.h"
#include "checkpoint/plan.h"
#include "formats/discovery/adapters.h"
#include "formats/discovery/unused_files.h"
#include "io/hub_cache.h"
#include "lib/adapter_option.h"
#include "lib/checksums.h"
#include "lib/overlay.h"

static bool has_layouts(const Model *model)
{
    list_each (const Model, component, &model->components) {
        if (has_layouts(component))
            return true;
    }
    return model->layouts || (model->base && has_layouts(model->base));
}

/* An option that did nothing must not pass for one that worked. */
static bool warn_of_idle_layouts(Model *model, Error *err)
{
    if (!model->open_state->options.layouts.count || has_layouts(model))
        return true;
    return model_warn(model, err, "unused_layout", "%s states its own byte layout, so layout= was ignored",
                      model->folder->path);
}

static bool verify_if_asked(Model *model, Error *err)
{
    if (!model->open_state->options.verify)
        return true;
    AUTO_ARENA Arena scratch = {0};
    List checksums = {0};
    if (!checksums_of_model(model, &checksums, &scratch, err))
        return false;
    if (checksums.count)
        return checksums_verify(&checksums, NULL, err);
    return model_warn(model, err, "nothing_to_verify", "%s has no checksums, so -o verify checked sizes only",
                      model->folder->path);
}

/* Joins an opened model with its base, and plans its checkpoint. */
static bool complete(Model *model, const Model *base, Error *err)
{
    if (base && !overlay_choose_base(model, base, err))
        return false;
    if (model->base && !adapters_check_overlay(model, model->base, err))
        return false;
    list_each (Model, component, &model->components) {
        if (!complete(component, model->base, err))
            return false;
    }
    Error reason;
    model->checkpoint = checkpoint_plan(model, &reason);
    if (!model->checkpoint) {
        if (!error_is_lasting(&reason, err) || !model_withhold_checkpoint(model, err, "%s", reason.text))
            return false;
    }
    return !model->base || overlay_fill(model, err);
}

static bool check_whole(Model *model, Error *err)
{
    if (!blocks_check(model, err))
        return false;
    return verify_if_asked(model, err) && warn_of_idle_layouts(model, err);
}

static Model *open_joined(const Catalog *catalog, Location *location, const Variant *variant, const Model *projector,
                          const List *adapters, Error *err)
{
    Model *model = format_open(catalog->format, location, variant, location->arena, err);
    if (!model)
        return NULL;
    model->projector = projector;
    model->adapters = *adapters;
    if (!adapters->count && !adapters_warn_of_neighbour(model, err))
        return NULL;
    if (!adapter_merge_as_stored(model, err))
        return NULL;
    if (!complete(model, catalog->base, err))
        return NULL;
    if (!adapter_merge_in_checkpoint(model, err))
        return NULL;
    /* A base need not be whole, and is verified as a part of the model that it serves. */
    if (!location->is_companion && !check_whole(model, err))
        return NULL;
    /* The checkpoint is all that mmproj= is for. */
    if (model->projector && !model->checkpoint)
        return as_null(fail_file(err, ERROR_MISUSE, "%s: there is no checkpoint with this mmproj: %s",
                                 model->folder->path, model->checkpoint_error));
    return model;
}

static Location *locate_beside(const Location *location, const char *file, Error *err)
{
    const Source *source = folder_source(location->folder, file, CONTENT_PARSED, location->arena, err);
    if (!source)
        return NULL;
    const Location beside = {.arena = location->arena, .folder = location->folder, .file = file, .source = source};
    return arena_copy(location->arena, &beside, sizeof beside, err);
}

static const Model *open_projector(const Catalog *catalog, Location *location, Error *err);

/* A variant's own adapter is part of the model, so those of the options come after it. */
static bool list_adapters(const Catalog *catalog, const Location *location, const char *own, List *adapters, Error *err)
{
    if (own) {
        Location *beside = locate_beside(location, own, err);
        if (!beside)
            return fail_in(err, "adapter");
        const AppliedAdapter *adapter = adapter_open(beside, 1, err);
        if (!list_push(adapters, location->arena, adapter, err))
            return fail_in(err, "adapter");
    }
    return list_extend(adapters, location->arena, &catalog->adapters, err);
}

/* If the variant's own projector cannot be joined, the language model is shown alone, with a warning. */
static Model *open_with_own_projector(const Catalog *catalog, Location *location, const Variant *variant,
                                      const char *file, const List *adapters, Error *err)
{
    Error problem;
    const Model *projector = open_projector(catalog, locate_beside(location, file, &problem), &problem);
    if (projector) {
        Model *joined = open_joined(catalog, location, variant, projector, adapters, &problem);
        if (joined)
            return joined;
    }
    if (!error_is_lasting(&problem, err))
        return NULL;
    Model *model = open_joined(catalog, location, variant, NULL, adapters, err);
    if (!model)
        return NULL;
    if (!model_warn(model, err, "projector_left_out", "only the language model is shown: %s", problem.text))
        return NULL;
    return model;
}

static Model *open_model(const Catalog *catalog, Location *location, const Variant *variant, Error *err)
{
    Companions own = {0};
    if (catalog->format->find_companions && !catalog->format->find_companions(location, variant, &own, err))
        return NULL;
    List adapters = {0};
    if (!list_adapters(catalog, location, own.adapter, &adapters, err))
        return NULL;
    /* mmproj= wins over a variant's own projector. */
    if (!own.projector || catalog->projector)
        return open_joined(catalog, location, variant, catalog->projector, &adapters, err);
    return open_with_own_projector(catalog, location, variant, own.projector, &adapters, err);
}

/* Records why the variant cannot be opened. Fails for a problem that may pass, which says nothing about the variant. */
static bool keep_error(CatalogEntry *entry, Error *problem)
{
    if (error_is_transient(problem))
        return false;
    Error *copy = malloc(sizeof *copy);
    if (!copy)
        return fail_memory(problem);
    *copy = *problem;
    const Error *none = NULL;
    if (!atomic_compare_exchange_strong(&entry->error, &none, copy))
        free(copy);
    return true;
}

static void free_error(void *entry)
{
    free((void *)((CatalogEntry *)entry)->error);
}

bool catalog_check(const Catalog *catalog, CatalogEntry *entry, Error *err)
{
    if (entry->is_checked)
        return true;
    const bool is_complete = catalog->format->check_variant(catalog->location, entry->variant, err);
    if (!is_complete && !keep_error(entry, err))
        return false;
    entry->is_checked = true;
    return true;
}

static Model *open_entry(const Catalog *catalog, CatalogEntry *entry, Location *location, Error *err)
{
    if (entry->error) {
        *err = *entry->error;
        return NULL;
    }
    Model *model = open_model(catalog, location, entry->variant, err);
    if (model || keep_error(entry, err))
        entry->is_checked = true;
    return model;
}

Model *catalog_load(const Catalog *catalog, CatalogEntry *entry, Arena *arena, Error *err)
{
    Location *location = arena_copy(arena, catalog->location, sizeof *location, err);
    if (!location)
        return NULL;
    Folder *folder = arena_copy(arena, location->folder, sizeof *folder, err);
    if (!folder)
        return NULL;
    folder->kept = &entry->files;
    location->folder = folder;
    location->arena = arena;
    return open_entry(catalog, entry, location, err);
}

static bool fail_with_choices(const Catalog *catalog, ErrorKind kind, const char *problem, Error *err)
{
    error_set_file(err, kind, "%s: %s; the variants are", catalog->location->folder->path, problem);
    list_each (const CatalogEntry, entry, &catalog->entries)
        error_append(err, "%s %s", entry == catalog->entries.items[0] ? "" : ",", entry->variant->name);
    return false;
}

bool catalog_require_top(const Catalog *catalog, const char *advice, Error *err)
{
    return catalog->top || fail_with_choices(catalog, ERROR_MISUSE, advice, err);
}

static int compare_variants(const void *a, const void *b)
{
    return text_compare_natural(((const Variant *)a)->name, ((const Variant *)b)->name);
}

static bool list_entries(Catalog *catalog, Error *err)
{
    Location *location = catalog->location;
    List variants = {0};
    if (!catalog->format->list_variants(location, &variants, err))
        return false;
    if (!variants.count)
        return fail_file(err, ERROR_NOT_FOUND, "%s: no %s files found", location->folder->path,
                         catalog->location->format_name);
    if (variants.count > LIMIT_VARIANTS)
        return fail_file(err, ERROR_LIMIT, "%s: %zu variants are past the limit of %d", location->folder->path,
                         variants.count, LIMIT_VARIANTS);
    list_sort(&variants, compare_variants);
    list_each (const Variant, variant, &variants) {
        CatalogEntry *entry = arena_copy(location->arena, &(CatalogEntry){.variant = variant}, sizeof *entry, err);
        if (!list_push(&catalog->entries, location->arena, entry, err))
            return false;
        if (!arena_adopt(location->arena, entry, free_error, err))
            return false;
        entry->files.arena = arena_child(location->arena, err);
        if (!entry->files.arena)
            return false;
    }
    return true;
}

/* The ending must begin at the start of a word, so that F16 does not match BF16. */
static bool ends_with_words(const char *name, const char *ending)
{
    const size_t length = strlen(name);
    const size_t start = length - min_u64(length, strlen(ending));
    return start && !isalnum((unsigned char)name[start - 1]) && !strcasecmp(name + start, ending);
}

static CatalogEntry *find_holding(const Catalog *catalog, const char *file)
{
    list_each (CatalogEntry, entry, &catalog->entries) {
        list_each (const char, own_file, &entry->variant->files) {
            if (!strcmp(own_file, file))
                return entry;
        }
    }
    return NULL;
}

/* Finds a variant by its whole name, in that case or any; by one of its files; or by an ending that no other has. */
static CatalogEntry *find_named(const Catalog *catalog, const char *name, Error *problem)
{
    CatalogEntry *found = NULL;
    CatalogEntry *by_ending = NULL;
    CatalogEntry *rival = NULL;
    Nearest nearest = {.wanted = name, .compares_endings = true};
    list_each (CatalogEntry, entry, &catalog->entries) {
        const Variant *variant = entry->variant;
        if (!strcmp(variant->name, name) || (!found && !strcasecmp(variant->name, name)))
            found = entry;
        if (!variant->is_auxiliary && ends_with_words(variant->name, name)) {
            if (by_ending)
                rival = entry;
            else
                by_ending = entry;
        }
        nearest_offer(&nearest, variant->name);
    }
    if (!found)
        found = find_holding(catalog, name);
    if (found)
        return found;
    if (rival)
        return as_null(fail_as(problem, ERROR_MISUSE, "both %s and %s end in %s", by_ending->variant->name,
                               rival->variant->name, name));
    if (by_ending)
        return by_ending;
    /* One suggestion is enough, since the message goes on to list all the variants. */
    nearest.best[1].name = NULL;
    error_set(problem, ERROR_NOT_FOUND, "there is no variant %s", name);
    return as_null(nearest_suggest(&nearest, problem));
}

/* The only complete variant goes to the top. If none is complete, the first does, to fail with its reason. */
static bool choose_only_complete(Catalog *catalog, Error *err)
{
    CatalogEntry *first = NULL;
    CatalogEntry *complete_entry = NULL;
    if (catalog->entries.count == 1) {
        catalog->top_entry = catalog->entries.items[0];
        return true;
    }
    list_each (CatalogEntry, entry, &catalog->entries) {
        if (entry->variant->is_auxiliary)
            continue;
        if (!first)
            first = entry;
        if (!catalog_check(catalog, entry, err))
            return false;
        if (entry->error)
            continue;
        /* Several are complete, so the choice is the user's. */
        if (complete_entry)
            return true;
        complete_entry = entry;
    }
    catalog->top_entry = complete_entry ? complete_entry : first;
    return true;
}

/* Sets `top_entry` to the variant that variant= or the named file stands for, or else to the only complete one. */
static bool choose_top_entry(Catalog *catalog, const char *wanted, Error *err)
{
    const char *file = catalog->location->file;
    CatalogEntry *by_file = file ? find_holding(catalog, file) : NULL;
    if (!wanted) {
        catalog->top_entry = by_file;
        return by_file || choose_only_complete(catalog, err);
    }
    Error problem;
    CatalogEntry *by_name = find_named(catalog, wanted, &problem);
    if (!by_name)
        return fail_with_choices(catalog, problem.kind, problem.text, err);
    if (by_file && by_file != by_name) {
        error_set(&problem, ERROR_MISUSE, "the file is not part of variant %s", wanted);
        return fail_with_choices(catalog, problem.kind, problem.text, err);
    }
    catalog->top_entry = by_name;
    return true;
}

static bool open_top(Catalog *catalog, const char *wanted, Error *err)
{
    const Location *location = catalog->location;
    if (!catalog->format->list_variants) {
        if (wanted)
            return fail_file(err, ERROR_MISUSE, "%s: variant=%s was asked for, but this %s model has no variants",
                             location->folder->path, wanted, catalog->location->format_name);
        catalog->top = open_model(catalog, catalog->location, NULL, err);
        return catalog->top != NULL;
    }
    if (!list_entries(catalog, err) || !choose_top_entry(catalog, wanted, err))
        return false;
    if (!catalog->top_entry)
        return true;
    catalog->top = open_entry(catalog, catalog->top_entry, catalog->location, err);
    return catalog->top != NULL;
}

static bool has_config_or_tokenizer(const Folder *folder)
{
    return folder_has(folder, "config.json") || folder_has(folder, "tokenizer.json") ||
           folder_has(folder, "tokenizer_config.json") || folder_has(folder, "tokenizer.model");
}

static const Model *open_base(OpenState *open_state, const Storage *storage, const char *source, bool takes_tensors,
                              Arena *arena, Error *err)
{
    Catalog base = {.open_state = open_state,
                    .location = location_resolve(open_state, storage, source, NULL, arena, err)};
    if (!base.location)
        return NULL;

    base.location->is_companion = true;
    base.location->wants_no_weights = !takes_tensors;
    base.format = format_find(base.location, err);
    if (base.format) {
        if (!open_top(&base, NULL, err) || !catalog_require_top(&base, "name one variant's file", err))
            return NULL;
        return base.top;
    }

    /* A config or a tokenizer without weights is a base too. */
    const Folder *folder = base.location->folder;
    if (!base.location->has_no_model || !has_config_or_tokenizer(folder))
        return NULL;
    Model *model = model_create(open_state, folder, arena, err);
    if (!model)
        return NULL;
    if (!location_config(base.location, &model->config, err) || !complete(model, NULL, err))
        return NULL;
    return model;
}

/* A NULL location fails and leaves `err` alone. */
static const Model *open_projector(const Catalog *catalog, Location *location, Error *err)
{
    Catalog projector = {.open_state = catalog->open_state, .location = location};
    if (!location)
        return NULL;
    location->is_companion = true;
    if (!location->file)
        return as_null(fail_file(err, ERROR_MISUSE, "%s is a folder; expected a GGUF file", location->folder->path));
    projector.format = format_find(projector.location, err);
    if (!projector.format)
        return NULL;
    if (strcmp(projector.location->format_name, "gguf") || strcmp(catalog->location->format_name, "gguf"))
        return as_null(fail_as(err, ERROR_MISUSE, "the model is %s, and this file %s; expected both to be gguf",
                               catalog->location->format_name, projector.location->format_name));
    return open_top(&projector, NULL, err) ? projector.top : NULL;
}

static uint64_t fingerprint_of(const Catalog *catalog)
{
    const OpenOptions *options = &catalog->open_state->options;
    const uint64_t numbers[] = {catalog->open_state->files_hash, (uint64_t)options->f8q8_divisor};
    const char *variant = catalog->top_entry ? catalog->top_entry->variant->name : "";
    uint64_t sum = XXH3_64bits_withSeed(numbers, sizeof numbers, XXH3_64bits(QFS_VERSION, strlen(QFS_VERSION)));
    list_each (const char, layout, &options->layouts)
        sum = XXH3_64bits_withSeed(layout, strlen(layout), sum);
    list_each (const AppliedAdapter, adapter, &catalog->adapters)
        sum = XXH3_64bits_withSeed(&adapter->strength, sizeof adapter->strength, sum);
    return XXH3_64bits_withSeed(variant, strlen(variant), sum);
}

static bool open_companions(Catalog *catalog, const Storage *storage, const Options *options, Error *err)
{
    OpenState *open_state = catalog->open_state;
    Arena *arena = catalog->location->arena;
    if (options->base) {
        /* GGUF names never match a base's, so such a model takes only the config and the side files. */
        const bool takes_tensors = strcmp(catalog->location->format_name, "gguf") != 0;
        catalog->base = open_base(open_state, storage, options->base, takes_tensors, arena, err);
        if (!catalog->base)
            return fail_in(err, "base");
    }
    if (options->mmproj) {
        Location *location = location_resolve(open_state, storage, options->mmproj, NULL, arena, err);
        catalog->projector = open_projector(catalog, location, err);
        if (!catalog->projector)
            return fail_in(err, "mmproj");
    }
    list_each (const char, text, &options->adapters) {
        const AppliedAdapter *adapter = adapter_option_open(open_state, storage, text, arena, err);
        if (!list_push(&catalog->adapters, arena, adapter, err))
            return fail_in(err, "adapter");
    }
    return true;
}

/* `offered` has the files of the folder's variants. */
static bool warn_of_unused_in(Model *model, List *offered, Arena *arena, Error *err)
{
    const List *side_files = model->checkpoint ? &model->checkpoint->files : &(List){0};
    list_each (const CheckpointFile, file, side_files) {
        if (!list_push(offered, arena, file->name, err))
            return false;
    }
    list_each (Model, component, &model->components) {
        if (!warn_of_unused_in(component, &(List){0}, arena, err))
            return false;
    }
    return unused_files_warn(model, offered, err);
}

/* Without a model at the top, an empty one holds the warnings about the folder. */
static bool warn_of_unused_files(Catalog *catalog, Error *err)
{
    const Location *location = catalog->location;
    if (location->file && !text_ends_with(location->file, ".json"))
        return true;
    AUTO_ARENA Arena scratch = {0};
    List offered = {0};
    list_each (const CatalogEntry, entry, &catalog->entries) {
        if (!list_extend(&offered, &scratch, &entry->variant->files, err))
            return false;
    }
    if (catalog->top)
        return warn_of_unused_in(catalog->top, &offered, &scratch, err);
    Model *holder = model_create(catalog->open_state, location->folder, location->arena, err);
    if (!holder)
        return false;
    holder->format = location->format_name;
    catalog->folder_warnings = holder;
    return unused_files_warn(holder, &offered, err);
}

const char *catalog_top_file(const Catalog *catalog)
{
    return catalog->top_entry->variant->files.items[0];
}

bool catalog_has_revision(const Catalog *catalog, const char *revision)
{
    return catalog->location->has_revisions || hub_cache_is_at_revision(catalog->location->folder, revision);
}

bool catalog_has_variant(const Catalog *catalog, const char *variant)
{
    Error ignored;
    return catalog->top_entry && catalog->top_entry == find_named(catalog, variant, &ignored);
}

Catalog *catalog_open(Runtime *runtime, const Storage *storage, const char *source, const Options *options,
                      Arena *arena, Error *err)
{
    OpenState *open_state = open_state_create(runtime, &options->open, arena, err);
    if (!open_state)
        return NULL;
    Location *location = location_resolve(open_state, storage, source, options->revision, arena, err);
    if (!location)
        return NULL;
    Catalog *catalog =
        arena_copy(arena, &(Catalog){.open_state = open_state, .location = location}, sizeof *catalog, err);
    if (!catalog)
        return NULL;
    if (options->revision && !options->are_shared && !catalog_has_revision(catalog, options->revision))
        return as_null(
            fail_file(err, ERROR_MISUSE,
                      "%s: revision=%s was asked for, but this is not that revision's snapshot in the Hugging Face "
                      "cache; name the model as ORG/NAME, or in a URL as hf://ORG/NAME@REVISION",
                      location->folder->path, options->revision));

    location->variant = options->variant;
    location->has_base = options->base != NULL;
    catalog->format = format_find(location, err);
    if (!catalog->format || !open_companions(catalog, storage, options, err))
        return NULL;
    const bool leaves_choice = catalog->format->list_variants && !location->file;
    const char *wanted = leaves_choice || !options->are_shared ? options->variant : NULL;
    if (!open_top(catalog, wanted, err))
        return NULL;
    catalog->fingerprint = fingerprint_of(catalog);
    return warn_of_unused_files(catalog, err) ? catalog : NULL;
}
