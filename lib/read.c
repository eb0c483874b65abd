#include "lib/read.h"

#include <math.h>
#include <pthread.h>

#include "base/clock.h"
#include "lib/announce.h"
#include "tensor/overflow.h"

/* A step's packed bytes stay in the CPU's cache. */
enum { STEP_ELEMENTS = 1 << 18, ROUND_BYTES = 128 << 20 };

bool tensor_needs_long_steps(const Tensor *tensor)
{
    return source_is_slow(tensor->source) && !source_file(tensor->source)->announce;
}

/* The cost is an average over about the last 8 MiB. A race loses a sample, which does no harm. Each sample is capped,
 * since the one decode in hundreds that fills the strips of a view says nothing of the others. */
static void record_cost(_Atomic uint64_t *microseconds_per_mib, uint64_t bytes, double seconds)
{
    enum { AVERAGED_MIB = 8, MOST_MICROSECONDS_PER_MIB = 4000 };
    const double mib = (double)bytes / MIB;
    const double microseconds = fmin(1e6 * seconds, MOST_MICROSECONDS_PER_MIB * mib);
    const double earlier_microseconds = AVERAGED_MIB * (double)*microseconds_per_mib;
    *microseconds_per_mib = (uint64_t)lround((earlier_microseconds + microseconds) / (AVERAGED_MIB + mib));
}

bool tensor_decode_counted(const Tensor *tensor, const Output *output, Error *err)
{
    OpenState *open_state = tensor->source->open_state;
    const double cpu_start = clock_cpu_seconds();
    if (!tensor_decode(tensor, output, err))
        return false;
    const uint64_t bytes = output->count * element_traits[output->type].bytes;
    open_state->decoded_bytes += bytes;
    record_cost(&open_state->cpu_microseconds_per_mib, bytes, clock_cpu_seconds() - cpu_start);
    return true;
}

/* A range, which threads decode in steps. */
typedef struct {
    const Tensor *tensor;
    ElementType type;
    uint64_t first, end;
    uint8_t *out;
    Error *err;
    Cache *cache;

    pthread_mutex_t lock;
    uint64_t next;
    uint64_t announced; /* up to this element */
    uint64_t last_end;  /* of the whole read, which may take several rounds */
    _Atomic uint64_t
        failed_at; /* the earliest step that failed, so that the error does not depend on timing; else `end` */
    bool counts_overflows;
    _Atomic uint64_t overflows;
} Reading;

/* Whole granules, so that no two steps decode the same one. */
static uint64_t step_elements(const Reading *reading)
{
    const Tensor *tensor = reading->tensor;
    const uint64_t affordable = max_u64(cache_capacity(reading->cache) / 4 / sizeof(float), STEP_ELEMENTS);
    return round_up(tensor_needs_long_steps(tensor) ? min_u64(LONG_STEP_ELEMENTS, affordable) : STEP_ELEMENTS,
                    tensor->granule);
}

/* Keeps between half a window and a whole one announced, so that each announcement is long. */
static void announce_ahead(Reading *reading)
{
    const Tensor *tensor = reading->tensor;
    const uint64_t window = announce_elements(tensor, scheduler_window(reading->cache));
    if (reading->announced == reading->last_end || reading->announced > reading->next + window / 2)
        return;
    const uint64_t horizon = min_u64(reading->next + window, reading->last_end);
    announce_range(tensor, reading->announced, horizon - reading->announced, true);
    reading->announced = horizon;
}

/* Threads that write side by side would fault in the same huge pages, and wait for the same strips of a view. So each
 * takes a long stretch, unless the source must be read forwards. Gives a count of 0 when nothing is left to do. */
static Output take_stretch(Reading *reading)
{
    const Tensor *tensor = reading->tensor;
    const OpenState *open_state = tensor->source->open_state;
    const bool keeps_order = source_is_slow(tensor->source) || tensor->source->is_compressed;
    pthread_mutex_lock(&reading->lock);
    const uint64_t first = reading->next;
    const uint64_t step = step_elements(reading);
    const uint64_t steps = keeps_order ? 1 : div_ceil((reading->end - first) / step + 1, open_state->runtime->threads);
    if (reading->failed_at == reading->end) {
        reading->next = min_u64(first - first % tensor->granule + steps * step, reading->end);
        announce_ahead(reading);
    }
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

/* Overflows are counted here, while the values are still in the CPU's cache. */
static bool read_step(Reading *reading, uint64_t first, uint64_t count, Error *err)
{
    void *out = reading->out + (first - reading->first) * element_traits[reading->type].bytes;
    if (!tensor_read_here(reading->tensor, reading->type, first, count, out, err))
        return false;
    if (!reading->counts_overflows)
        return true;
    const DecodedRange range = {
        .tensor = reading->tensor, .type = reading->type, .first = first, .count = count, .values = out};
    uint64_t overflows;
    if (!overflow_count(&range, &overflows, err))
        return false;
    reading->overflows += overflows;
    return true;
}

static void take_steps(void *context)
{
    Reading *reading = context;
    const Tensor *tensor = reading->tensor;
    for (Output stretch; (stretch = take_stretch(reading)).count;) {
        const uint64_t end = stretch.first + stretch.count;
        for (uint64_t at = stretch.first, next; at < min_u64(end, reading->failed_at); at = next) {
            Error problem;
            next = min_u64(at - at % tensor->granule + step_elements(reading), end);
            if (!read_step(reading, at, next - at, &problem))
                note_failure(reading, at, &problem);
        }
    }
}

bool tensor_read_here(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, void *out, Error *err)
{
    if (!tensor_check_readable(tensor, err))
        return false;
    if (!count)
        return true;
    Cache *cache = tensor->source->open_state->runtime->cache;
    const uint64_t reserved = tensor_reservation(tensor, count);
    cache_reserve(cache, reserved);
    const bool is_decoded = tensor_decode_counted(tensor, &(Output){type, first, count, count, &out}, err);
    cache_unreserve(cache, reserved);
    return is_decoded;
}

/* Has every thread while nothing else runs. */
static void prepare(const Tensor *tensor, uint64_t first, uint64_t count)
{
    Cache *cache = tensor->source->open_state->runtime->cache;
    const uint64_t reserved = tensor_reservation(tensor, 1);
    cache_reserve(cache, reserved);
    tensor->decoder->prepare(tensor, first, count);
    cache_unreserve(cache, reserved);
}

/* So many that what they share fits in the cache. */
static uint64_t round_elements(const Tensor *tensor)
{
    const double stored_bytes = (double)tensor->stored_bytes + 1;
    const double room = (double)min_u64(cache_capacity(tensor->source->open_state->runtime->cache) / 2, ROUND_BYTES);
    const double elements = fmin(room / stored_bytes, 1) * (double)shape_elements(&tensor->shape);
    return tensor->decoder->prepare ? round_up((uint64_t)elements + 1, tensor->granule) : UINT64_MAX;
}

bool tensor_read(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, void *out, uint64_t *overflows,
                 Error *err)
{
    if (overflows)
        *overflows = 0;
    if (!tensor_check_readable(tensor, err))
        return false;
    const Runtime *runtime = tensor->source->open_state->runtime;
    for (uint64_t done = 0, part; done < count; done += part) {
        part = min_u64(count - done, round_elements(tensor));
        const uint64_t start = first + done;
        const uint64_t end = start + part;
        Reading reading = {
            .tensor = tensor,
            .type = type,
            .first = start,
            .end = end,
            .out = (uint8_t *)out + done * element_traits[type].bytes,
            .err = err,
            .cache = runtime->cache,
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .next = start,
            .announced = start,
            .last_end = first + count,
            .failed_at = end,
            .counts_overflows = overflows != NULL,
        };
        announce_ahead(&reading);
        const uint64_t steps = div_ceil(part, step_elements(&reading));
        if (tensor->decoder->prepare && part >= LONG_STEP_ELEMENTS)
            prepare(tensor, start, part);
        pool_run(runtime->pool, (unsigned)min_u64(runtime->threads, steps), take_steps, &reading);
        if (reading.failed_at != end)
            return false;
        if (overflows)
            *overflows += reading.overflows;
    }
    return true;
}
