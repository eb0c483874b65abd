#include "lib/manifest.h"

#include <stdio.h>
#include <string.h>

#include "base/scope.h"
#include "lib/weights_alone.h"
#include "tensor/plain.h"

enum { SCHEMA = 1 };

const char *manifest_variant_path(const Variant *variant, Arena *arena, Error *err)
{
    const char *name = listing_file_name(variant->name, 0, arena, err);
    return name ? arena_printf(arena, err, "variants/%s", name) : NULL;
}

static bool put_if(json_t *object, const char *key, const char *message, Error *err)
{
    return !message || json_put(object, key, json_printable(message), err);
}

static bool put_variants(json_t *head, Catalog *catalog, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    AUTO_JSON json_t *variants = json_array();
    list_each (CatalogEntry, entry, &catalog->entries) {
        if (!catalog_check(catalog, entry, err))
            return false;
        const char *path = manifest_variant_path(entry->variant, &scratch, err);
        json_t *item = json_pack("{so ss}", "name", json_printable(entry->variant->name), "path", path);
        if (!json_push(variants, item, err) || !put_if(item, "error", entry->error ? entry->error->text : NULL, err))
            return false;
    }
    return json_put(head, "variants", json_incref(variants), err) &&
           put_if(head, "variant", catalog->top_entry ? catalog->top_entry->variant->name : NULL, err);
}

/* A pipeline says nothing itself, since each of its components has a file. */
static bool put_single(json_t *object, const Model *model, Error *err)
{
    if (model->components.count)
        return true;
    AUTO_ARENA Arena scratch = {0};
    SingleFile single;
    if (!single_file_plan(model, &single, &scratch, err))
        return false;
    if (single.error)
        return json_put(object, "single", json_pack("{so}", "error", json_printable(single.error)), err);
    return json_put(object, "single", json_pack("{ss}", "path", "single"), err) &&
           put_if(json_object_get(object, "single"), "warning", single.metadata.omission, err);
}

json_t *manifest_adapters(const List *adapters)
{
    AUTO_JSON json_t *items = json_array();
    list_each (const AppliedAdapter, adapter, adapters) {
        json_t *item = json_pack("{ss sf}", "format", adapter->model->format, "strength", adapter->strength);
        if (json_array_append_new(items, item) != 0)
            return NULL;
    }
    return json_incref(items);
}

/* "adapters" lists them all, and "adapter" has the format of the first. */
static bool put_adapters(json_t *object, const List *adapters, Error *err)
{
    const AppliedAdapter *first = adapters->items[0];
    if (!json_put(object, "adapter", json_pack("{ss}", "format", first->model->format), err))
        return false;
    return json_put(object, "adapters", manifest_adapters(adapters), err);
}

/* What a model and each of its components have alike. */
static bool describe(json_t *object, const Model *model, Error *err)
{
    if (!json_put(object, "format", json_string(model->format), err) ||
        !json_put(object, "metadata", json_incref(model->metadata), err) ||
        (model->layouts && !json_put(object, "layouts", json_incref(model->layouts), err)))
        return false;
    if (model->adapters.count && !put_adapters(object, &model->adapters, err))
        return false;
    const bool quantizes_activations =
        model->quantizes_activations || (model->base && model->base->quantizes_activations);
    if (quantizes_activations && !json_put(object, "quantizes_activations", json_true(), err))
        return false;
    if (!put_single(object, model, err))
        return false;
    if (model->components.count && !json_put(object, "components", json_array(), err))
        return false;
    list_each (const Model, component, &model->components) {
        json_t *item = json_pack("{so}", "name", json_printable(component->name));
        if (!json_push(json_object_get(object, "components"), item, err) || !describe(item, component, err))
            return false;
    }
    return true;
}

json_t *manifest_head(Catalog *catalog, const Model *model, Error *err)
{
    AUTO_JSON json_t *head = json_pack("{si ss s[] s{}}", "schema", SCHEMA, "format",
                                       model ? model->format : catalog->location->format_name, "warnings", "metadata");
    if (!head)
        return as_null(fail_memory(err));
    if (model) {
        json_t *checkpoint = model->checkpoint ? json_pack("{ss}", "path", "checkpoint")
                                               : json_pack("{so}", "error", json_printable(model->checkpoint_error));
        if (!json_put(head, "checkpoint", checkpoint, err) || !describe(head, model, err) ||
            !listing_warnings(model, json_object_get(head, "warnings"), err))
            return NULL;
    } else if (!listing_warnings(catalog->folder_warnings, json_object_get(head, "warnings"), err)) {
        return NULL;
    }
    return !catalog || !catalog->entries.count || put_variants(head, catalog, err) ? json_incref(head) : NULL;
}

static bool put_checkpoint_names(json_t *entry, const Listed *listed, Error *err)
{
    if (!json_put(entry, "checkpoint_names", json_array(), err))
        return false;
    list_each (const char, name, &listed->checkpoint_names) {
        if (!json_push(json_object_get(entry, "checkpoint_names"), json_string(name), err))
            return false;
    }
    return (!listed->is_rearranged || json_put(entry, "rearranged", json_true(), err)) &&
           (!listed->is_recomputed || json_put(entry, "recomputed", json_true(), err));
}

json_t *manifest_entry(const Listed *listed)
{
    const Tensor *tensor = listed->tensor;
    Error ignored;
    AUTO_JSON json_t *entry =
        json_pack("{so so ss sI}", "path", json_text(listed->path), "shape", shape_to_json(&tensor->shape), "encoding",
                  tensor->encoding, "stored_bytes", (json_int_t)tensor->stored_bytes);
    const char *dtype = tensor_is_integer(tensor) ? element_traits[tensor_array(tensor)->type].numpy_name : NULL;
    const bool is_whole = put_if(entry, "dtype", dtype, &ignored) &&
                          put_if(entry, "from", listed->is_from_base ? "base" : NULL, &ignored) &&
                          put_if(entry, "adapter", tensor->adapted, &ignored) &&
                          put_if(entry, "error", tensor->error, &ignored) &&
                          (listed->is_in_checkpoint || put_checkpoint_names(entry, listed, &ignored));
    return is_whole ? json_incref(entry) : NULL;
}

/* One line for each tensor, which suits grep, and needs no tree of them all in memory. */
static bool write_tensors(FILE *out, const List *listing, Error *err)
{
    bool is_whole = fputs(",\n  \"tensors\": {", out) >= 0;
    list_each (const Listed, listed, listing) {
        AUTO_JSON json_t *member = json_pack("{so}", listed->name, manifest_entry(listed));
        AUTO_FREE char *text = json_write(member, 0, err);
        if (!text)
            return false;
        is_whole &=
            fprintf(out, "%s\n    %.*s", listed == listing->items[0] ? "" : ",", (int)strlen(text) - 2, text + 1) >= 0;
    }
    return is_whole && fputs("\n  }", out) >= 0;
}

char *manifest_write(Catalog *catalog, const Model *model, const List *listing, Error *err)
{
    AUTO_JSON json_t *head = manifest_head(catalog, model, err);
    AUTO_FREE char *head_text = head ? json_write(head, 2, err) : NULL;
    if (!head_text)
        return NULL;
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return as_null(fail_memory(err));
    /* A memory stream that cannot grow sets no error flag, so each write is checked. */
    const bool is_whole = fwrite(head_text, strlen(head_text) - strlen("\n}\n"), 1, out) &&
                          (!model || write_tensors(out, listing, err)) && fputs("\n}\n", out) >= 0;
    if (!fclose(out) && is_whole && text)
        return text;
    free(text);
    return as_null(fail_memory(err));
}
