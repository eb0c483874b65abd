#include <stdio.h>
#include <string.h>

#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "kernels/distances.h"
#include "kernels/numbers.h"
#include "lib/checksums.h"
#include "lib/read.h"
#include "tensor/plain.h"

enum { MAX_EXPERTS = 4096 };

/* Magnitudes, as f32 bits: 65520 is the least that rounds to infinity in fp16. */
enum { FP16_OVERFLOW_BITS = 0x477ff000, INFINITY_BITS = 0x7f800000 };

typedef struct {
    uint64_t nan, infinity, fp16_overflow;
} Tally;

typedef struct {
    ScanItem item;
    const char *name;
    json_t *finding; /* NULL if the tensor is clean */
} Check;

/* The tensor that is being finished. */
typedef struct {
    Tally total, expert;
    json_t *experts;
} Counting;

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

/* The result is whether any value needs counting. */
static bool look_at_step(void *context, const ScanStep *step, Error *err)
{
    (void)context;
    const Tensor *tensor = ((const Check *)step->item)->item.tensor;
    if (tensor->error)
        return fail_as(err, ERROR_UNSUPPORTED, "%s", tensor->error);
    if (!tensor_read_here(tensor, tensor_type_in_view(tensor, TYPE_F32), step->first, step->count, step->buffer, err))
        return false;
    const DistanceKernels *kernels = SIMD_PICK(distance_kernels, tensor->source->tenant->options.simd);
    *(bool *)step->result =
        !tensor_is_integer(tensor) && kernels->reaches((const float *)step->buffer, step->count, FP16_OVERFLOW_BITS);
    return true;
}

static bool count_step(Counting *counting, const ScanStep *step, const Tensor *tensor, Error *err)
{
    const uint64_t stacked = count_experts(tensor), length = shape_elements(&tensor->shape) / max_u64(stacked, 1);
    for (uint64_t at = step->first, end = at + step->count, count; at < end; at += count) {
        count = min_u64(end - at, length - at % length);
        if (*(const bool *)step->result)
            count_values(step->buffer + (at - step->first) * sizeof(float), count, &counting->total, &counting->expert);
        if ((at + count) % length)
            continue;
        if (stacked && !is_empty(counting->expert) &&
            !json_push(counting->experts,
                       tally_to_json("expert", json_integer((json_int_t)(at / length)), counting->expert), err))
            return false;
        counting->expert = (Tally){0};
    }
    return true;
}

static bool finish_step(void *context, const ScanStep *step, const Error *problem, Error *err)
{
    Counting *counting = context;
    Check *check = step->item;
    if (!step->first) {
        json_array_clear(counting->experts);
        *counting = (Counting){.experts = counting->experts};
    }
    progress_add(step->count);
    if (problem)
        return (check->finding = json_pack("{ss so}", "name", check->name, "error", json_printable(problem->text))) ||
               fail_memory(err);
    if (!count_step(counting, step, check->item.tensor, err))
        return false;
    if (step->first + step->count < shape_elements(&check->item.tensor->shape) || is_empty(counting->total))
        return true;
    check->finding = tally_to_json("name", json_string(check->name), counting->total);
    return json_array_size(counting->experts) ? json_put(check->finding, "experts", json_copy(counting->experts), err)
                                              : check->finding || fail_memory(err);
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

bool command_verify(Invocation *call, Error *err)
{
    call->options->tenant.verify = call->options->tenant.defers_checksums = true;
    const Catalog *catalog = command_open_model(call, call->operands[0], err);
    List listing = {0}, checks = {0}, sums = {0};
    if (!catalog || !checksums_of_model(catalog->top, &sums, call->arena, err) || !command_check_sums(&sums, err))
        return false;
    if (!listing_make(catalog->top, &listing, call->arena, err))
        return false;
    list_each (const Listed, listed, &listing) {
        if (!list_push(&checks, call->arena,
                       arena_copy(call->arena, &(Check){{listed->tensor}, listed->name}, sizeof(Check), err), err))
            return false;
    }
    AUTO_JSON json_t *findings = json_array(), *experts = json_array();
    const Scan scan = {sizeof(uint64_t), sizeof(bool), look_at_step, finish_step, &(Counting){.experts = experts}};
    bool is_whole = progress_scan(call->runtime, &checks, &scan, "verifying", err);
    list_each (Check, check, &checks)
        is_whole &= !check->finding || json_push(findings, check->finding, err);
    if (!is_whole)
        return false;

    call->has_findings = json_array_size(findings);
    const char *checksums = sums.count ? "match" : "none";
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
