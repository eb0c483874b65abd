#include "formats/layouts/symmetric/manifest.h"

#include <string.h>

#include "base/scope.h"
#include "io/checksum.h"

enum { HEAD_BYTES = 4096 };

static bool mentions(const char *text, size_t size, const char *word)
{
    return word && memmem(text, size, word, strlen(word));
}

static Probe find_hint(const Signature *signature, const Source *source, Error *err)
{
    char head[HEAD_BYTES];
    if (!signature || source->size <= sizeof head)
        return PROBE_YES;
    if (!source_read(source, 0, head, sizeof head, err))
        return error_is_transient(err) ? PROBE_FAILED : PROBE_NO;
    for (size_t i = 0; i < COUNT_OF(signature->hints); i++) {
        if (mentions(head, sizeof head, signature->hints[i]))
            return PROBE_YES;
    }
    return PROBE_NO;
}

static bool has_proof(const Signature *signature, const char *text, size_t size)
{
    if (!signature)
        return true;
    for (size_t i = 0; i < COUNT_OF(signature->proofs); i++) {
        if (mentions(text, size, signature->proofs[i][0]) && mentions(text, size, signature->proofs[i][1]))
            return true;
    }
    return false;
}

/* If a file is past the limit, only its start is searched for proof. */
static Probe read_and_parse(ManifestSearch *search, const Source *source, Manifest *manifest, Error *err)
{
    const bool fits = size_add(search->bytes_read, source->size) <= LIMIT_JSON_BYTES;
    const size_t size = fits ? source->size : min_u64(source->size, HEAD_BYTES);
    search->bytes_read += size;
    AUTO_FREE char *text = malloc(size + 1);
    if (!text) {
        (void)fail_memory(err);
        return PROBE_FAILED;
    }
    if (!source_read(source, 0, text, size, err))
        return PROBE_FAILED;
    if (!has_proof(search->signature, text, size))
        return PROBE_NO;
    if (!fits) {
        error_set_file(err, ERROR_LIMIT,
                       "%s: its %" PRIu64 " bytes take the manifests past the limit of %" PRIu64 " bytes of JSON",
                       source->path, source->size, LIMIT_JSON_BYTES);
        return PROBE_FAILED;
    }
    manifest->json = json_parse(text, size, JSON_UNIQUE_KEYS, err);
    if (!manifest->json) {
        error_prefix_file(err, "%s", source->path);
        return PROBE_FAILED;
    }
    return json_keep(manifest->arena, manifest->json, err) ? PROBE_YES : PROBE_FAILED;
}

Probe manifest_sniff(ManifestSearch *search, const Folder *folder, const char *name, Manifest *manifest, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const Source *source = folder_source(folder, name, CONTENT_PARSED, &scratch, err);
    manifest->name = name;
    if (!source)
        return search->signature && !error_is_transient(err) ? PROBE_NO : PROBE_FAILED;
    const Probe hinted = find_hint(search->signature, source, err);
    return hinted == PROBE_YES ? read_and_parse(search, source, manifest, err) : hinted;
}

static bool parse_file_entry(const json_t *entry, bool needs_sum, const char **name, int64_t *bytes, const char **sum,
                             Error *err)
{
    *name = json_get_string(entry, "file", err);
    if (!*name || !json_get_int(entry, "bytes", 0, INT64_MAX, bytes, err))
        return false;
    if (!**name || strchr(*name, '/') || !strcmp(*name, ".."))
        return json_unexpected(entry, "file", "a plain file name, which cannot lead outside the model's folder", err);
    *sum = json_string_value(json_member(entry, "sha256"));
    if (*sum && strlen(*sum) == SHA256_DIGITS)
        return true;
    *sum = NULL;
    return !needs_sum || json_unexpected(entry, "sha256", "64 hex digits", err);
}

const Source *manifest_open_file(Model *model, const json_t *entry, const char *where, Content content, Error *err)
{
    const char *name;
    const char *sum = NULL;
    int64_t bytes;
    if (!parse_file_entry(entry, model->open_state->options.verify, &name, &bytes, &sum, err))
        return as_null(fail_in_file(err, "%s", where));
    const Source *source = folder_source(model->folder, name, content, &model->arena, err);
    if (!source)
        return NULL;
    if (source->size != (uint64_t)bytes)
        return as_null(fail_file(
            err, ERROR_DAMAGED, "%s: the file %shas %" PRIu64 " bytes; expected %" PRId64 ", as the manifest says",
            source->path, source->size < (uint64_t)bytes ? "is truncated: it " : "", source->size, bytes));
    if (sum && !checksum_add_sha256(&model->checksums, source, sum, &model->arena, err))
        return NULL;
    return source;
}

bool manifest_keep_labels(Model *model, const json_t *manifest, const char *const *keys, Error *err)
{
    for (; *keys; keys++) {
        json_t *label = json_object_get(manifest, *keys);
        if (json_is_string(label) && !json_put(model->metadata, *keys, json_incref(label), err))
            return false;
    }
    return true;
}
