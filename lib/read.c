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

/* A range, which threads take in steps, in order. */
typedef struct {
    const Tensor *tensor;
    ElementType type;
    uint64_t first, end;
    uint8_t *out;
    Error *err;
    Cache *cache;

    pthread_mutex_t lock;
    uint64_t next;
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

static void note_failure(Reading *reading, uint64_t position, const Error *problem)
{
    pthread_mutex_lock(&reading->lock);
    if (position < reading->failed_at) {
        reading->failed_at = position;
        *reading->err = *problem;
    }
    pthread_mutex_unlock(&reading->lock);
}

static void take_steps(void *context)
{
    Reading *reading = context;
    for (Output step; (step = take_step(reading, step_elements(reading))).count;) {
        Error problem;
        if (!tensor_read_here(reading->tensor, step.type, step.first, step.count,
                              reading->out + (step.first - reading->first) * element_traits[step.type].bytes, &problem))
            note_failure(reading, step.first, &problem);
    }
}

bool tensor_read_here(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, void *out, Error *err)
{
    if (!tensor_check_readable(tensor, err))
        return false;
    if (!count)
        return true;
    Cache *cache = tensor->source->tenant->runtime->cache;
    const uint64_t reserved = tensor_reservation(tensor, count);
    cache_reserve(cache, reserved);
    const bool is_decoded = tensor_decode_counted(tensor, &(Output){type, first, count, count, &out}, err);
    cache_unreserve(cache, reserved);
    return is_decoded;
}

bool tensor_read(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, void *out, Error *err)
{
    if (!tensor_check_readable(tensor, err))
        return false;
    const Runtime *runtime = tensor->source->tenant->runtime;
    Reading reading = {tensor, type,         first, first + count, out, err, runtime->cache, PTHREAD_MUTEX_INITIALIZER,
                       first,  first + count};
    const uint64_t steps = div_ceil(count, step_elements(&reading));
    pool_run(runtime->pool, (unsigned)min_u64(runtime->threads, steps), take_steps, &reading);
    return reading.failed_at == reading.end;
}
