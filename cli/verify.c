#include <stdio.h>
#include <string.h>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/scan.h"
#include "kernels/numbers.h"
#include "tensor/plain.h"

enum { MAX_EXPERTS = 4096 };

/* Magnitudes, as f32 bits: 65520 is the least that rounds to infinity in fp16. */
enum { FP16_OVERFLOW_BITS = 0x477ff000, INFINITY_BITS = 0x7f800000 };

typedef struct {
    uint64_t nan, infinity, fp16_overflow;
} Tally;

typedef struct {
    const Listed *listed;
    json_t *finding; /* NULL if the tensor is clean */
    bool is_clean;
} Check;

static bool is_empty(Tally tally)
{
    return !tally.nan && !tally.infinity && !tally.fp16_overflow;
}

static void count_values(const uint8_t *values, size_t count, Tally *total, Tally *part)
{
    for (size_t i = 0; i < count; i++) {
        const uint32_t magnitude = LOAD(uint32_t, values + 4 * i) & 0x7fffffff;
        if (__builtin_expect(magnitude < FP16_OVERFLOW_BITS, true))
            continue;
        for (Tally *const *tally = (Tally *const[]){total, part, NULL}; *tally; tally++)
            ++*(magnitude > INFINITY_BITS    ? &(*tally)->nan
                : magnitude == INFINITY_BITS ? &(*tally)->infinity
                                             : &(*tally)->fp16_overflow);
    }
}

static json_t *tally_to_json(const char *key, json_t *value, Tally tally)
{
    return json_pack("{so sI sI sI}", key, value, "nan", (json_int_t)tally.nan, "infinity", (json_int_t)tally.infinity,
                     "fp16_overflow", (json_int_t)tally.fp16_overflow);
}

static uint64_t count_experts(const Tensor *tensor)
{
    return tensor->shape.rank == 3 && tensor->shape.dims[0] <= MAX_EXPERTS && !strstr(tensor->name, "conv")
               ? tensor->shape.dims[0]
               : 0;
}

static bool scan_tensor(const Check *check, uint8_t *buffer, Tally *total, json_t *experts, Error *err)
{
    const Tensor *tensor = check->listed->tensor;
    const uint64_t stacked = count_experts(tensor), parts = max_u64(stacked, 1),
                   elements = shape_elements(&tensor->shape) / parts;
    if (tensor->error)
        return fail_as(err, ERROR_UNSUPPORTED, "%s", tensor->error);
    for (uint64_t part = 0; part < parts; part++) {
        Tally tally = {0};
        for (uint64_t first = 0; first < elements; first += SCAN_ELEMENTS) {
            const size_t count = min_u64(SCAN_ELEMENTS, elements - first);
            if (!tensor_read(tensor, tensor_type_in_view(tensor, TYPE_F32), part * elements + first, count, buffer,
                             err))
                return false;
            if (!tensor_is_integer(tensor))
                count_values(buffer, count, total, &tally);
            progress_add(count);
        }
        if (stacked && !is_empty(tally) &&
            !json_push(experts, tally_to_json("expert", json_integer((json_int_t)part), tally), err))
            return false;
    }
    return true;
}

static void check_tensor(void *item, uint8_t *const buffers[2])
{
    Check *check = item;
    AUTO_JSON json_t *experts = json_array();
    Tally total = {0};
    Error err;
    if (!scan_tensor(check, buffers[0], &total, experts, &err)) {
        check->finding = json_pack("{ss so}", "name", check->listed->name, "error", json_printable(err.text));
    } else if (!(check->is_clean = is_empty(total))) {
        check->finding = tally_to_json("name", json_string(check->listed->name), total);
        if (json_array_size(experts))
            json_object_set(check->finding, "experts", experts);
    }
}

static void print_tally(const char *subject, const json_t *tally)
{
    output_line("%s: %lld NaN, %lld infinite, %lld overflow fp16", subject,
                json_integer_value(json_object_get(tally, "nan")),
                json_integer_value(json_object_get(tally, "infinity")),
                json_integer_value(json_object_get(tally, "fp16_overflow")));
}

static void print_finding(const json_t *finding)
{
    const char *name = json_string_value(json_object_get(finding, "name")),
               *error = json_string_value(json_object_get(finding, "error"));
    const json_t *experts = json_object_get(finding, "experts");
    if (error)
        output_line("%s: %s", name, error);
    else
        print_tally(name, finding);
    for (size_t i = 0; i < json_array_size(experts); i++) {
        const json_t *expert = json_array_get(experts, i);
        print_tally(figure_printf("  expert %lld", json_integer_value(json_object_get(expert, "expert"))).text, expert);
    }
}

static bool has_checksums(const Model *model)
{
    bool found = model->is_verified;
    list_each (const Model, component, &model->components)
        found |= has_checksums(component);
    return found;
}

bool command_verify(Invocation *call, Error *err)
{
    call->options->tenant.verify = call->options->tenant.expects_no_checksums = true;
    const Catalog *catalog = command_open_model(call, call->operands[0], err);
    List listing = {0}, checks = {0};
    uint64_t elements = 0;
    if (!catalog || !listing_make(catalog->top, &listing, call->arena, err))
        return false;
    list_each (const Listed, listed, &listing) {
        elements += shape_elements(&listed->tensor->shape);
        if (!list_push(&checks, call->arena, arena_copy(call->arena, &(Check){listed}, sizeof(Check), err), err))
            return false;
    }
    AUTO_JSON json_t *findings = json_array();
    bool is_whole = scan_items(call->runtime, &checks, check_tensor, "verifying", elements, err);
    list_each (Check, check, &checks)
        is_whole &= check->is_clean || json_push(findings, check->finding, err);
    if (!is_whole)
        return false;

    call->has_findings = json_array_size(findings);
    const char *checksums = has_checksums(catalog->top) ? "match" : "none";
    AUTO_JSON json_t *report = json_pack("{sb ss sI sO}", "ok", !call->has_findings, "checksums", checksums, "tensors",
                                         (json_int_t)checks.count, "findings", findings);
    if (call->wants_json)
        return output_json(report, err);
    for (size_t i = 0; i < json_array_size(findings); i++)
        print_finding(json_array_get(findings, i));
    printf("checksums: %s; %zu tensors decoded, %zu with problems\n", checksums, checks.count,
           json_array_size(findings));
    return true;
}
