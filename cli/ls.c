/* qfs ls: lists a model's tensors, with their hashes if those are asked for. */
#include <string.h>
#define XXH_STATIC_LINKING_ONLY
#include <inttypes.h>
#include <xxhash.h>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress_bar.h"
#include "lib/manifest.h"
#include "lib/read.h"
#include "lib/scan.h"
#include "tensor/parts.h"
#include "tensor/plain.h"

typedef struct {
    ScanItem item;
    const ListedTensor *listed;
    Figure hash; /* "-" if there is none */
} Row;

static ElementType hashed_type(const Row *row)
{
    return tensor_type_in_view(row->item.tensor, TYPE_F32);
}

static bool decode_step(void *context, const ScanStep *step, Error *err)
{
    (void)context;
    const Row *row = step->item;
    return tensor_read_here(row->item.tensor, hashed_type(row), step->first, step->count, step->buffer, err);
}

typedef struct {
    XXH3_state_t state;
    Progress progress;
} Hashing;

static bool hash_step(void *context, const ScanStep *step, const Error *problem, Error *err)
{
    Hashing *hashing = context;
    XXH3_state_t *state = &hashing->state;
    Row *row = step->item;
    if (problem) {
        log_line(LOG_ERR, "%s", problem->text);
        return true;
    }
    if (!step->first)
        XXH3_64bits_reset(state);
    XXH3_64bits_update(state, step->buffer, step->count * element_traits[hashed_type(row)].bytes);
    if (step->first + step->count == shape_elements(&row->item.tensor->shape))
        row->hash = figure_printf("%016" PRIx64, (uint64_t)XXH3_64bits_digest(state));
    return progress_add(&hashing->progress, step->count, err);
}

static bool hash_rows(const Runtime *runtime, const List *rows, Arena *arena, Error *err)
{
    List ordered = {0};
    if (!list_extend(&ordered, arena, rows, err))
        return false;
    scan_sort_as_stored(&ordered);
    ProgressBar bar = {0};
    Hashing hashing = {.progress = progress_bar_begin(&bar, "hashing", scan_elements(rows))};
    const Scan scan = {
        .element_bytes = sizeof(uint64_t), .work = decode_step, .finish = hash_step, .context = &hashing};
    const bool is_hashed = scan_run(runtime, &ordered, &scan, err);
    progress_bar_erase(&bar);
    return is_hashed;
}

static bool put_storage(json_t *item, const Tensor *tensor, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    List parts = {0};
    if (tensor->group_size && !json_put(item, "group_size", json_integer((json_int_t)tensor->group_size), err))
        return false;
    if (tensor->group_rows > 1 && !json_put(item, "group_rows", json_integer((json_int_t)tensor->group_rows), err))
        return false;
    if (!json_put(item, "parts", json_object(), err) || !parts_show(tensor, &parts, &scratch, err))
        return false;
    list_each (const ShownPart, part, &parts) {
        const Span span = part->array.span;
        json_t *entry = json_pack("{ss so so sI sI}", "encoding", element_traits[part->array.type].encoding, "shape",
                                  shape_to_json(&part->array.shape), "file", json_printable(span.source->path),
                                  "offset", (json_int_t)span_file_offset(span), "bytes", (json_int_t)span.bytes);
        if (!json_put(json_object_get(item, "parts"), part->name, entry, err))
            return false;
        if (span.source->file && !json_put(entry, "contiguous", json_false(), err))
            return false;
    }
    return true;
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
        if (!json_push(array, item, err))
            return false;
        if (json_object_update_new(item, manifest_entry(row->listed)) != 0)
            return fail_memory(err);
        if (!put_storage(item, row->item.tensor, err))
            return false;
        if (has_hash(row) && !json_put(item, "hash", json_string(row->hash.text), err))
            return false;
    }
    return output_json(array, err);
}

static bool print_table(const Invocation *call, const List *rows, Error *err)
{
    Table table = {.arena = call->arena, .alignment = call->wants_hash ? "lllrl" : "lllr"};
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
    const char *source = call->operands[0];
    const Catalog *catalog = command_open_model(call, source, err);
    if (!catalog)
        return false;
    List globs = {0};
    if (call->operand_count > 1 && !list_push(&globs, call->arena, call->operands[1], err))
        return false;
    List listing = {0};
    if (!selection_list(catalog->top, source, call->settings.names, &listing, call->arena, err))
        return false;
    if (!selection_apply(&globs, source, &listing, err))
        return false;
    List rows = {0};
    list_each (const ListedTensor, listed, &listing) {
        const Row row = {.item.tensor = listed->tensor, .listed = listed, .hash.text = "-"};
        if (!list_push(&rows, call->arena, arena_copy(call->arena, &row, sizeof row, err), err))
            return false;
    }
    if (call->wants_hash && !hash_rows(catalog->open_state->runtime, &rows, call->arena, err))
        return false;
    list_each (const Row, row, &rows)
        call->has_findings |= call->wants_hash && !has_hash(row);
    return call->wants_json ? print_json(&rows, err) : print_table(call, &rows, err);
}
