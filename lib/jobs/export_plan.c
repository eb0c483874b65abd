#include "lib/jobs/export_plan.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "lib/checksums.h"
#include "lib/dense_folder.h"
#include "lib/weights_alone.h"
#include "tensor/plain.h"

static bool has_other_types(const File *shard, ElementType type)
{
    const List extents = file_extents(shard);
    list_each (const Extent, extent, &extents) {
        if (extent->tensor && extent->type != tensor_type_in_view(extent->tensor, type))
            return true;
    }
    return false;
}

static bool add_files(Plan *plan, const List *files, const char *folder, Arena *arena, Error *err)
{
    list_each (const NamedFile, named, files) {
        PlannedFile planned = {
            .name = text_join_path(arena, folder, named->name, err),
            .is_shard = named->is_weights && text_ends_with(named->name, ".safetensors"),
        };
        if (!planned.name || !named_file_open(named, &planned.file, arena, err))
            return false;
        if (!list_push(&plan->files, arena, arena_copy(arena, &planned, sizeof planned, err), err))
            return false;
        plan->bytes += planned.file.size;
        if (planned.is_shard) {
            plan->shards++;
            plan->has_other_types |= has_other_types(&planned.file, plan->format.type);
        }
    }
    return true;
}

static bool add_checkpoint(Plan *plan, const Checkpoint *checkpoint, const char *folder, Arena *arena, Error *err)
{
    List files = {0};
    const DenseFolder dense = {.checkpoint = checkpoint, .format = plan->format};
    if (!dense_folder_list(&dense, &files, arena, err) || !add_files(plan, &files, folder, arena, err))
        return false;
    list_each (const Checkpoint, component, &checkpoint->components) {
        const char *name = listing_file_name(component->name, 0, arena, err);
        if (!name)
            return false;
        const char *subfolder = text_join_path(arena, folder, name, err);
        if (!subfolder || !add_checkpoint(plan, component, subfolder, arena, err))
            return false;
    }
    return true;
}

/* The tensors get no config, since with one beside them they would pass for a whole model. */
static bool add_weights_alone(Plan *plan, const Model *model, const List *listing, Arena *arena, Error *err)
{
    OwnMetadata metadata = {0};
    if (!own_metadata_choose(model, &metadata, arena, err))
        return false;
    plan->omission = metadata.omission;
    List files = {0};
    return weights_alone_list(listing, &metadata, &plan->format, &files, arena, err) &&
           add_files(plan, &files, ".", arena, err);
}

/* Files are written in this order, so that the one that a loader starts from appears last. */
enum { RANK_SHARD, RANK_SIDE_FILE, RANK_CONFIG, RANK_MODEL_INDEX };

static int rank_of(const PlannedFile *planned)
{
    if (planned->is_shard)
        return RANK_SHARD;
    const char *name = text_after_last(planned->name, '/');
    if (!strcmp(name, "model_index.json"))
        return RANK_MODEL_INDEX;
    return !strcmp(name, "config.json") ? RANK_CONFIG : RANK_SIDE_FILE;
}

static int compare_planned(const void *a, const void *b)
{
    const int order = rank_of(a) - rank_of(b);
    return order ? order : strcmp(((const PlannedFile *)a)->name, ((const PlannedFile *)b)->name);
}

static const char *identify(const Catalog *catalog, const JobSettings *settings, const Plan *plan, Error *err)
{
    static const char *const rules[] = {
        [PLAIN_ROUNDED] = "", [PLAIN_LOSSLESS] = " lossless", [PLAIN_AS_STORED] = " keep"};
    const char *line =
        arena_printf(settings->arena, err, "%016" PRIx64 " %s%s%s shard_size=%" PRIu64, catalog->fingerprint,
                     float_views[plan->format.type].torch_name, rules[plan->format.plain],
                     settings->names == NAMES_STORED ? " stored" : "", plan->format.shard_bytes);
    list_each (const char, glob, &settings->globs) {
        if (!line)
            return NULL;
        line = arena_printf(settings->arena, err, "%s only=%s", line, glob);
    }
    return line;
}

static ShardFormat choose_format(const JobSettings *settings, const Model *model)
{
    ShardFormat format = dense_folder_usual_format(model);
    if (settings->dtype != TYPE_UNKNOWN) {
        format.type = settings->dtype;
        format.plain = PLAIN_ROUNDED;
    }
    if (settings->keeps_plain)
        format.plain = PLAIN_AS_STORED;
    if (settings->has_shard_bytes)
        format.shard_bytes = settings->shard_bytes;
    if (settings->is_single_file)
        format.shard_bytes = SINGLE_FILE;
    return format;
}

static bool find_checksums(Plan *plan, const Model *model, const List *listing, bool is_whole, Arena *arena, Error *err)
{
    /* With the option verify, opening has checked them all. */
    if (model->open_state->options.verify)
        return true;
    if (!checksums_of_model(model, &plan->checksums, arena, err))
        return false;
    checksums_keep_used(&plan->checksums);
    return is_whole || checksums_keep_within(&plan->checksums, listing, err);
}

bool plan_export(const JobModel *model, const JobSettings *settings, Plan *plan, Error *err)
{
    const Model *top = model->catalog->top;
    Arena *arena = settings->arena;
    *plan = (Plan){.format = choose_format(settings, top)};
    List listing = {0};
    const Names names = settings->names ? settings->names : NAMES_CHECKPOINT;
    if (!selection_list(top, model->source, names, &listing, arena, err))
        return false;
    const size_t all_tensors = listing.count;
    if (!selection_apply(&settings->globs, model->source, &listing, err))
        return false;
    if (!find_checksums(plan, top, &listing, listing.count == all_tensors, arena, err))
        return false;

    plan->is_model = settings->names != NAMES_STORED && !settings->globs.count && !settings->is_single_file;
    const bool has_files = plan->is_model ? add_checkpoint(plan, top->checkpoint, ".", arena, err)
                                          : add_weights_alone(plan, top, &listing, arena, err);
    if (!has_files)
        return false;
    list_sort(&plan->files, compare_planned);
    plan->identity = identify(model->catalog, settings, plan, err);
    return plan->identity;
}
