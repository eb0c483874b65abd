#include "lib/weights_alone.h"

#include "base/limits.h"
#include "lib/listing.h"

/* These are the most bytes that parts of a header take. */
enum {
    ESCAPE_BYTES = 6, /* one byte of text, as \u0001 */
    ENTRY_BYTES = 96, /* a tensor's dtype, offsets and punctuation */
    DIMENSION_BYTES = 16,
    FRAME_BYTES = 8192, /* the format and the padding */
};

bool weights_alone_list(const List *listing, const OwnMetadata *metadata, const ShardFormat *format, List *files,
                        Arena *arena, Error *err)
{
    if (!listing->count)
        return fail(err, "the model has no tensors");
    AUTO_ARENA Arena scratch = {0};
    Checkpoint checkpoint = {.arena = &scratch, .weights_stem = "model"};
    list_each (const ListedTensor, listed, listing) {
        if (!checkpoint_add(&checkpoint, listed->name, listed->tensor, err))
            return false;
    }
    checkpoint.metadata = own_metadata_read(metadata, &scratch, err);
    if (!checkpoint.metadata)
        return false;
    return shards_add(files, &checkpoint, format, arena, err);
}

static uint64_t most_entry_bytes(const Tensor *tensor)
{
    uint64_t bytes = ENTRY_BYTES + (uint64_t)DIMENSION_BYTES * tensor->shape.rank;
    for (const char *at = tensor->name; *at; at++) {
        const bool is_plain = *at >= ' ' && *at <= '~' && *at != '"' && *at != '\\' && *at != '%';
        bytes += is_plain ? 1 : ESCAPE_BYTES;
    }
    return bytes;
}

static const char *flaw_of(const Model *model)
{
    const bool has_tensors_of_base = model->base && model->own_tensors < model->tensors.count;
    return !model->flaw && has_tensors_of_base ? model->base->flaw : model->flaw;
}

static bool check_single_file(const Model *model, const OwnMetadata *metadata, Error *err)
{
    if (!model->tensors.count)
        return fail(err, "the model has no tensors");
    uint64_t header_bytes = FRAME_BYTES + ESCAPE_BYTES * metadata->bytes;
    list_each (const Tensor, tensor, &model->tensors) {
        if (!tensor_check_readable(tensor, err))
            return false;
        header_bytes += most_entry_bytes(tensor);
    }
    if (flaw_of(model))
        return fail_as(err, ERROR_UNSUPPORTED, "%s", flaw_of(model));
    if (header_bytes > LIMIT_JSON_BYTES)
        return fail_as(err, ERROR_LIMIT,
                       "a header for its %zu tensors could be past safetensors' limit of %" PRIu64 " bytes",
                       model->tensors.count, LIMIT_JSON_BYTES);
    return true;
}

bool single_file_plan(const Model *model, SingleFile *single, Arena *arena, Error *err)
{
    *single = (SingleFile){.model = model};
    if (!own_metadata_choose(model, &single->metadata, arena, err))
        return false;
    Error reason;
    if (check_single_file(model, &single->metadata, &reason))
        return true;
    if (!error_is_lasting(&reason, err))
        return false;
    single->error = arena_printf(arena, err, "%s", reason.text);
    return single->error != NULL;
}

bool single_file_open(const SingleFile *single, ElementType type, File *file, Arena *arena, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const ShardFormat format = {.type = type, .plain = PLAIN_ROUNDED, .shard_bytes = SINGLE_FILE};
    List listing = {0};
    List files = {0};
    if (!listing_make(single->model, &listing, &scratch, err) ||
        !weights_alone_list(&listing, &single->metadata, &format, &files, arena, err))
        return false;
    return named_file_open(files.items[0], file, arena, err);
}
