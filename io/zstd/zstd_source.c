#include "io/zstd/zstd_source.h"

#include <zstd.h>

#include "io/zstd/inflate.h"
#include "io/zstd/seekable.h"

static bool check_magic(const Source *compressed, Error *err)
{
    uint32_t magic;
    if (!source_read(compressed, 0, &magic, sizeof magic, err))
        return false;
    if (magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START)
        return true;
    return fail_file(err, ERROR_DAMAGED,
                     "%s: this is not a zstd file: its magic number is 0x%08" PRIX32 "; expected 0x%08X",
                     compressed->path, magic, ZSTD_MAGICNUMBER);
}

Source *zstd_source_open(const Source *compressed, Arena *arena, Error *err)
{
    if (!check_magic(compressed, err))
        return NULL;
    SeekTable table;
    if (!seek_table_read(compressed, arena, &table, err))
        return NULL;
    if (table.frames && seekable_suits(&table))
        return seekable_open(compressed, &table, arena, err);
    return inflate_to_temporary(compressed, &table, arena, err);
}
