#include "io/checksum.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/arith.h"
#include "base/scope.h"

static bool add(List *checksums, const Checksum *checksum, Arena *arena, Error *err)
{
    return list_push(checksums, arena, arena_copy(arena, checksum, sizeof *checksum, err), err);
}

bool checksum_add_sha256(List *checksums, const Source *source, const char *hex, Arena *arena, Error *err)
{
    Checksum checksum = {.kind = CHECKSUM_SHA256, .span = {.source = source, .bytes = source->size}};
    snprintf(checksum.hex, sizeof checksum.hex, "%.*s", SHA256_DIGITS, hex);
    return add(checksums, &checksum, arena, err);
}

bool checksum_add_crc32(List *checksums, Checksum description, uint32_t crc, Arena *arena, Error *err)
{
    description.kind = CHECKSUM_CRC32;
    description.entry = arena_printf(arena, err, "%s", description.entry);
    snprintf(description.hex, sizeof description.hex, "%08" PRIx32, crc);
    return description.entry && add(checksums, &description, arena, err);
}

/* A hasher computes a SHA-256 if it has a digest, and otherwise a CRC-32. */
typedef struct {
    EVP_MD_CTX *digest;
    uLong crc;
} Hasher;

static void hasher_free(Hasher *hasher)
{
    EVP_MD_CTX_free(hasher->digest);
}

static bool hasher_start(Hasher *hasher, const Checksum *checksum)
{
    if (checksum->kind == CHECKSUM_CRC32)
        return true;
    hasher->digest = EVP_MD_CTX_new();
    return hasher->digest && EVP_DigestInit_ex(hasher->digest, EVP_sha256(), NULL);
}

static bool hasher_add(Hasher *hasher, const uint8_t *bytes, size_t size)
{
    if (hasher->digest)
        return EVP_DigestUpdate(hasher->digest, bytes, size);
    hasher->crc = crc32_z(hasher->crc, bytes, size);
    return true;
}

static bool hasher_finish(Hasher *hasher, char hex[SHA256_DIGITS + 1])
{
    if (!hasher->digest) {
        sprintf(hex, "%08lx", hasher->crc);
        return true;
    }
    uint8_t sum[SHA256_DIGITS / 2];
    if (!EVP_DigestFinal_ex(hasher->digest, sum, NULL))
        return false;
    for (size_t i = 0; i < sizeof sum; i++)
        sprintf(hex + 2 * i, "%02x", sum[i]);
    return true;
}

bool checksum_verify(const Checksum *checksum, Progress *progress, Error *err)
{
    Span span = checksum->span;
    if (checksum->locate && !checksum->locate(&span, checksum->entry, err))
        return false;
    __attribute__((cleanup(hasher_free))) Hasher hasher = {0};
    AUTO_FREE uint8_t *buffer = malloc(min_u64(MIB, span.bytes) + 1);
    if (!buffer || !hasher_start(&hasher, checksum))
        return fail_memory(err);
    for (uint64_t offset = 0; offset < span.bytes; offset += MIB) {
        const size_t bytes = min_u64(MIB, span.bytes - offset);
        if (!span_read_forwards(span, offset, buffer, bytes, span.bytes, err))
            return false;
        if (!hasher_add(&hasher, buffer, bytes))
            return fail_memory(err);
        if (!progress_add(progress, bytes, err))
            return false;
    }

    char found[SHA256_DIGITS + 1];
    if (!hasher_finish(&hasher, found))
        return fail_memory(err);
    if (!strcasecmp(found, checksum->hex))
        return true;
    if (checksum->entry)
        return fail_file(err, ERROR_DAMAGED, "%s: zip entry %s: its CRC-32 checksum is %s; expected %s",
                         span.source->path, checksum->entry, found, checksum->hex);
    return fail_file(err, ERROR_DAMAGED, "%s: its SHA-256 checksum is %s; expected %s", span.source->path, found,
                     checksum->hex);
}
