/* Finds a manifest among other JSON files, and opens the files that it lists. */
#pragma once

#include "formats/format.h"

/* Words that identify a format's manifest even if it does not parse. */
typedef struct {
    const char *hints[4];     /* a long file is read in full only if its start has one of these */
    const char *proofs[2][2]; /* both words of either pair make it evidently the format's */
} Signature;

typedef struct {
    Arena *arena; /* keeps the JSON */
    const char *name;
    json_t *json;
} Manifest;

/* One search, which may cover many files. */
typedef struct {
    const Signature *signature; /* NULL takes any file for a manifest */
    uint64_t bytes_read;
} ManifestSearch;

/* Returns PROBE_NO if the file is unreadable or lacks the signature. Otherwise it fills the manifest, or fails with
 * the line and column of the fault. */
Probe manifest_sniff(ManifestSearch *search, const Folder *folder, const char *name, Manifest *manifest, Error *err);

/* Opens the file of an entry {file, bytes, sha256} and checks its size, and its sum under -o verify.
 * An error in the entry itself gets the prefix `where`. */
const Source *manifest_open_file(Model *model, const json_t *entry, const char *where, Content content, Error *err);
/* Shows those of the manifest's members that are strings as the model's metadata. `keys` ends with NULL. */
bool manifest_keep_labels(Model *model, const json_t *manifest, const char *const *keys, Error *err);
