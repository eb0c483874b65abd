#include "fs/stats.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/json.h"
#include "program/log.h"

void stats_report(Stats *stats, const Error *error)
{
    bool is_new = true;
    pthread_mutex_lock(&stats->lock);
    for (size_t i = 0; i < KEPT_ERRORS; i++) {
        if (!strcmp(stats->errors[i].text, error->text))
            is_new = false;
    }
    if (is_new) {
        stats->errors[stats->error_count % KEPT_ERRORS] = *error;
        stats->error_count++;
    }
    pthread_mutex_unlock(&stats->lock);
    if (is_new)
        log_line(LOG_ERR, "%s", error->text);
}

static json_t *latest_errors(Stats *stats)
{
    AUTO_JSON json_t *errors = json_array();
    bool is_whole = true;
    pthread_mutex_lock(&stats->lock);
    const uint64_t oldest = stats->error_count - min_u64(stats->error_count, KEPT_ERRORS);
    for (uint64_t i = oldest; i < stats->error_count; i++) {
        json_t *text = json_printable(stats->errors[i % KEPT_ERRORS].text);
        if (json_array_append_new(errors, text) != 0)
            is_whole = false;
    }
    pthread_mutex_unlock(&stats->lock);
    return is_whole ? json_incref(errors) : NULL;
}

char *stats_write(Stats *stats, OpenState *open_state, Error *err)
{
    const CacheStats cache = cache_stats(open_state->runtime->cache);
    // clang-format off
    AUTO_JSON json_t *object = json_pack("{si ss sI sI sI sI so s{sI sI sI sI sI}}",
        "pid", getpid(),
        "simd", simd_name(open_state->options.simd),
        "source_bytes_read", (json_int_t)open_state->source_bytes_read,
        "decoded_bytes", (json_int_t)open_state->decoded_bytes,
        "reads", (json_int_t)stats->reads,
        "pushed_bytes", (json_int_t)stats->pushed_bytes,
        "errors", latest_errors(stats),
        "cache",
            "capacity_bytes", (json_int_t)cache.capacity_bytes,
            "used_bytes", (json_int_t)cache.used_bytes,
            "hits", (json_int_t)cache.hits,
            "misses", (json_int_t)cache.misses,
            "evictions", (json_int_t)cache.evictions);
    // clang-format on
    return json_write(object, 2, err);
}

Snapshot *stats_open(Stats *stats, OpenState *open_state, Error *err)
{
    char *text = stats_write(stats, open_state, err);
    if (!text)
        return as_null(fail_memory(err));
    Snapshot *snapshot = malloc(sizeof *snapshot);
    if (!snapshot) {
        free(text);
        return as_null(fail_memory(err));
    }
    snapshot->text = text;
    pthread_mutex_lock(&stats->lock);
    LIST_INSERT_HEAD(&stats->snapshots, snapshot, link);
    pthread_mutex_unlock(&stats->lock);
    return snapshot;
}

void stats_close(Stats *stats, Snapshot *snapshot)
{
    pthread_mutex_lock(&stats->lock);
    LIST_REMOVE(snapshot, link);
    pthread_mutex_unlock(&stats->lock);
    free(snapshot->text);
    free(snapshot);
}

void stats_close_all(Stats *stats)
{
    for (Snapshot *snapshot = LIST_FIRST(&stats->snapshots), *next; snapshot; snapshot = next) {
        next = LIST_NEXT(snapshot, link);
        stats_close(stats, snapshot);
    }
}
