#include "lib/jobs/verify.h"

#include <string.h>

#include "kernels/distances.h"
#include "kernels/numbers.h"
#include "lib/checksums.h"
#include "lib/jobs/side_weights.h"
#include "lib/read.h"
#include "lib/scan.h"
#include "tensor/plain.h"

enum { MAX_EXPERTS = 4096 };

/* These are the bits of f32 magnitudes. The first is 65520, the least that rounds to infinity in fp16. */
enum { FP16_OVERFLOW_BITS = 0x477ff000, INFINITY_BITS = 0x7f800000, MAGNITUDE_MASK = 0x7fffffff };

typedef struct {
    uint64_t nan, infinity, fp16_overflow;
} Tally;

typedef struct {
    ScanItem item;
    const char *name;
    json_t *finding; /* NULL if the tensor is clean */
} Check;

/* The counts so far of the tensor whose steps are being finished, and of its current expert. */
typedef struct {
    Tally total, expert;
    json_t *experts;
    Progress *progress;
} Counting;

typedef struct {
    Job job;
    List checks; /* in natural order */
    bool has_checksums;
} Verification;

static bool is_empty(Tally tally)
{
    return !tally.nan && !tally.infinity && !tally.fp16_overflow;
}

static void tally_add(Tally *tally, uint32_t magnitude)
{
    if (magnitude > INFINITY_BITS)
        tally->nan++;
    else if (magnitude == INFINITY_BITS)
        tally->infinity++;
    else
        tally->fp16_overflow++;
}

static void count_values(const uint8_t *values, size_t count, Tally *total, Tally *expert)
{
    for (size_t i = 0; i < count; i++) {
        const uint32_t magnitude = LOAD(uint32_t, values + sizeof(float) * i) & MAGNITUDE_MASK;
        if (__builtin_expect(magnitude < FP16_OVERFLOW_BITS, true))
            continue;
        tally_add(total, magnitude);
        tally_add(expert, magnitude);
    }
}

static json_t *tally_to_json(const char *key, json_t *value, Tally tally)
{
    return json_pack("{so sI sI sI}", key, value, "nan", (json_int_t)tally.nan, "infinity", (json_int_t)tally.infinity,
                     "fp16_overflow", (json_int_t)tally.fp16_overflow);
}

/* Gives 0 unless the tensor looks like a stack of experts. */
static uint64_t count_experts(const Tensor *tensor)
{
    const Shape *shape = &tensor->shape;
    const bool is_stack = shape->rank == 3 && shape->dims[0] <= MAX_EXPERTS && !strstr(tensor->name, "conv");
    return is_stack ? shape->dims[0] : 0;
}

/* Decodes a step. Its result is a bool that says whether any value needs counting. */
static bool look_at_step(void *context, const ScanStep *step, Error *err)
{
    (void)context;
    const Tensor *tensor = ((const Check *)step->item)->item.tensor;
    if (tensor->error)
        return fail_as(err, ERROR_UNSUPPORTED, "%s", tensor->error);
    if (!tensor_read_here(tensor, tensor_type_in_view(tensor, TYPE_F32), step->first, step->count, step->buffer, err))
        return false;
    const DistanceKernels *kernels = SIMD_PICK(distance_kernels, tensor->source->open_state->options.simd);
    *(bool *)step->result =
        !tensor_is_integer(tensor) && kernels->reaches((const float *)step->buffer, step->count, FP16_OVERFLOW_BITS);
    return true;
}

static bool count_step(Counting *counting, const ScanStep *step, const Tensor *tensor, Error *err)
{
    const uint64_t experts = count_experts(tensor);
    const uint64_t expert_elements = shape_elements(&tensor->shape) / max_u64(experts, 1);
    const bool needs_counting = *(const bool *)step->result;
    const uint64_t end = step->first + step->count;
    uint64_t at = step->first;
    while (at < end) {
        const uint64_t expert = at / expert_elements;
        const uint64_t count = min_u64(end - at, expert_elements - at % expert_elements);
        if (needs_counting)
            count_values(step->buffer + (at - step->first) * sizeof(float), count, &counting->total, &counting->expert);
        at += count;
        const bool has_ended_expert = at % expert_elements == 0;
        if (!has_ended_expert)
            continue;
        if (experts && !is_empty(counting->expert)) {
            json_t *entry = tally_to_json("expert", json_integer((json_int_t)expert), counting->expert);
            if (!json_push(counting->experts, entry, err))
                return false;
        }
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
        counting->total = (Tally){0};
        counting->expert = (Tally){0};
        json_decref(check->finding);
        check->finding = NULL;
    }
    if (!progress_add(counting->progress, step->count, err))
        return false;
    /* A tensor that cannot be decoded is a finding, but a failure of the storage says nothing about the model. */
    if (problem && !error_is_lasting(problem, err))
        return false;
    if (problem) {
        check->finding = json_pack("{ss so}", "name", check->name, "error", json_printable(problem->text));
        return check->finding || fail_memory(err);
    }
    if (!count_step(counting, step, check->item.tensor, err))
        return false;
    const bool is_last_step = step->first + step->count >= shape_elements(&check->item.tensor->shape);
    if (!is_last_step || is_empty(counting->total))
        return true;
    check->finding = tally_to_json("name", json_string(check->name), counting->total);
    if (json_array_size(counting->experts))
        return json_put(check->finding, "experts", json_copy(counting->experts), err);
    return check->finding || fail_memory(err);
}

static bool run_part(Job *job, Part *part, Progress *progress, Error *err)
{
    AUTO_JSON json_t *experts = json_array();
    const Scan scan = {
        .element_bytes = sizeof(uint64_t),
        .result_bytes = sizeof(bool),
        .work = look_at_step,
        .finish = finish_step,
        .context = &(Counting){.experts = experts, .progress = progress},
    };
    return scan_run(job->runtime, &part->items, &scan, err);
}

static json_t *save_check(const void *item)
{
    const Check *check = item;
    return check->finding ? json_incref(check->finding) : json_null();
}

static bool load_check(void *item, json_t *result, Arena *arena, Error *err)
{
    (void)arena, (void)err;
    Check *check = item;
    json_decref(check->finding);
    check->finding = json_is_null(result) ? NULL : json_incref(result);
    return true;
}

static bool finish(Job *job, Progress *progress, Error *err)
{
    (void)progress, (void)err;
    list_each (const Check, check, &((Verification *)job)->checks)
        job->has_findings |= check->finding != NULL;
    return true;
}

static json_t *report(const Job *job, Error *err)
{
    const Verification *verification = (const Verification *)job;
    AUTO_JSON json_t *findings = json_array();
    list_each (const Check, check, &verification->checks) {
        if (check->finding && !json_push(findings, json_incref(check->finding), err))
            return NULL;
    }
    json_t *summary = json_pack("{sb ss sI sO}", "ok", !job->has_findings, "checksums",
                                verification->has_checksums ? "match" : "none", "tensors",
                                (json_int_t)verification->checks.count, "findings", findings);
    return summary ? summary : as_null(fail_memory(err));
}

static void free_findings(void *context)
{
    list_each (Check, check, &((Verification *)context)->checks)
        json_decref(check->finding);
}

static bool add_checks(Verification *verification, const Model *model, Error *err)
{
    Arena *arena = verification->job.arena;
    List listing = {0};
    if (!listing_make(model, &listing, arena, err))
        return false;
    list_each (const ListedTensor, listed, &listing) {
        const Check check = {.item.tensor = listed->tensor, .name = listed->name};
        if (!list_push(&verification->checks, arena, arena_copy(arena, &check, sizeof check, err), err))
            return false;
    }
    return arena_adopt(arena, verification, free_findings, err) &&
           job_add_scans(&verification->job, "verifying", &verification->checks, err);
}

Job *verify_plan(const JobModel *model, Arena *arena, Error *err)
{
    static const JobKind kind = {
        .run = run_part, .save = save_check, .load = load_check, .finish = finish, .report = report};
    Verification *verification = arena_new(arena, Verification, err);
    if (!verification || !job_start(&verification->job, &kind, model, NULL, "", arena, err))
        return NULL;
    const Model *top = model->catalog->top;
    List checksums = {0};
    if (!side_weights_warn(&verification->job, top, err) || !checksums_of_model(top, &checksums, arena, err))
        return NULL;
    verification->has_checksums = checksums.count > 0;
    /* With the option verify, opening has checked them. */
    if (!top->open_state->options.verify && !job_add_checksums(&verification->job, &checksums, err))
        return NULL;
    return add_checks(verification, top, err) ? &verification->job : NULL;
}
