/* Where the entries of a zip file lie, so that they can be read in place. libzip and libarchive do not tell that, and
 * minizip does not say what is wrong with a file. */
#pragma once

#include "base/list.h"
#include "base/names.h"
#include "io/span.h"

typedef struct {
    const char *name;
    uint64_t header; /* the offset of its local header */
    uint64_t bytes;
    unsigned flags, method;
    uint32_t crc;
    Span span; /* once it has been located */
} ZipEntry;

typedef struct {
    const Source *source;
    List entries;
    NameTable by_name;
} Zip;

bool zip_read_directory(Zip *zip, const Source *source, Arena *arena, Error *err);
/* Sets the entry's span. Fails if the entry is compressed or encrypted. */
bool zip_locate(const Zip *zip, ZipEntry *entry, Error *err);
/* Adds a Checksum for each entry. Locating one costs a read, so that is left for when it is verified. */
bool zip_add_checksums(const Zip *zip, List *checksums, Arena *arena, Error *err);
