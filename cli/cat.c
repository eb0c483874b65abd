#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/copy.h"
#include "cli/output.h"
#include "cli/preview.h"
#include "cli/progress.h"
#include "tensor/plain.h"

enum { SUGGESTIONS = 3, COMPARED_BYTES = 255 };

/* Levenshtein's, on the starts of long names. */
static size_t edit_distance(const char *a, const char *b)
{
    const size_t length = strnlen(b, COMPARED_BYTES);
    size_t row[COMPARED_BYTES + 1];
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; a[i] && i < COMPARED_BYTES; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            const size_t best = min_u64(min_u64(row[j], row[j - 1]) + 1, diagonal + (a[i] != b[j - 1]));
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

static void suggest(const List *listing, const char *wanted, Error *err)
{
    struct {
        const char *name;
        size_t distance;
    } nearest[SUGGESTIONS + 1] = {0};
    list_each (const Listed, listed, listing) {
        /* A name that holds the text is nearer than any that is misspelled. */
        const size_t distance =
            edit_distance(listed->name, wanted) + (strstr(listed->name, wanted) ? 0 : COMPARED_BYTES);
        size_t place = SUGGESTIONS;
        for (; place && (!nearest[place - 1].name || nearest[place - 1].distance > distance); place--)
            nearest[place] = nearest[place - 1];
        nearest[place].name = listed->name;
        nearest[place].distance = distance;
    }
    error_set(err, ERROR_NOT_FOUND, "there is no tensor %s", wanted);
    for (size_t i = 0; i < SUGGESTIONS && nearest[i].name; i++)
        error_append(err, "%s %s", i ? "," : "; the nearest are", nearest[i].name);
}

static const Listed *find_tensor(const List *listing, const char *wanted, Error *err)
{
    const Listed *by_path = NULL;
    list_each (const Listed, listed, listing) {
        if (!strcmp(listed->name, wanted))
            return listed;
        if (!strcmp(listed->path, wanted))
            by_path = listed;
    }
    if (!by_path)
        suggest(listing, wanted, err);
    return by_path;
}

static bool write_raw(const Tensor *tensor, ElementType type, Error *err)
{
    progress_begin("decoding", shape_elements(&tensor->shape) * element_traits[type].bytes);
    const bool is_written =
        tensor_stream(tensor, type, copy_to_destination, &(Destination){STDOUT_FILENO, "standard output"}, err);
    progress_end();
    return is_written;
}

bool command_cat(Invocation *call, Error *err)
{
    const Catalog *catalog = command_open_model(call, call->operands[0], err);
    List listing = {0};
    if (!catalog || !listing_make(catalog->top, &listing, call->arena, err))
        return false;
    const Listed *listed = find_tensor(&listing, call->operands[1], err);
    if (!listed)
        return fail_in(err, "%s", call->operands[0]);
    const Tensor *tensor = listed->tensor;
    if (tensor->error)
        return fail_as(err, ERROR_UNSUPPORTED, "tensor %s: %s", listed->name, tensor->error);
    if (tensor_is_integer(tensor) && call->dtype != TYPE_UNKNOWN)
        return fail(err, "tensor %s holds %s integers, which come only as stored; leave out --dtype", listed->name,
                    tensor->encoding);

    const ElementType type = tensor_type_in_view(tensor, call->dtype == TYPE_UNKNOWN ? TYPE_F32 : call->dtype);
    if (!isatty(STDOUT_FILENO))
        return write_raw(tensor, type, err);
    output_line("%s: %s, %s as %s", listed->name, shape_text(&tensor->shape).text, tensor->encoding,
                type_is_integer(type) ? "stored" : float_views[type].folder);
    return preview_print(tensor, type, err);
}
