#include "cache/workers.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/spin.h"

enum { QUEUE_JOBS = 256, MAX_JOB_BYTES = 128 };

/* This is longer than a reader takes from one large request to the next. */
static const double awake_seconds = 300e-6;

struct Workers {
    pthread_mutex_t lock;
    pthread_cond_t offered;
    void (*run)(void *context, const void *job);
    void *context;
    size_t job_bytes;
    struct Job {
        _Alignas(max_align_t) char bytes[MAX_JOB_BYTES];
    } queue[QUEUE_JOBS];
    _Atomic uint64_t taken_jobs, offered_jobs;
    atomic_bool is_stopping;
    bool has_core_to_spare, has_awake_waiter;
    unsigned thread_count;
    pthread_t threads[];
};

static bool has_job_or_stop(const void *context)
{
    const Workers *workers = context;
    return workers->is_stopping || workers->taken_jobs != workers->offered_jobs;
}

/* The caller holds the lock, which is released during the wait. One worker stays awake for a while, which saves the
 * next offer the cost of waking it. */
static void wait_for_job(Workers *workers)
{
    if (workers->has_core_to_spare && !workers->has_awake_waiter) {
        workers->has_awake_waiter = true;
        pthread_mutex_unlock(&workers->lock);
        spin_until(has_job_or_stop, workers, awake_seconds);
        pthread_mutex_lock(&workers->lock);
        workers->has_awake_waiter = false;
    }
    if (!has_job_or_stop(workers))
        pthread_cond_wait(&workers->offered, &workers->lock);
}

static void *work(void *context)
{
    Workers *workers = context;
    pthread_setname_np(pthread_self(), "qfs-ahead");
    /* Waking for a job must not take the core from the thread that has a reply to give. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    pthread_mutex_lock(&workers->lock);
    while (!workers->is_stopping) {
        if (workers->taken_jobs == workers->offered_jobs) {
            wait_for_job(workers);
            continue;
        }
        const struct Job job = workers->queue[workers->taken_jobs % QUEUE_JOBS];
        workers->taken_jobs++;
        pthread_mutex_unlock(&workers->lock);
        workers->run(workers->context, job.bytes);
        pthread_mutex_lock(&workers->lock);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

Workers *workers_start(unsigned threads, size_t job_bytes, void (*run)(void *context, const void *job), void *context,
                       Error *err)
{
    if (job_bytes > MAX_JOB_BYTES)
        return as_null(fail_memory(err));
    Workers *workers = malloc(sizeof *workers + threads * sizeof(pthread_t));
    if (!workers)
        return as_null(fail_memory(err));
    *workers = (Workers){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .offered = PTHREAD_COND_INITIALIZER,
        .run = run,
        .context = context,
        .job_bytes = job_bytes,
    };
    for (; workers->thread_count < threads; workers->thread_count++) {
        const int problem = pthread_create(&workers->threads[workers->thread_count], NULL, work, workers);
        if (problem) {
            workers_free(workers);
            return as_null(fail_errno_in(err, problem, "cannot start a thread"));
        }
    }
    return workers;
}

bool workers_offer(Workers *workers, const void *job, bool has_core_to_spare)
{
    pthread_mutex_lock(&workers->lock);
    workers->has_core_to_spare = has_core_to_spare;
    const bool needs_waking = !workers->has_awake_waiter || has_job_or_stop(workers);
    const bool is_taken = !workers->is_stopping && workers->offered_jobs - workers->taken_jobs < QUEUE_JOBS;
    if (is_taken) {
        memcpy(&workers->queue[workers->offered_jobs % QUEUE_JOBS], job, workers->job_bytes);
        workers->offered_jobs++;
    }
    pthread_mutex_unlock(&workers->lock);
    if (needs_waking)
        pthread_cond_signal(&workers->offered);
    return is_taken;
}

void workers_stop(Workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->is_stopping = true;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_broadcast(&workers->offered);
    while (workers->thread_count) {
        workers->thread_count--;
        pthread_join(workers->threads[workers->thread_count], NULL);
    }
}

void workers_free(Workers *workers)
{
    workers_stop(workers);
    free(workers);
}
