#include <stdio.h>
#include <string.h>

#include "cli/command.h"
#include "cli/output.h"
#include "lib/manifest.h"
#include "tensor/plain.h"

/* Of one encoding, or of all. */
typedef struct {
    const char *encoding;
    uint64_t tensors, parameters, stored_bytes;
} Share;

typedef struct {
    Share total;
    List shares; /* the largest first */
    uint64_t dense_bytes[FLOAT_OUTPUTS];
} Summary;

static void count_tensor(Share *share, const Tensor *tensor)
{
    share->tensors++;
    share->parameters += shape_elements(&tensor->shape);
    share->stored_bytes += tensor->stored_bytes;
}

static double bits_per_weight(const Share *share)
{
    return share->parameters ? 8.0 * (double)share->stored_bytes / (double)share->parameters : 0;
}

static int compare_shares(const void *first, const void *second)
{
    const Share *a = first, *b = second;
    return a->parameters == b->parameters ? strcmp(a->encoding, b->encoding) : a->parameters > b->parameters ? -1 : 1;
}

static bool summarise(const Model *model, Summary *summary, Arena *arena, Error *err)
{
    List listing = {0};
    NameTable by_encoding = {0};
    *summary = (Summary){0};
    if (!listing_make(model, &listing, arena, err))
        return false;
    list_each (const Listed, listed, &listing) {
        const Tensor *tensor = listed->tensor;
        Share *share = names_get(&by_encoding, tensor->encoding);
        if (!share) {
            share = arena_copy(arena, &(Share){tensor->encoding}, sizeof *share, err);
            if (!list_push(&summary->shares, arena, share, err) ||
                !names_put(&by_encoding, arena, tensor->encoding, share, err))
                return false;
        }
        count_tensor(share, tensor);
        count_tensor(&summary->total, tensor);
        for (int type = 0; type < FLOAT_OUTPUTS; type++)
            summary->dense_bytes[type] +=
                shape_elements(&tensor->shape) * element_traits[tensor_type_in_view(tensor, type)].bytes;
    }
    list_sort(&summary->shares, compare_shares);
    return true;
}

static json_t *share_to_json(const Share *share)
{
    return json_pack("{sI sI sI sf}", "tensors", (json_int_t)share->tensors, "parameters",
                     (json_int_t)share->parameters, "stored_bytes", (json_int_t)share->stored_bytes, "bits_per_weight",
                     bits_per_weight(share));
}

static bool put_summary(json_t *object, const Summary *summary, Error *err)
{
    AUTO_JSON json_t *dense = json_object();
    AUTO_JSON json_t *encodings = json_object();
    for (int type = 0; type < FLOAT_OUTPUTS; type++) {
        if (!json_put(dense, float_views[type].folder, json_integer((json_int_t)summary->dense_bytes[type]), err))
            return false;
    }
    list_each (const Share, share, &summary->shares) {
        if (!json_put(encodings, share->encoding, share_to_json(share), err))
            return false;
    }
    return (!json_object_update_new(object, share_to_json(&summary->total)) || fail_memory(err)) &&
           json_put(object, "dense_bytes", json_incref(dense), err) &&
           json_put(object, "encodings", json_incref(encodings), err);
}

static bool print_summary(const Model *model, const Summary *summary, Arena *arena, Error *err)
{
    const Share *total = &summary->total;
    printf("tensors:     %s\nparameters:  %s\n", figure_count(total->tensors).text,
           figure_count(total->parameters).text);
    printf("stored:      %s, %.2f bits per weight\n", figure_bytes(total->stored_bytes).text, bits_per_weight(total));
    printf("dense:       %s as fp16 or bf16, %s as fp32\n", figure_bytes(summary->dense_bytes[TYPE_F16]).text,
           figure_bytes(summary->dense_bytes[TYPE_F32]).text);
    output_line("checkpoint:  %s%s",
                model->checkpoint ? "yes" : "no: ", model->checkpoint ? "" : model->checkpoint_error);

    Table table = {arena, "lrrrr"};
    bool is_whole = TABLE_ADD(&table, err, "encoding", "tensors", "weights", "stored", "bits");
    list_each (const Share, share, &summary->shares) {
        const double percent = 100.0 * (double)share->parameters / (double)max_u64(total->parameters, 1);
        is_whole = is_whole && TABLE_ADD(&table, err, share->encoding, figure_count(share->tensors).text,
                                         figure_printf("%.1f%%", percent).text, figure_bytes(share->stored_bytes).text,
                                         figure_printf("%.2f", bits_per_weight(share)).text);
    }
    putchar('\n');
    table_print(&table);
    return is_whole;
}

/* Adds its summary to `summaries`, and its row to the table. One that fails keeps its error, which is shown. */
static bool summarise_variant(Catalog *catalog, CatalogEntry *entry, json_t *summaries, Table *table, Error *err)
{
    AUTO_ARENA Arena arena = arena_within(table->arena);
    const Model *model = entry == catalog->top_entry ? catalog->top : catalog_load(catalog, entry, &arena, err);
    const char *name = entry->variant->name;
    json_t *fields = json_object();
    Summary summary;
    if (!json_push(summaries, fields, err))
        return false;
    if (!model)
        return TABLE_ADD(table, err, name, "-", "-",
                         entry->error ? entry->error->text : "could not be opened just now");
    return summarise(model, &summary, &arena, err) && put_summary(fields, &summary, err) &&
           TABLE_ADD(table, err, name, figure_bytes(summary.total.stored_bytes).text,
                     figure_printf("%.2f", bits_per_weight(&summary.total)).text,
                     summary.shares.count ? ((const Share *)summary.shares.items[0])->encoding : "-");
}

/* The manifest's head, with each variant's summary. Only one of those is in memory at a time. */
static json_t *describe_catalog(Catalog *catalog, Table *variants, Error *err)
{
    AUTO_JSON json_t *summaries = json_array();
    if (!TABLE_ADD(variants, err, "variant", "stored", "bits", "mostly"))
        return NULL;
    list_each (CatalogEntry, entry, &catalog->entries) {
        if (!summarise_variant(catalog, entry, summaries, variants, err))
            return NULL;
    }
    AUTO_JSON json_t *head = manifest_head(catalog, catalog->top, err);
    for (size_t i = 0; head && i < catalog->entries.count; i++) {
        if (json_object_update(json_array_get(json_object_get(head, "variants"), i), json_array_get(summaries, i)))
            return as_null(fail_memory(err));
    }
    return json_incref(head);
}

bool command_info(Invocation *call, Error *err)
{
    Catalog *catalog = command_open_catalog(call, call->operands[0], err);
    if (!catalog)
        return false;
    const Model *model = catalog->top;
    Table variants = {call->arena, "lrrl"};
    AUTO_JSON json_t *head = describe_catalog(catalog, &variants, err);
    Summary summary;
    if (!head || (model && !(summarise(model, &summary, call->arena, err) && put_summary(head, &summary, err))))
        return false;
    if (call->wants_json)
        return output_json(head, err);

    printf("format:      %s\n", catalog->location->format_name);
    if (catalog->top_entry)
        output_line("variant:     %s", catalog->top_entry->variant->name);
    list_each (const AppliedAdapter, adapter, &catalog->adapters) {
        printf("adapter:     %s", adapter->model->format);
        if (adapter->strength != 1)
            printf(" at strength %g", adapter->strength);
        putchar('\n');
    }
    if (model && !print_summary(model, &summary, call->arena, err))
        return false;
    if (catalog->entries.count > 1) {
        putchar('\n');
        table_print(&variants);
    }
    const json_t *warnings = json_object_get(head, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        fputs(i ? "" : "\n", stdout);
        output_line("warning: %s", json_string_value(json_object_get(json_array_get(warnings, i), "message")));
    }
    return true;
}
