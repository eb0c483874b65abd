#include "tests/fuzz/bundle.h"

#include <ctype.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "base/text.h"
#include "tensor/array.h"

enum { MAX_PART_BYTES = 1 << 20, MAX_ADAPTERS = 3, MAX_RECORDS = 400 };
static const char separator[] = "\n@@";

typedef struct {
    char heading[256];
    const uint8_t *bytes;
    size_t size;
} Record;

typedef struct {
    FILE *file, *data_stream;
    char *data;
    size_t data_size;
    json_t *header;
} Safetensors;

typedef struct {
    FILE *file, *directory_stream;
    char *directory;
    size_t directory_size;
    uint16_t count;
} Zip;

static int remove_entry(const char *path, const struct stat *st, int kind, struct FTW *walk)
{
    (void)st, (void)kind;
    return walk->level ? remove(path) : 0;
}

/* Gives NULL for a name with more than one subfolder, or one that could lead out of the folder. */
static char *path_inside(const char *folder, const char *name, Options *options)
{
    Error err;
    if (!name || !isalnum((unsigned char)name[0]) || strstr(name, "..") || strchr(name, '/') != strrchr(name, '/'))
        return NULL;
    if (strchr(name, '/'))
        mkdir(arena_printf(&options->arena, &err, "%s/%.*s", folder, (int)strcspn(name, "/"), name), 0700);
    return arena_printf(&options->arena, &err, "%s/%s", folder, name);
}

static void write_repeated(FILE *file, const Record *record, uint64_t size)
{
    static const uint8_t zeros[4096];
    const uint8_t *pattern = record->size ? record->bytes : zeros;
    const size_t pattern_size = record->size ? record->size : sizeof zeros;
    for (uint64_t done = 0; done < size;)
        done += fwrite(pattern, 1, min_u64(size - done, pattern_size), file);
}

static void finish_safetensors(Safetensors *out)
{
    if (!out->file)
        return;
    fclose(out->data_stream);
    AUTO_FREE char *text = json_dumps(out->header, JSON_COMPACT);
    fwrite(&(uint64_t){strlen(text)}, 8, 1, out->file);
    fputs(text, out->file);
    fwrite(out->data, 1, out->data_size, out->file);
    fclose(out->file);
    free(out->data);
    json_decref(out->header);
    *out = (Safetensors){0};
}

static void add_tensor(Safetensors *out, const char *name, const Record *record)
{
    const char *dtype = strtok(NULL, " ");
    Shape shape = {0};
    while (shape.rank < LIMIT_RANK) {
        const char *dim = strtok(NULL, " ");
        if (!dim)
            break;
        shape.dims[shape.rank++] = dim[0] == '*' ? record->size : strtoull(dim, NULL, 10);
    }
    if (!name || !dtype || json_object_get(out->header, name))
        return;
    const uint64_t size = size_mul(shape_elements(&shape), element_traits[element_type_named(dtype)].bytes);
    if (size > MAX_PART_BYTES)
        return;
    const json_int_t begin = ftell(out->data_stream);
    const json_int_t end = begin + (json_int_t)size;
    json_t *entry =
        json_pack("{ss so s[II]}", "dtype", dtype, "shape", shape_to_json(&shape), "data_offsets", begin, end);
    if (json_object_set_new(out->header, name, entry) == 0)
        write_repeated(out->data_stream, record, size);
}

static void add_metadata(Safetensors *out, const char *key, const Record *record)
{
    if (!json_object_get(out->header, "__metadata__"))
        json_object_set_new(out->header, "__metadata__", json_object());
    json_object_set_new(json_object_get(out->header, "__metadata__"), key,
                        json_stringn((const char *)record->bytes, record->size));
}

static uint64_t size_in_heading(const Record *record)
{
    const char *size = strtok(NULL, " ");
    return size ? min_u64(strtoull(size, NULL, 10), MAX_PART_BYTES) : record->size;
}

/* The central directory's entry has the compressed size at 20, the size at 24, the name's length at 28 and the local
 * header's offset at 42. Fields that qfs does not read are left zero. */
static void add_entry(Zip *zip, const char *name, const Record *record)
{
    const uint32_t size = (uint32_t)size_in_heading(record);
    const uint32_t start = (uint32_t)ftell(zip->file);
    uint8_t local[30] = "PK\3\4";
    uint8_t listed[46] = "PK\1\2";
    memcpy(listed + 20, (uint32_t[]){size, size, (uint32_t)strlen(name)}, 12);
    memcpy(listed + 42, &start, sizeof start);
    fwrite(local, 1, sizeof local, zip->file);
    write_repeated(zip->file, record, size);
    fwrite(listed, 1, sizeof listed, zip->directory_stream);
    fputs(name, zip->directory_stream);
    zip->count++;
}

static void finish_zip(Zip *zip)
{
    if (!zip->file)
        return;
    fclose(zip->directory_stream);
    /* The end record has the number of entries at 10, the directory's size at 12 and its offset at 16. */
    uint8_t end[22] = "PK\5\6";
    memcpy(end + 10, &zip->count, sizeof zip->count);
    memcpy(end + 12, (uint32_t[]){(uint32_t)zip->directory_size, (uint32_t)ftell(zip->file)}, 8);
    fwrite(zip->directory, 1, zip->directory_size, zip->file);
    fwrite(end, 1, sizeof end, zip->file);
    fclose(zip->file);
    free(zip->directory);
    *zip = (Zip){0};
}

static void add_file(char kind, const char *path, const Record *record, Safetensors *out, Zip *zip)
{
    finish_safetensors(out);
    finish_zip(zip);
    FILE *file = path ? fopen(path, "we") : NULL;
    if (!file)
        return;
    if (kind == 'Z') {
        *zip = (Zip){.file = file};
        zip->directory_stream = open_memstream(&zip->directory, &zip->directory_size);
    } else if (kind == 'S') {
        *out = (Safetensors){.file = file, .header = json_object()};
        out->data_stream = open_memstream(&out->data, &out->data_size);
    } else {
        write_repeated(file, record, size_in_heading(record));
        fclose(file);
    }
}

/* Moves `*at` from one separator to the next, or to NULL. */
static Record take_record(const uint8_t **at, const uint8_t *end)
{
    const uint8_t *start = *at + strlen(separator);
    *at = memmem(start, (size_t)(end - start), separator, strlen(separator));
    if (*at)
        end = *at;
    const uint8_t *newline = memchr(start, '\n', (size_t)(end - start));
    Record record = {.bytes = newline ? newline + 1 : end};
    record.size = (size_t)(end - record.bytes);
    const uint8_t *heading_end = newline ? newline : end;
    memcpy(record.heading, start, min_u64((size_t)(heading_end - start), sizeof record.heading - 1));
    return record;
}

const char *bundle_unpack(const uint8_t *data, size_t size, const char *folder, Options *options)
{
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    const char *source = NULL;
    Safetensors out = {0};
    Zip zip = {0};
    const uint8_t *at = memmem(data, size, separator, strlen(separator));
    for (int count = 0; at && count < MAX_RECORDS; count++) {
        Record record = take_record(&at, data + size);
        const char kind = record.heading[0];
        const char *name = strtok(record.heading + 1, " ");
        Error err;
        if (kind == 'F' || kind == 'S' || kind == 'Z')
            add_file(kind, path_inside(folder, name, options), &record, &out, &zip);
        else if (kind == 'K' && out.file && name)
            add_metadata(&out, name, &record);
        else if (kind == 'E' && zip.file && name)
            add_entry(&zip, name, &record);
        else if (kind == 'T' && out.file)
            add_tensor(&out, name, &record);
        else if (kind == 'P')
            source = path_inside(folder, name, options);
        else if (kind == 'A' && options->adapters.count < MAX_ADAPTERS)
            list_push(&options->adapters, &options->arena, path_inside(folder, name, options), &err);
        else if (kind == 'M')
            options->mmproj = path_inside(folder, name, options);
        else if (kind == 'O' && name && !strchr(name, ',') &&
                 (text_starts_with(name, "layout=") || text_starts_with(name, "variant=")))
            options_parse(options, name, OPTIONS_ALL, NULL, NULL, &err);
    }
    finish_safetensors(&out);
    finish_zip(&zip);
    return source ? source : folder;
}
