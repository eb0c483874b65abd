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
        if (!json_push(variants, item, err))
            return false;
        if (entry->error && !put_if(item, "error", entry->error->text, err))
            return false;
    }
    if (!json_put(head, "variants", json_incref(variants), err))
        return false;
    return !catalog->top_entry || put_if(head, "variant", catalog->top_entry->variant->name, err);
}

/* Describes single/. A pipeline has no such member, since each of its components has a file of its own. */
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

/* Adds the members that a model and each of its components have alike. */
static bool describe(json_t *object, const Model *model, Error *err)
{
    if (!json_put(object, "format", json_string(model->format), err))
        return false;
    if (!json_put(object, "metadata", json_incref(model->metadata), err))
        return false;
    if (model->layouts && !json_put(object, "layouts", json_incref(model->layouts), err))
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

static json_t *describe_checkpoint(const Model *model)
{
    if (model->checkpoint)
        return json_pack("{ss}", "path", "checkpoint");
    return json_pack("{so}", "error", json_printable(model->checkpoint_error));
}

json_t *manifest_head(Catalog *catalog, const Model *model, Error *err)
{
    const char *format = model ? model->format : catalog->location->format_name;
    AUTO_JSON json_t *head = json_pack("{si ss s[] s{}}", "schema", SCHEMA, "format", format, "warnings", "metadata");
    if (!head)
        return as_null(fail_memory(err));
    if (model) {
        if (!json_put(head, "checkpoint", describe_checkpoint(model), err) || !describe(head, model, err))
            return NULL;
    }
    if (!listing_warnings(model ? model : catalog->folder_warnings, json_object_get(head, "warnings"), err))
        return NULL;
    if (catalog && catalog->entries.count && !put_variants(head, catalog, err))
        return NULL;
    return json_incref(head);
}

static bool put_checkpoint_names(json_t *entry, const ListedTensor *listed, Error *err)
{
    if (!json_put(entry, "checkpoint_names", json_array(), err))
        return false;
    list_each (const char, name, &listed->checkpoint_names) {
        if (!json_push(json_object_get(entry, "checkpoint_names"), json_string(name), err))
            return false;
    }
    if (listed->is_rearranged && !json_put(entry, "rearranged", json_true(), err))
        return false;
    return !listed->is_recomputed || json_put(entry, "recomputed", json_true(), err);
}

json_t *manifest_entry(const ListedTensor *listed)
{
    const Tensor *tensor = listed->tensor;
    Error ignored;
    AUTO_JSON json_t *entry =
        json_pack("{so so ss sI}", "path", json_text(listed->path), "shape", shape_to_json(&tensor->shape), "encoding",
                  tensor->encoding, "stored_bytes", (json_int_t)tensor->stored_bytes);
    const char *dtype = tensor_is_integer(tensor) ? element_traits[tensor_array(tensor)->type].numpy_name : NULL;
    if (!put_if(entry, "dtype", dtype, &ignored))
        return NULL;
    if (listed->is_from_base && !put_if(entry, "from", "base", &ignored))
        return NULL;
    if (!put_if(entry, "adapter", tensor->adapted, &ignored))
        return NULL;
    if (!put_if(entry, "error", tensor->error, &ignored))
        return NULL;
    if (!listed->is_in_checkpoint && !put_checkpoint_names(entry, listed, &ignored))
        return NULL;
    return json_incref(entry);
}

/* Each tensor gets one line, which suits grep, and needs no tree of them all in memory. */
static bool write_tensors(FILE *out, const List *listing, Error *err)
{
    bool is_whole = fputs(",\n  \"tensors\": {", out) >= 0;
    list_each (const ListedTensor, listed, listing) {
        AUTO_JSON json_t *member = json_pack("{so}", listed->name, manifest_entry(listed));
        AUTO_FREE char *text = json_write(member, 0, err);
        if (!text)
            return false;
        const char *separator = listed == listing->items[0] ? "" : ",";
        /* The member is written without the braces of its object. */
        if (fprintf(out, "%s\n    %.*s", separator, (int)strlen(text) - 2, text + 1) < 0)
            is_whole = false;
    }
    return is_whole && fputs("\n  }", out) >= 0;
}

/* The tensors go inside the head's closing brace. A memory stream that cannot grow sets no error flag, so each write is
 * checked. */
static bool write_manifest(FILE *out, const char *head_text, const Model *model, const List *listing, Error *err)
{
    static const char closing[] = "\n}\n";
    if (!fwrite(head_text, strlen(head_text) - strlen(closing), 1, out))
        return false;
    if (model && !write_tensors(out, listing, err))
        return false;
    return fputs(closing, out) >= 0;
}

char *manifest_write(Catalog *catalog, const Model *model, const List *listing, Error *err)
{
    AUTO_JSON json_t *head = manifest_head(catalog, model, err);
    if (!head)
        return NULL;
    AUTO_FREE char *head_text = json_write(head, 2, err);
    if (!head_text)
        return NULL;
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return as_null(fail_memory(err));
    const bool is_whole = write_manifest(out, head_text, model, listing, err);
    const bool is_closed = fclose(out) == 0;
    if (is_closed && is_whole && text)
        return text;
    free(text);
    return as_null(fail_memory(err));
}
