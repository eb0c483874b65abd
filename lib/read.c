#include "lib/read.h"

#include <pthread.h>

#include "base/clock.h"

/* A step's packed bytes stay in the CPU's cache. Slow storage needs fewer, larger reads. */
enum { STEP_ELEMENTS = 1 << 18, SLOW_STEP_ELEMENTS = 1 << 21 };

/* The cost is an average over about the last 8 MiB. A race loses a sample, which does no harm. */
static void record_cost(_Atomic uint64_t *microseconds_per_mib, uint64_t bytes, double seconds)
{
    *microseconds_per_mib =
        (uint64_t)((8 * (double)*microseconds_per_mib + 1e6 * seconds) / (8 + (double)bytes / MIB) + 0.5);
}

bool tensor_decode_counted(const Tensor *tensor, const Output *output, Error *err)
{
    Tenant *tenant = tensor->source->tenant;
    const double start = clock_seconds(), cpu_start = clock_cpu_seconds();
    if (!tensor_decode(tensor, output, err))
        return false;
    const uint64_t bytes = output->count * element_traits[output->type].bytes;
    tenant->decoded_bytes += bytes;
    record_cost(&tenant->microseconds_per_mib, bytes, clock_seconds() - start);
    record_cost(&tenant->cpu_microseconds_per_mib, bytes, clock_cpu_seconds() - cpu_start);
    return true;
}

/* A range, which threads take in steps, in order. It goes to `out`, or else to the sink. */
typedef struct {
    const Tensor *tensor;
    ElementType type;
    uint64_t first, end;
    uint8_t *out;
    Sink *sink;
    void *context;
    Error *err;
    Cache *cache;

    pthread_mutex_t lock;
    pthread_cond_t advanced;
    uint64_t next, delivered;
    uint64_t failed_at; /* the earliest step that failed, so that the error does not depend on timing; else `end` */
} Reading;

/* Whole granules, so that no two steps decode the same one. */
static uint64_t step_elements(const Reading *reading)
{
    const Tensor *tensor = reading->tensor;
    const bool is_slow = tensor->source->tenant->microseconds_per_mib > SLOW_SOURCE;
    const uint64_t affordable = max_u64(cache_capacity(reading->cache) / 4 / sizeof(float), STEP_ELEMENTS);
    return round_up(is_slow ? min_u64(SLOW_STEP_ELEMENTS, affordable) : STEP_ELEMENTS, tensor->granule);
}

/* Gives a count of 0 when nothing is left to do. */
static Output take_step(Reading *reading, uint64_t step)
{
    pthread_mutex_lock(&reading->lock);
    const uint64_t first = reading->next;
    if (reading->failed_at == reading->end)
        reading->next = min_u64(first - first % reading->tensor->granule + step, reading->end);
    const uint64_t count = reading->next - first;
    pthread_mutex_unlock(&reading->lock);
    return (Output){reading->type, first, count, count};
}

/* Waits for the step's turn, which never comes if an earlier one fails. */
static bool deliver(Reading *reading, const Output *step, Error *err)
{
    pthread_mutex_lock(&reading->lock);
    while (reading->delivered != step->first && reading->failed_at > step->first)
        pthread_cond_wait(&reading->advanced, &reading->lock);
    const bool is_due = reading->delivered == step->first;
    pthread_mutex_unlock(&reading->lock);
    if (!is_due ||
        !reading->sink(reading->context, step->pieces[0], step->count * element_traits[step->type].bytes, err))
        return false;
    pthread_mutex_lock(&reading->lock);
    reading->delivered += step->count;
    pthread_cond_broadcast(&reading->advanced);
    pthread_mutex_unlock(&reading->lock);
    return true;
}

static bool run_step(Reading *reading, Output step, Error *err)
{
    const size_t width = element_traits[step.type].bytes;
    Blob *buffer = reading->sink ? cache_scratch(reading->cache, step.count * width, err) : NULL;
    if (reading->sink && !buffer)
        return false;
    void *const piece = buffer ? blob_data(buffer) : reading->out + (step.first - reading->first) * width;
    step.pieces = &piece;
    const bool is_done =
        tensor_decode_counted(reading->tensor, &step, err) && (!buffer || deliver(reading, &step, err));
    if (buffer)
        cache_unpin(reading->cache, buffer);
    return is_done;
}

static void note_failure(Reading *reading, uint64_t position, const Error *problem)
{
    pthread_mutex_lock(&reading->lock);
    if (position < reading->failed_at) {
        reading->failed_at = position;
        *reading->err = *problem;
    }
    pthread_cond_broadcast(&reading->advanced);
    pthread_mutex_unlock(&reading->lock);
}

/* A step is taken only with its memory in hand, so none waits for the turn of one that waits for memory. */
static void take_steps(void *context)
{
    Reading *reading = context;
    for (bool goes_on = true; goes_on;) {
        const uint64_t elements = step_elements(reading), most = min_u64(elements, reading->end - reading->first);
        const uint64_t buffer_bytes = reading->sink ? cache_cost(most * element_traits[reading->type].bytes) : 0;
        const uint64_t reserved = size_add(tensor_reservation(reading->tensor, most), buffer_bytes);
        cache_reserve(reading->cache, reserved);
        const Output step = take_step(reading, elements);
        Error problem;
        if (step.count && !run_step(reading, step, &problem))
            note_failure(reading, step.first, &problem);
        cache_unreserve(reading->cache, reserved);
        goes_on = step.count && step.first + step.count < reading->end;
    }
}

static bool run(Reading *reading)
{
    if (!tensor_check_readable(reading->tensor, reading->err))
        return false;
    if (reading->first == reading->end)
        return true;
    const Runtime *runtime = reading->tensor->source->tenant->runtime;
    reading->cache = runtime->cache;
    reading->next = reading->delivered = reading->first;
    reading->failed_at = reading->end;
    pthread_mutex_init(&reading->lock, NULL);
    pthread_cond_init(&reading->advanced, NULL);
    const uint64_t steps = div_ceil(reading->end - reading->first, step_elements(reading));
    pool_run(runtime->pool, (unsigned)min_u64(runtime->threads, steps), take_steps, reading);
    pthread_cond_destroy(&reading->advanced);
    pthread_mutex_destroy(&reading->lock);
    return reading->failed_at == reading->end;
}

bool tensor_read(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, void *out, Error *err)
{
    return run(&(Reading){tensor, type, first, first + count, .out = out, .err = err});
}

bool tensor_stream(const Tensor *tensor, ElementType type, Sink *sink, void *context, Error *err)
{
    return run(
        &(Reading){tensor, type, 0, shape_elements(&tensor->shape), .sink = sink, .context = context, .err = err});
}
