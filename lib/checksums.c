#include "lib/checksums.h"

#include "checkpoint/checkpoint.h"
#include "lib/listing.h"

typedef struct {
    List *checksums;
    Arena *arena;
    Arena scratch;
    NameTable seen_files; /* by path, since many tensors share one */
    Error *err;
} Collector;

/* A NULL source adds nothing. */
static bool add_source(Collector *collector, const Source *source)
{
    if (!source || !source->checksums.count || names_get(&collector->seen_files, source->path))
        return true;
    return names_put(&collector->seen_files, &collector->scratch, source->path, source, collector->err) &&
           list_extend(collector->checksums, collector->arena, &source->checksums, collector->err);
}

static bool add_tensor(Collector *collector, const Tensor *tensor)
{
    list_each (const Array, part, &tensor->parts) {
        if (!add_source(collector, part->span.source))
            return false;
    }
    return add_source(collector, tensor->source);
}

static bool add_side_files(Collector *collector, const Checkpoint *checkpoint)
{
    list_each (const CheckpointFile, file, &checkpoint->files) {
        if (!add_source(collector, file->source))
            return false;
    }
    return true;
}

/* A NULL model adds nothing. */
static bool add_model(Collector *collector, const Model *model)
{
    if (!model)
        return true;
    if (!list_extend(collector->checksums, collector->arena, &model->checksums, collector->err))
        return false;
    list_each (const Source, source, &model->files_without_tensors) {
        if (!add_source(collector, source))
            return false;
    }
    list_each (const Tensor, tensor, &model->tensors) {
        if (!add_tensor(collector, tensor))
            return false;
    }
    list_each (const Model, component, &model->components) {
        if (!add_model(collector, component))
            return false;
    }
    if (model->checkpoint && !add_side_files(collector, model->checkpoint))
        return false;
    list_each (const AppliedAdapter, adapter, &model->adapters) {
        if (!add_model(collector, adapter->model))
            return false;
    }
    const bool uses_base = model->base && model->own_tensors < model->tensors.count;
    if (!add_model(collector, model->projector))
        return false;
    return !uses_base || add_model(collector, model->base);
}

bool checksums_of_model(const Model *model, List *checksums, Arena *arena, Error *err)
{
    Collector collector = {.checksums = checksums, .arena = arena, .err = err};
    const bool is_collected = add_model(&collector, model);
    arena_free(&collector.scratch);
    return is_collected;
}

static const char *key_of(Span span, Arena *arena, Error *err)
{
    return arena_printf(arena, err, "%" PRIu64 " %" PRIu64 " %s", span_file_offset(span), span.bytes,
                        span.source->path);
}

bool checksums_keep_within(List *checksums, const List *listing, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    NameTable parts = {0};
    list_each (const ListedTensor, listed, listing) {
        list_each (const Array, part, &listed->tensor->parts) {
            const char *key = key_of(part->span, &scratch, err);
            if (!key || !names_put(&parts, &scratch, key, part, err))
                return false;
        }
    }
    size_t kept = 0;
    list_each (Checksum, checksum, checksums) {
        const char *key = key_of(checksum->span, &scratch, err);
        if (!key)
            return false;
        if (names_get(&parts, key))
            checksums->items[kept++] = checksum;
    }
    checksums->count = kept;
    return true;
}

void checksums_keep_used(List *checksums)
{
    size_t kept = 0;
    list_each (Checksum, checksum, checksums) {
        if (!checksum->locate)
            checksums->items[kept++] = checksum;
    }
    checksums->count = kept;
}

bool checksums_verify(const List *checksums, Progress *progress, Error *err)
{
    list_each (const Checksum, checksum, checksums) {
        if (!checksum_verify(checksum, progress, err))
            return false;
    }
    return true;
}
