#include "cli/export_plan.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "lib/dense_folder.h"
#include "program/log.h"

static bool add_files(Plan *plan, const List *files, const char *folder, Arena *arena, Error *err)
{
    list_each (const NamedFile, named, files) {
        Planned planned = {text_join_path(arena, folder, named->name, err),
                           .is_shard = named->is_weights && text_ends_with(named->name, ".safetensors")};
        if (!planned.name || !named_file_open(named, &planned.file, arena, err) ||
            !list_push(&plan->files, arena, arena_copy(arena, &planned, sizeof planned, err), err))
            return false;
        plan->bytes += planned.file.size;
        plan->shards += planned.is_shard;
    }
    return true;
}

static bool add_checkpoint(Plan *plan, const Checkpoint *checkpoint, const char *folder, Arena *arena, Error *err)
{
    List files = {0};
    if (!dense_folder_list(&(DenseFolder){checkpoint, plan->format}, &files, arena, err) ||
        !add_files(plan, &files, folder, arena, err))
        return false;
    list_each (const Checkpoint, component, &checkpoint->components) {
        const char *name = listing_file_name(component->name, 0, arena, err);
        const char *subfolder = name ? text_join_path(arena, folder, name, err) : NULL;
        if (!subfolder || !add_checkpoint(plan, component, subfolder, arena, err))
            return false;
    }
    return true;
}

/* With a config beside them, they would pass for a model. */
static bool add_weights_alone(Plan *plan, const List *listing, Arena *arena, Error *err)
{
    Checkpoint checkpoint = {arena, .weights_stem = "model"};
    List files = {0};
    list_each (const Listed, listed, listing) {
        if (!checkpoint_add(&checkpoint, listed->name, listed->tensor, err))
            return false;
    }
    return (listing->count || fail(err, "the model has no tensors")) &&
           shards_add(&files, &checkpoint, &plan->format, arena, err) && add_files(plan, &files, ".", arena, err);
}

static void warn_of_rounding(const List *listing, ElementType type)
{
    static const ElementType plain[] = {TYPE_F64, TYPE_F32, TYPE_F16, TYPE_BF16};
    for (size_t i = 0; type != TYPE_F32 && i < COUNT_OF(plain); i++) {
        uint64_t all = 0, rounded = 0;
        list_each (const Listed, listed, listing) {
            const uint64_t elements = shape_elements(&listed->tensor->shape);
            all += elements;
            rounded += strcmp(listed->tensor->encoding, element_traits[plain[i]].encoding) ? 0 : elements;
        }
        if (plain[i] != type && rounded > all / 2)
            log_line(LOG_WARNING,
                     "the model is %s, which the default dtype rounds to %s; --dtype keep or --dtype fp32 would not",
                     element_traits[plain[i]].encoding, float_views[type].folder);
    }
}

static int rank_of(const Planned *planned)
{
    const char *slash = strrchr(planned->name, '/'), *name = slash ? slash + 1 : planned->name;
    return !planned->is_shard + !strcmp(name, "config.json") + 2 * !strcmp(name, "model_index.json");
}

static int compare_planned(const void *a, const void *b)
{
    const int order = rank_of(a) - rank_of(b);
    return order ? order : strcmp(((const Planned *)a)->name, ((const Planned *)b)->name);
}

/* qfs.dask.export writes the same for the same files, so either can finish what the other began. */
static const char *identify(const Invocation *call, const Catalog *catalog, const Plan *plan, Error *err)
{
    const char *line = arena_printf(call->arena, err, "%016" PRIx64 " %s%s%s", catalog->fingerprint,
                                    float_views[plan->format.type].torch_name, call->keeps_plain ? " keep" : "",
                                    call->names == NAMES_STORED ? " stored" : "");
    list_each (const char, glob, &call->globs)
        line = line ? arena_printf(call->arena, err, "%s only=%s", line, glob) : NULL;
    return line;
}

bool plan_export(const Invocation *call, const Catalog *catalog, Plan *plan, Error *err)
{
    const Model *model = catalog->top;
    const bool has_default_type = call->dtype == TYPE_UNKNOWN;
    *plan = (Plan){{has_default_type ? dense_folder_usual_type(model) : call->dtype, call->keeps_plain,
                    call->wants_single_file ? SINGLE_FILE : call->options->tenant.shard_bytes}};
    List listing = {0};
    if (!command_list(call, model, call->names ? call->names : NAMES_CHECKPOINT, &listing, err) ||
        !command_select(call, &listing, err))
        return false;
    if (has_default_type && !call->keeps_plain)
        warn_of_rounding(&listing, plan->format.type);
    const bool is_model = call->names != NAMES_STORED && !call->globs.count && !call->wants_single_file;
    if (!(is_model ? add_checkpoint(plan, model->checkpoint, ".", call->arena, err)
                   : add_weights_alone(plan, &listing, call->arena, err)))
        return false;
    list_sort(&plan->files, compare_planned);
    return (plan->identity = identify(call, catalog, plan, err));
}
