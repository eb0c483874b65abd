#include "lib/read.h"

#include <math.h>
#include <pthread.h>

#include "base/clock.h"
#include "lib/announce.h"
#include "tensor/overflow.h"

/* A read is cut into rounds, which run one after another. The threads divide a round into stretches, and each decodes
 * its stretch in steps. */
enum {
    STEP_ELEMENTS = 1 << 18,     /* few enough that a step's packed bytes stay in the CPU's cache */
    ROUND_BYTES = 128 << 20,     /* the most stored bytes that a round prepares */
    FEWEST_TO_PREPARE = 1 << 21, /* elements; a shorter read would not repay a pass of its own */
};

bool tensor_needs_long_steps(const Tensor *tensor)
{
    return source_is_slow(tensor->source) && !source_file(tensor->source)->announce;
}

/* The cost is an average over about the last 8 MiB. A race loses a sample, which does no harm. Each sample is capped,
 * since the one decode in hundreds that fills the strips of a view says nothing of the others. */
static void record_cost(_Atomic uint64_t *nanoseconds_per_mib, uint64_t bytes, double seconds)
{
    enum { AVERAGED_MIB = 8, MOST_NANOSECONDS_PER_MIB = 4000000 };
    const double mib = (double)bytes / MIB;
    const double nanoseconds = fmin(1e9 * seconds, MOST_NANOSECONDS_PER_MIB * mib);
    const double earlier_nanoseconds = AVERAGED_MIB * (double)*nanoseconds_per_mib;
    *nanoseconds_per_mib = (uint64_t)lround((earlier_nanoseconds + nanoseconds) / (AVERAGED_MIB + mib));
}

bool tensor_decode_counted(const Tensor *tensor, const Output *output, Error *err)
{
    OpenState *open_state = tensor->source->open_state;
    const double cpu_start = clock_cpu_seconds();
    if (!tensor_decode(tensor, output, err))
        return false;
    const uint64_t bytes = output->count * element_traits[output->type].bytes;
    open_state->decoded_bytes += bytes;
    record_cost(&open_state->cpu_nanoseconds_per_mib, bytes, clock_cpu_seconds() - cpu_start);
    return true;
}

/* This describes one round of a read: the elements [first, end), which the threads share. */
typedef struct {
    const Tensor *tensor;
    ElementType type;
    uint64_t first, end;
    uint8_t *out;
    Error *err;
    Cache *cache;

    pthread_mutex_t lock;
    uint64_t next;      /* the first element that no thread has taken */
    uint64_t announced; /* the first element that remote storage has not been told of */
    uint64_t read_end;  /* the end of the whole read, which may take several rounds */
    /* This is the start of the earliest step that failed, or else `end`. Only that step's error is reported, so that
     * the error does not depend on timing. */
    _Atomic uint64_t failed_at;
    bool counts_overflows;
    _Atomic uint64_t overflows;
} Reading;

/* A step has whole granules, so that neighbouring steps do not both decode one. */
static uint64_t step_elements(const Reading *reading)
{
    const Tensor *tensor = reading->tensor;
    const uint64_t affordable = max_u64(cache_capacity(reading->cache) / 4 / sizeof(float), STEP_ELEMENTS);
    const uint64_t wanted = tensor_needs_long_steps(tensor) ? min_u64(LONG_STEP_ELEMENTS, affordable) : STEP_ELEMENTS;
    return round_up(wanted, tensor->granule);
}

typedef struct {
    uint64_t first, count;
} Stretch;

/* Keeps between half a window and a whole one announced, so that each announcement is long. */
static void announce_ahead(Reading *reading)
{
    const Tensor *tensor = reading->tensor;
    const uint64_t window = announce_elements(tensor, scheduler_window(reading->cache));
    if (reading->announced == reading->read_end || reading->announced > reading->next + window / 2)
        return;
    const uint64_t horizon = min_u64(reading->next + window, reading->read_end);
    announce_range(tensor, reading->announced, horizon - reading->announced, true);
    reading->announced = horizon;
}

/* Threads that write side by side would fault in the same huge pages, and wait for the same strips of a view. So each
 * takes a long stretch, unless the source must be read forwards. Gives a count of 0 when nothing is left to do. */
static Stretch take_stretch(Reading *reading)
{
    const Tensor *tensor = reading->tensor;
    const OpenState *open_state = tensor->source->open_state;
    const bool keeps_order = source_is_slow(tensor->source) || tensor->source->is_compressed;
    pthread_mutex_lock(&reading->lock);
    const uint64_t first = reading->next;
    const uint64_t step = step_elements(reading);
    const uint64_t steps_left = (reading->end - first) / step + 1;
    const uint64_t steps = keeps_order ? 1 : div_ceil(steps_left, open_state->runtime->threads);
    const bool has_failed = reading->failed_at != reading->end;
    if (!has_failed) {
        const uint64_t granule_start = first - first % tensor->granule;
        reading->next = min_u64(granule_start + steps * step, reading->end);
        announce_ahead(reading);
    }
    const uint64_t count = reading->next - first;
    pthread_mutex_unlock(&reading->lock);
    return (Stretch){.first = first, .count = count};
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

/* Stops at the earliest failure of any thread. The steps before that still run, since one of them may fail too. */
static void read_stretch(Reading *reading, Stretch stretch)
{
    const uint64_t end = stretch.first + stretch.count;
    uint64_t at = stretch.first;
    while (at < min_u64(end, reading->failed_at)) {
        const uint64_t granule_start = at - at % reading->tensor->granule;
        const uint64_t step_end = min_u64(granule_start + step_elements(reading), end);
        Error problem;
        if (!read_step(reading, at, step_end - at, &problem))
            note_failure(reading, at, &problem);
        at = step_end;
    }
}

/* Each thread of a round runs this. */
static void read_stretches(void *context)
{
    Reading *reading = context;
    for (;;) {
        const Stretch stretch = take_stretch(reading);
        if (!stretch.count)
            return;
        read_stretch(reading, stretch);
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
    const Output output = {.type = type, .first = first, .count = count, .piece_elements = count, .pieces = &out};
    const bool is_decoded = tensor_decode_counted(tensor, &output, err);
    cache_unreserve(cache, reserved);
    return is_decoded;
}

/* Lets the decoder gather what a round's steps share. This runs before the steps, so it can use all the threads. */
static void prepare(const Tensor *tensor, uint64_t first, uint64_t count)
{
    Cache *cache = tensor->source->open_state->runtime->cache;
    const uint64_t reserved = tensor_reservation(tensor, 1);
    cache_reserve(cache, reserved);
    tensor->decoder->prepare(tensor, first, count);
    cache_unreserve(cache, reserved);
}

/* Returns the most elements to decode in one round. Threads share what `prepare` gathers, so that must fit in half of
 * the cache. */
static uint64_t round_elements(const Tensor *tensor)
{
    if (!tensor->decoder->prepare)
        return UINT64_MAX;
    const Cache *cache = tensor->source->open_state->runtime->cache;
    const double room = (double)min_u64(cache_capacity(cache) / 2, ROUND_BYTES);
    const double fraction_that_fits = fmin(room / (double)max_u64(tensor->stored_bytes, 1), 1);
    const uint64_t elements = (uint64_t)(fraction_that_fits * (double)shape_elements(&tensor->shape));
    return round_up(max_u64(elements, 1), tensor->granule);
}

static bool run_round(const Runtime *runtime, Reading *reading)
{
    const uint64_t count = reading->end - reading->first;
    announce_ahead(reading);
    const uint64_t steps = div_ceil(count, step_elements(reading));
    if (reading->tensor->decoder->prepare && count >= FEWEST_TO_PREPARE)
        prepare(reading->tensor, reading->first, count);
    pool_run(runtime->pool, (unsigned)min_u64(runtime->threads, steps), read_stretches, reading);
    return reading->failed_at == reading->end;
}

bool tensor_read(const Tensor *tensor, ElementType type, uint64_t first, uint64_t count, void *out, uint64_t *overflows,
                 Error *err)
{
    if (overflows)
        *overflows = 0;
    if (!tensor_check_readable(tensor, err))
        return false;
    const Runtime *runtime = tensor->source->open_state->runtime;
    uint64_t done = 0;
    while (done < count) {
        const uint64_t part = min_u64(count - done, round_elements(tensor));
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
            .read_end = first + count,
            .failed_at = end,
            .counts_overflows = overflows != NULL,
        };
        if (!run_round(runtime, &reading))
            return false;
        if (overflows)
            *overflows += reading.overflows;
        done += part;
    }
    return true;
}
