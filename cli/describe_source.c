/* Describes a source for `qfs info`, by opening it and each of its variants. */
#include "cli/description.h"
#include "cli/summary.h"
#include "lib/manifest.h"
#include "tensor/plain.h"

static bool put_totals(json_t *object, const Model *model, Arena *arena, Error *err)
{
    List listing = {0};
    if (!listing_make(model, &listing, arena, err))
        return false;
    Summary summary = {.arena = arena};
    list_each (const ListedTensor, listed, &listing) {
        const Tensor *tensor = listed->tensor;
        const CountedTensor counted = {
            .encoding = tensor->encoding,
            .parameters = shape_elements(&tensor->shape),
            .stored_bytes = tensor->stored_bytes,
            .integer_bytes = tensor_is_integer(tensor) ? element_traits[tensor_array(tensor)->type].bytes : 0,
        };
        if (!summary_count(&summary, &counted, err))
            return false;
    }
    return summary_put(&summary, object, err);
}

/* Only one variant is in memory at a time. One that fails gets no totals, and its entry keeps the error. */
static bool push_variant_totals(json_t *all_totals, Catalog *catalog, CatalogEntry *entry, Arena *parent, Error *err)
{
    AUTO_ARENA Arena arena = arena_within(parent);
    const Model *model = entry == catalog->top_entry ? catalog->top : catalog_load(catalog, entry, &arena, err);
    json_t *totals = json_object();
    if (!json_push(all_totals, totals, err))
        return false;
    return !model || put_totals(totals, model, &arena, err);
}

/* The variants are opened before the head is made, so that it has their errors. */
static json_t *head_with_variants(Catalog *catalog, Arena *arena, Error *err)
{
    AUTO_JSON json_t *all_totals = json_array();
    list_each (CatalogEntry, entry, &catalog->entries) {
        if (!push_variant_totals(all_totals, catalog, entry, arena, err))
            return NULL;
    }
    AUTO_JSON json_t *head = manifest_head(catalog, catalog->top, err);
    if (!head)
        return NULL;
    for (size_t i = 0; i < catalog->entries.count; i++) {
        json_t *variant = json_array_get(json_object_get(head, "variants"), i);
        if (json_object_update(variant, json_array_get(all_totals, i)) != 0)
            return as_null(fail_memory(err));
    }
    return json_keep(arena, json_incref(head), err);
}

bool describe_source(Invocation *call, const char *source, Description *description, Error *err)
{
    Catalog *catalog = command_open_catalog(call, source, err);
    if (!catalog)
        return false;
    json_t *head = head_with_variants(catalog, call->arena, err);
    if (!head)
        return false;
    if (catalog->top && !put_totals(head, catalog->top, call->arena, err))
        return false;
    const json_t *adapters = json_keep(call->arena, manifest_adapters(&catalog->adapters), err);
    *description = (Description){.json = head, .format = catalog->location->format_name, .adapters = adapters};
    return adapters != NULL;
}
