#include <fnmatch.h>
#include <string.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/scan.h"
#include "lib/manifest.h"
#include "program/log.h"
#include "tensor/plain.h"

typedef struct {
    const Listed *listed;
    Figure hash; /* "-" if there is none */
} Row;

static void hash_row(void *item, uint8_t *const buffers[2])
{
    Row *row = item;
    const Tensor *tensor = row->listed->tensor;
    const uint64_t elements = shape_elements(&tensor->shape);
    const ElementType type = tensor_type_in_view(tensor, TYPE_F32);
    XXH3_state_t state;
    XXH3_64bits_reset(&state);
    for (uint64_t first = 0; first < elements; first += SCAN_ELEMENTS) {
        const size_t count = min_u64(SCAN_ELEMENTS, elements - first);
        Error err;
        if (!tensor_read(tensor, type, first, count, buffers[0], &err)) {
            log_line(LOG_ERR, "%s", err.text);
            return;
        }
        XXH3_64bits_update(&state, buffers[0], count * element_traits[type].bytes);
        progress_add(count);
    }
    row->hash = figure_printf("%016" PRIx64, (uint64_t)XXH3_64bits_digest(&state));
}

static bool has_hash(const Row *row)
{
    return row->hash.text[0] != '-';
}

static bool print_json(const List *rows, Error *err)
{
    AUTO_JSON json_t *array = json_array();
    list_each (const Row, row, rows) {
        json_t *item = json_pack("{ss}", "name", row->listed->name);
        if (!json_push(array, item, err) ||
            (json_object_update_new(item, manifest_entry(row->listed)) && !fail_memory(err)) ||
            (has_hash(row) && !json_put(item, "hash", json_string(row->hash.text), err)))
            return false;
    }
    return output_json(array, err);
}

static bool print_table(const Invocation *call, const List *rows, Error *err)
{
    Table table = {call->arena, call->wants_hash ? "lllrl" : "lllr"};
    list_each (const Row, row, rows) {
        const Tensor *tensor = row->listed->tensor;
        if (!TABLE_ADD(&table, err, row->listed->name, shape_text(&tensor->shape).text, tensor->encoding,
                       figure_bytes(tensor->stored_bytes).text, row->hash.text))
            return false;
    }
    table_print(&table);
    return true;
}

bool command_ls(Invocation *call, Error *err)
{
    const Catalog *catalog = command_open_model(call, call->operands[0], err);
    const char *glob = call->operand_count > 1 ? call->operands[1] : NULL;
    List listing = {0}, rows = {0};
    uint64_t elements = 0;
    if (!catalog || !listing_make(catalog->top, &listing, call->arena, err))
        return false;
    list_each (const Listed, listed, &listing) {
        if (glob && fnmatch(glob, listed->name, 0) && strcmp(glob, listed->name))
            continue;
        elements += shape_elements(&listed->tensor->shape);
        if (!list_push(&rows, call->arena, arena_copy(call->arena, &(Row){listed, {"-"}}, sizeof(Row), err), err))
            return false;
    }
    if (glob && !rows.count)
        return fail_as(err, ERROR_NOT_FOUND, "%s: no tensor matches %s", call->operands[0], glob);
    if (call->wants_hash && !scan_items(call->runtime, &rows, hash_row, "hashing", elements, err))
        return false;
    list_each (const Row, row, &rows)
        call->has_findings |= call->wants_hash && !has_hash(row);
    return call->wants_json ? print_json(&rows, err) : print_table(call, &rows, err);
}
