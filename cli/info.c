/* qfs info: prints the description of a source or a mount. */
#include <stdio.h>

#include "base/arith.h"
#include "cli/description.h"
#include "cli/output.h"

static uint64_t count_in(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

static const char *text_in(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static Figure bits_in(const json_t *totals)
{
    return figure_printf("%.2f", json_number_value(json_object_get(totals, "bits_per_weight")));
}

static Figure stored_size_in(const json_t *totals)
{
    return figure_bytes(count_in(totals, "stored_bytes"));
}

static void print_heading(const Description *description)
{
    const char *mounted = text_in(description->json, "mounted");
    if (mounted)
        output_line("mounted:     %s", mounted);
    output_line("format:      %s", description->format);
    const char *variant = text_in(description->json, "variant");
    if (variant)
        output_line("variant:     %s", variant);

    for (size_t i = 0; i < json_array_size(description->adapters); i++) {
        const json_t *adapter = json_array_get(description->adapters, i);
        const double strength = json_number_value(json_object_get(adapter, "strength"));
        if (strength == 1)
            output_line("adapter:     %s", text_in(adapter, "format"));
        else
            output_line("adapter:     %s at strength %g", text_in(adapter, "format"), strength);
    }
}

static void print_totals(const json_t *model)
{
    const json_t *dense = json_object_get(model, "dense_bytes");
    printf("tensors:     %s\n", figure_count(count_in(model, "tensors")).text);
    printf("parameters:  %s\n", figure_count(count_in(model, "parameters")).text);
    printf("stored:      %s, %s bits per weight\n", stored_size_in(model).text, bits_in(model).text);
    printf("dense:       %s as fp16 or bf16, %s as fp32\n", figure_bytes(count_in(dense, "fp16")).text,
           figure_bytes(count_in(dense, "fp32")).text);

    const char *why_not = text_in(json_object_get(model, "checkpoint"), "error");
    if (why_not)
        output_line("checkpoint:  no: %s", why_not);
    else
        output_line("checkpoint:  yes");
}

static bool print_encodings(const json_t *model, Arena *arena, Error *err)
{
    Table table = {.arena = arena, .alignment = "lrrrr"};
    if (!TABLE_ADD(&table, err, "encoding", "tensors", "weights", "stored", "bits"))
        return false;
    const double all_parameters = (double)max_u64(count_in(model, "parameters"), 1);
    const char *encoding;
    json_t *share;
    json_object_foreach (json_object_get(model, "encodings"), encoding, share) {
        const Figure tensors = figure_count(count_in(share, "tensors"));
        const Figure percent = figure_printf("%.1f%%", 100.0 * (double)count_in(share, "parameters") / all_parameters);
        if (!TABLE_ADD(&table, err, encoding, tensors.text, percent.text, stored_size_in(share).text,
                       bits_in(share).text))
            return false;
    }
    putchar('\n');
    table_print(&table);
    return true;
}

static bool add_variant_row(Table *table, const json_t *variant, Error *err)
{
    const char *name = text_in(variant, "name");
    json_t *encodings = json_object_get(variant, "encodings");
    if (!encodings) {
        const char *error = text_in(variant, "error");
        return TABLE_ADD(table, err, name, "-", "-", error ? error : "could not be opened just now");
    }
    const char *commonest = json_object_iter_key(json_object_iter(encodings));
    return TABLE_ADD(table, err, name, stored_size_in(variant).text, bits_in(variant).text,
                     commonest ? commonest : "-");
}

static bool print_variants(const json_t *variants, Arena *arena, Error *err)
{
    Table table = {.arena = arena, .alignment = "lrrl"};
    if (!TABLE_ADD(&table, err, "variant", "stored", "bits", "mostly"))
        return false;
    for (size_t i = 0; i < json_array_size(variants); i++) {
        if (!add_variant_row(&table, json_array_get(variants, i), err))
            return false;
    }
    putchar('\n');
    table_print(&table);
    return true;
}

static void print_warnings(const json_t *warnings)
{
    if (json_array_size(warnings) > 0)
        putchar('\n');
    for (size_t i = 0; i < json_array_size(warnings); i++)
        output_line("warning: %s", text_in(json_array_get(warnings, i), "message"));
}

static bool print_description(const Description *description, Arena *arena, Error *err)
{
    const json_t *json = description->json;
    print_heading(description);
    /* A source with several variants has no model at its top. */
    if (json_object_get(json, "encodings")) {
        print_totals(json);
        if (!print_encodings(json, arena, err))
            return false;
    }
    const json_t *variants = json_object_get(json, "variants");
    if (json_array_size(variants) > 1 && !print_variants(variants, arena, err))
        return false;
    print_warnings(json_object_get(json, "warnings"));
    return true;
}

bool command_info(Invocation *call, Error *err)
{
    const char *path = call->operands[0];
    Description description;
    char source[PATH_MAX];
    const bool is_described = find_mounted_source(path, source) ? describe_mount(call, path, source, &description, err)
                                                                : describe_source(call, path, &description, err);
    if (!is_described)
        return false;
    if (call->wants_json)
        return output_json(description.json, err);
    return print_description(&description, call->arena, err);
}
