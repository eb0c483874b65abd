#include "io/checksum.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <strings.h>

#include "base/arith.h"
#include "base/scope.h"

static void free_digest(EVP_MD_CTX **digest)
{
    EVP_MD_CTX_free(*digest);
}

bool checksum_verify(const Source *source, const char *hex, Error *err)
{
    __attribute__((cleanup(free_digest))) EVP_MD_CTX *digest = EVP_MD_CTX_new();
    AUTO_FREE uint8_t *buffer = malloc(MIB);
    bool hashed = digest && buffer && EVP_DigestInit_ex(digest, EVP_sha256(), NULL);
    for (uint64_t offset = 0; hashed && offset < source->size; offset += MIB) {
        const size_t bytes = min_u64(MIB, source->size - offset);
        if (!source_read(source, offset, buffer, bytes, err))
            return false;
        hashed = EVP_DigestUpdate(digest, buffer, bytes);
    }
    uint8_t sum[32];
    if (!hashed || !EVP_DigestFinal_ex(digest, sum, NULL))
        return fail_file(err, ERROR_DAMAGED, "%s: libcrypto could not compute the SHA-256", source->path);

    char found[2 * sizeof sum + 1];
    for (size_t i = 0; i < sizeof sum; i++)
        sprintf(found + 2 * i, "%02x", sum[i]);
    return !strcasecmp(found, hex) ||
           fail_file(err, ERROR_DAMAGED, "%s: its SHA-256 checksum is %s; expected %s", source->path, found, hex);
}
