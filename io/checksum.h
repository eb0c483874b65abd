/* The checksums that a model has for its files, or for ranges of them. */
#pragma once

#include "io/span.h"

enum { SHA256_DIGITS = 64 };

typedef struct {
    enum { CHECKSUM_SHA256, CHECKSUM_CRC32 } kind;
    char hex[SHA256_DIGITS + 1];
    Span span;
    const char *entry; /* the name of the range in its file; NULL for a whole file */
} Checksum;

/* Adds the SHA-256 of a whole file to a list of Checksum. */
bool checksum_add_sha256(List *checksums, const Source *source, const char *hex, Arena *arena, Error *err);
/* Adds the CRC-32 of an entry of a zip file. */
bool checksum_add_crc32(List *checksums, Span span, const char *entry, uint32_t crc, Arena *arena, Error *err);

/* Reads the whole span. `progress` is optional, and gets the size of each piece. */
bool checksum_verify(const Checksum *checksum, void (*progress)(uint64_t bytes), Error *err);
