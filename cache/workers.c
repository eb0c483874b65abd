#include "cache/workers.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { QUEUE_JOBS = 256, MAX_JOB_BYTES = 128 };

struct Workers {
    pthread_mutex_t lock;
    pthread_cond_t offered;
    void (*run)(void *context, const void *job);
    void *context;
    size_t job_bytes;
    struct Job {
        _Alignas(max_align_t) char bytes[MAX_JOB_BYTES];
    } queue[QUEUE_JOBS];
    uint64_t taken_jobs, offered_jobs;
    bool is_stopping;
    unsigned thread_count;
    pthread_t threads[];
};

static void *work(void *context)
{
    Workers *workers = context;
    pthread_setname_np(pthread_self(), "qfs-ahead");
    /* Waking for a job must not take the core from the thread that has a reply to give. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    pthread_mutex_lock(&workers->lock);
    while (!workers->is_stopping) {
        if (workers->taken_jobs == workers->offered_jobs) {
            pthread_cond_wait(&workers->offered, &workers->lock);
            continue;
        }
        const struct Job job = workers->queue[workers->taken_jobs++ % QUEUE_JOBS];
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
    Workers *workers = job_bytes <= MAX_JOB_BYTES ? malloc(sizeof *workers + threads * sizeof(pthread_t)) : NULL;
    if (!workers)
        return as_null(fail_memory(err));
    *workers = (Workers){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, run, context, job_bytes};
    for (; workers->thread_count < threads; workers->thread_count++) {
        const int problem = pthread_create(&workers->threads[workers->thread_count], NULL, work, workers);
        if (problem) {
            workers_free(workers);
            return as_null(fail_errno_in(err, problem, "cannot start a thread"));
        }
    }
    return workers;
}

bool workers_offer(Workers *workers, const void *job)
{
    pthread_mutex_lock(&workers->lock);
    const bool is_taken = !workers->is_stopping && workers->offered_jobs - workers->taken_jobs < QUEUE_JOBS;
    if (is_taken)
        memcpy(&workers->queue[workers->offered_jobs++ % QUEUE_JOBS], job, workers->job_bytes);
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->offered);
    return is_taken;
}

void workers_stop(Workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    workers->is_stopping = true;
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_broadcast(&workers->offered);
    while (workers->thread_count)
        pthread_join(workers->threads[--workers->thread_count], NULL);
}

void workers_free(Workers *workers)
{
    workers_stop(workers);
    free(workers);
}
