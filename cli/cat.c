/* qfs cat: writes one tensor's bytes, or shows a preview of them on a terminal. */
#include <string.h>
#include <unistd.h>

#include "base/nearest.h"
#include "base/output_file.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/preview.h"
#include "cli/progress_bar.h"
#include "lib/npy.h"
#include "tensor/plain.h"

static const ListedTensor *find_in(const List *listing, const char *wanted)
{
    const ListedTensor *by_path = NULL;
    list_each (const ListedTensor, listed, listing) {
        if (!strcmp(listed->name, wanted))
            return listed;
        if (!strcmp(listed->path, wanted))
            by_path = listed;
    }
    return by_path;
}

static bool should_search(const Invocation *call, const Model *model, Names names)
{
    if (call->settings.names)
        return names == call->settings.names;
    return names == NAMES_STORED || model->checkpoint;
}

/* Without --names, the stored names are searched before the checkpoint's. */
static const ListedTensor *find_tensor(const Invocation *call, const Model *model, const char *wanted, Error *err)
{
    List listings[NAMES_CHECKPOINT + 1] = {0};
    for (Names names = NAMES_STORED; names <= NAMES_CHECKPOINT; names++) {
        if (!should_search(call, model, names))
            continue;
        if (!selection_list(model, call->operands[0], names, &listings[names], call->arena, err))
            return NULL;
        const ListedTensor *found = find_in(&listings[names], wanted);
        if (found)
            return found;
    }
    Nearest nearest = {.wanted = wanted};
    for (Names names = NAMES_STORED; names <= NAMES_CHECKPOINT; names++) {
        list_each (const ListedTensor, listed, &listings[names])
            nearest_offer(&nearest, listed->name);
    }
    error_set(err, ERROR_NOT_FOUND, "%s: there is no tensor %s", call->operands[0], wanted);
    return as_null(nearest_suggest(&nearest, err));
}

typedef struct {
    Progress progress;
    uint64_t overflows;
} Written;

static bool write_piece(void *context, const FileChunk *piece, Error *err)
{
    Written *written = context;
    if (!output_write(STDOUT_FILENO, piece->bytes, piece->size, err))
        return fail_in_file(err, "standard output");
    written->overflows += piece->overflows;
    return progress_add(&written->progress, piece->size, err);
}

static bool write_bytes(const Invocation *call, const Tensor *tensor, ElementType type, Error *err)
{
    Extents extents = {0};
    if (call->wants_npy && !npy_add_header(&extents, &tensor->shape, type, call->arena, err))
        return false;
    if (!extents_add_tensor(&extents, tensor, type, call->arena, err))
        return false;
    const File file = extents_since(&extents, 0);
    ProgressBar bar = {0};
    Written written = {.progress = progress_bar_begin(&bar, "decoding", file.size)};
    const bool is_written = file_stream(tensor->source->open_state->runtime, &file, false, write_piece, &written, err);
    progress_bar_erase(&bar);
    if (written.overflows)
        log_line(LOG_WARNING, "tensor %s: %s of its finite values overflow %s, and were written as infinity",
                 call->operands[1], figure_count(written.overflows).text, float_views[type].folder);
    return is_written;
}

bool command_cat(Invocation *call, Error *err)
{
    if (call->wants_npy && call->settings.dtype == TYPE_BF16)
        return fail_as(err, ERROR_MISUSE, "numpy has no bf16; use --dtype fp32, which holds every bf16 value");
    const Catalog *catalog = command_open_model(call, call->operands[0], err);
    if (!catalog)
        return false;
    const ListedTensor *listed = find_tensor(call, catalog->top, call->operands[1], err);
    if (!listed)
        return false;
    const Tensor *tensor = listed->tensor;
    if (tensor->error)
        return fail_as(err, ERROR_UNSUPPORTED, "tensor %s: %s", listed->name, tensor->error);
    if (tensor_is_integer(tensor) && call->settings.dtype != TYPE_UNKNOWN)
        return fail(err, "tensor %s holds %s integers, which come only as stored; leave out --dtype", listed->name,
                    tensor->encoding);

    const ElementType dtype = call->settings.dtype == TYPE_UNKNOWN ? TYPE_F32 : call->settings.dtype;
    const ElementType type = tensor_type_in_view(tensor, dtype);
    if (!isatty(STDOUT_FILENO))
        return write_bytes(call, tensor, type, err);
    output_line("%s: %s, %s as %s", listed->name, shape_text(&tensor->shape).text, tensor->encoding,
                type_is_integer(type) ? "stored" : float_views[type].folder);
    return preview_print(tensor, type, err);
}
