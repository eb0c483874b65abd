/* The checksums that a model has for its files, or for ranges of them. */
#pragma once

#include "base/progress.h"
#include "io/span.h"

enum { SHA256_DIGITS = 64 };

typedef struct {
    enum { CHECKSUM_SHA256, CHECKSUM_CRC32 } kind;
    char hex[SHA256_DIGITS + 1];
    Span span;
    const char *entry; /* the name of the range in its file; NULL for a whole file */
    /* An entry that holds no part of the model has this. Its span then starts at a header, which this steps over. */
    bool (*locate)(Span *span, const char *entry, Error *err);
} Checksum;

/* Adds the SHA-256 of a whole file to a list of Checksum. */
bool checksum_add_sha256(List *checksums, const Source *source, const char *hex, Arena *arena, Error *err);
/* Adds a copy of the description of a zip entry, with that CRC-32. */
bool checksum_add_crc32(List *checksums, Checksum description, uint32_t crc, Arena *arena, Error *err);

/* Reads the whole span, and adds its bytes to `progress`, which may be NULL. */
bool checksum_verify(const Checksum *checksum, Progress *progress, Error *err);
