/* The GGUF models of an Ollama store. Each is a variant, with the adapter and the projector that its manifest lists. */
#include "io/ollama.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "formats/format.h"
#include "formats/layouts/gguf/variants.h"
#include "io/checksum.h"

extern const Format gguf_format;

static const char layer_prefix[] = "application/vnd.ollama.image.";
static const char digest_prefix[] = "sha256:";

static Probe probe(Location *location, Error *err)
{
    (void)err;
    location->format_name = gguf_format.name;
    if (!ollama_is_store(location->folder))
        return PROBE_NO;
    if (location->file && !text_starts_with(location->file, "manifests/"))
        return PROBE_NO;
    return PROBE_YES;
}

static bool list_variants(Location *location, List *variants, Error *err)
{
    List models = {0};
    if (!ollama_list(location->folder, &models, location->arena, err))
        return false;
    list_each (const OllamaModel, model, &models) {
        if (location->file && strcmp(location->file, model->manifest))
            continue;
        Variant variant = {.name = model->name};
        if (!list_push(&variant.files, location->arena, model->manifest, err))
            return false;
        const Variant *kept = arena_copy(location->arena, &variant, sizeof variant, err);
        if (!list_push(variants, location->arena, kept, err))
            return false;
    }
    return true;
}

/* Returns the hex digits of a well-formed digest, or else NULL. */
static const char *digits_of(const char *digest)
{
    if (!text_starts_with(digest, digest_prefix))
        return NULL;
    const char *hex = digest + strlen(digest_prefix);
    if (strlen(hex) != SHA256_DIGITS || strspn(hex, "0123456789abcdef") != SHA256_DIGITS)
        return NULL;
    return hex;
}

static const char *find_blob(const Location *location, const json_t *layer, Error *err)
{
    const char *digest = json_get_string(layer, "digest", err);
    if (!digest)
        return NULL;
    const char *hex = digits_of(digest);
    if (!hex)
        return as_null(json_unexpected(layer, "digest", "sha256: and 64 hex digits", err));
    AUTO_ARENA Arena scratch = {0};
    const Folder *blobs = folder_enter(location->folder, "blobs", &scratch, err);
    if (!blobs)
        return NULL;
    /* Older stores have a colon in a blob's name. */
    const char separator = folder_has(blobs, digest) ? ':' : '-';
    const char *name = arena_printf(location->arena, err, "blobs/sha256%c%s", separator, hex);
    if (!name)
        return NULL;
    const Source *blob = folder_source(location->folder, name, CONTENT_PARSED, &scratch, err);
    int64_t size;
    if (!blob || !json_get_int_or(layer, "size", 0, INT64_MAX, (int64_t)blob->size, &size, err))
        return NULL;
    if (blob->size != (uint64_t)size)
        return as_null(fail_file(err, ERROR_DAMAGED,
                                 "%s has %" PRIu64 " bytes; expected %" PRId64 ", so pull the model again", blob->path,
                                 blob->size, size));
    return name;
}

static bool is_of_kind(const json_t *layer, const char *kind)
{
    const char *type = json_string_value(json_member(layer, "mediaType"));
    return type && text_starts_with(type, layer_prefix) && !strcmp(type + strlen(layer_prefix), kind);
}

static bool search_manifest(const Location *location, const json_t *manifest, const char *kind, const char **name,
                            Error *err)
{
    const json_t *layers = json_member(manifest, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        if (!is_of_kind(layer, kind))
            continue;
        if (*name)
            return fail_as(err, ERROR_UNSUPPORTED, "it has several %s layers; expected one", kind);
        *name = find_blob(location, layer, err);
        if (!*name)
            return false;
    }
    if (!*name && !strcmp(kind, "model"))
        return fail_as(err, ERROR_UNSUPPORTED,
                       "it has no GGUF model layer, as a cloud model or one in separate tensors has none");
    return true;
}

/* Sets `*name` to the blob, or to NULL if there is no layer of that kind. */
static bool find_layer(const Location *location, const Variant *variant, const char *kind, const char **name,
                       Error *err)
{
    AUTO_ARENA Arena scratch = arena_within(location->arena);
    const char *file = variant->files.items[0];
    *name = NULL;
    const json_t *manifest = folder_json(location->folder, file, &scratch, err);
    if (manifest && search_manifest(location, manifest, kind, name, err))
        return true;
    if (!err->names_file)
        error_prefix_file(err, "%s/%s", location->folder->path, file);
    return false;
}

static bool check_variant(Location *location, const Variant *variant, Error *err)
{
    AUTO_ARENA Arena scratch = arena_within(location->arena);
    GgufFiles files = {0};
    Location own = {.arena = &scratch, .folder = location->folder};
    return find_layer(&own, variant, "model", &files.first_seen, err) &&
           gguf_format.check_variant(&own, &(Variant){.context = &files}, err);
}

/* A blob's name is a hash, so the title is the model's: NAME-TAG, less any host and user. */
static const char *make_title(const Variant *variant, Arena *arena, Error *err)
{
    char *title = arena_printf(arena, err, "%s", text_after_last(variant->name, '/'));
    if (title)
        *strrchr(title, ':') = '-';
    return title;
}

static bool open_variant(Model *model, Location *location, const Variant *variant, Error *err)
{
    model->title = make_title(variant, &model->arena, err);
    if (!model->title)
        return false;
    GgufFiles files = {0};
    return find_layer(location, variant, "model", &files.first_seen, err) &&
           gguf_format.open(model, location, &(Variant){.context = &files}, err);
}

static bool find_companions(Location *location, const Variant *variant, Companions *found, Error *err)
{
    return find_layer(location, variant, "adapter", &found->adapter, err) &&
           find_layer(location, variant, "projector", &found->projector, err);
}

const Format ollama_format = {
    .probe = probe,
    .open = open_variant,
    .list_variants = list_variants,
    .check_variant = check_variant,
    .find_companions = find_companions,
};
