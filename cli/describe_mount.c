/* Describes a mounted model for `qfs info`, from the manifests in the mount. */
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "cli/description.h"
#include "cli/summary.h"
#include "io/folder.h"
#include "io/local_storage.h"
#include "program/mounts.h"

bool find_mounted_source(const char *path, char source[PATH_MAX])
{
    char real_path[PATH_MAX];
    if (!realpath(path, real_path))
        return false;
    if (mounts_find(real_path, source))
        return true;
    char *parent = dirname(real_path);
    return text_ends_with(parent, "/variants") && mounts_find(dirname(parent), source);
}

/* A manifest gives a "dtype" only for integers and booleans. */
static unsigned integer_bytes_of(const json_t *entry)
{
    const json_t *dtype = json_member(entry, "dtype");
    for (ElementType type = 0; type < TYPE_UNKNOWN; type++) {
        if (element_traits[type].numpy_name && json_string_is(dtype, element_traits[type].numpy_name))
            return element_traits[type].bytes;
    }
    return 0;
}

static bool count_entry(Summary *summary, const json_t *entry, Error *err)
{
    const char *encoding = json_get_string(entry, "encoding", err);
    if (!encoding)
        return false;
    Shape shape;
    if (!shape_from_json(entry, "shape", &shape, err))
        return false;
    int64_t stored_bytes;
    if (!json_get_int(entry, "stored_bytes", 0, INT64_MAX, &stored_bytes, err))
        return false;
    const CountedTensor counted = {
        .encoding = encoding,
        .parameters = shape_elements(&shape),
        .stored_bytes = (uint64_t)stored_bytes,
        .integer_bytes = integer_bytes_of(entry),
    };
    return summary_count(summary, &counted, err);
}

static bool put_totals(json_t *object, json_t *entries, Arena *arena, Error *err)
{
    Summary summary = {.arena = arena};
    const char *name;
    json_t *entry;
    json_object_foreach (entries, name, entry) {
        if (!count_entry(&summary, entry, err))
            return false;
    }
    return summary_put(&summary, object, err);
}

static json_t *read_manifest(OpenState *open_state, const char *path, Arena *arena, Error *err)
{
    const Folder *folder = folder_open(open_state, &local_storage, path, arena, err);
    if (!folder)
        return NULL;
    return folder_json(folder, "manifest.json", arena, err);
}

/* A variant that cannot be opened costs only its own totals. */
static bool add_variant_totals(OpenState *open_state, const char *mount_path, json_t *variant, Error *err)
{
    if (json_member(variant, "error"))
        return true;
    AUTO_ARENA Arena scratch = {0};
    const char *relative_path = json_get_string(variant, "path", err);
    if (!relative_path)
        return false;
    const char *path = text_join_path(&scratch, mount_path, relative_path, err);
    if (!path)
        return false;
    Error problem;
    const json_t *manifest = read_manifest(open_state, path, &scratch, &problem);
    if (!manifest)
        return json_put(variant, "error", json_printable(problem.text), err);
    return put_totals(variant, json_member(manifest, "tensors"), &scratch, err);
}

/* A pipeline lists its adapters in the components that they change. */
static const json_t *find_adapters(const json_t *model)
{
    const json_t *adapters = json_member(model, "adapters");
    const json_t *components = json_member(model, "components");
    for (size_t i = 0; !adapters && i < json_array_size(components); i++)
        adapters = find_adapters(json_array_get(components, i));
    return adapters;
}

/* Puts the totals in the place of the manifest's list of tensors, if it has one. */
static bool replace_tensors(json_t *manifest, Arena *arena, Error *err)
{
    AUTO_JSON json_t *entries = json_incref(json_member(manifest, "tensors"));
    if (!entries)
        return true;
    json_object_del(manifest, "tensors");
    return put_totals(manifest, entries, arena, err);
}

static bool check_options(const Options *options, const char *path, Error *err)
{
    const char *unusable = options->open.verify ? "verify" : options_first_choice(options);
    if (!unusable)
        return true;
    return fail_as(err, ERROR_MISUSE, "%s is a mounted model, so the option %s cannot apply; give it to mount.qfs",
                   path, unusable);
}

bool describe_mount(Invocation *call, const char *path, const char *source, Description *description, Error *err)
{
    if (!check_options(call->options, path, err))
        return false;
    Runtime *runtime = runtime_create(&call->options->runtime, call->arena, err);
    if (!runtime)
        return false;
    OpenState *open_state = open_state_create(runtime, &call->options->open, call->arena, err);
    if (!open_state)
        return false;
    json_t *manifest = read_manifest(open_state, path, call->arena, err);
    if (!manifest || !replace_tensors(manifest, call->arena, err))
        return false;

    const json_t *variants = json_member(manifest, "variants");
    for (size_t i = 0; i < json_array_size(variants); i++) {
        if (!add_variant_totals(open_state, path, json_array_get(variants, i), err))
            return false;
    }
    if (!json_put(manifest, "mounted", json_printable(source), err))
        return false;

    const char *format = json_get_string(manifest, "format", err);
    *description = (Description){.json = manifest, .format = format, .adapters = find_adapters(manifest)};
    return format != NULL;
}
