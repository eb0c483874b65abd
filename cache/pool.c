#include "cache/pool.h"

#include <stdlib.h>

#include "base/fork.h"
#include "base/thread.h"

typedef struct Job {
    void (*body)(void *context);
    void *context;
    unsigned wanted, running; /* helpers; the job is in the queue while it wants any */
    TAILQ_ENTRY(Job) link;
} Job;

struct Pool {
    pthread_mutex_t lock;
    pthread_cond_t offered, finished;
    TAILQ_HEAD(, Job) jobs;
    ForkWatch fork_watch;
    bool is_stopping;
    unsigned capacity, started, idle;
    pthread_t helpers[];
};

static void start_afresh(void *context)
{
    Pool *pool = context;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->offered, NULL);
    pthread_cond_init(&pool->finished, NULL);
    TAILQ_INIT(&pool->jobs);
    pool->started = pool->idle = 0;
}

Pool *pool_create(unsigned helpers, Error *err)
{
    Pool *pool = calloc(1, sizeof *pool + helpers * sizeof(pthread_t));
    if (!pool)
        return as_null(fail_memory(err));
    start_afresh(pool);
    pool->capacity = helpers;
    pool->fork_watch = (ForkWatch){start_afresh, pool};
    if (fork_watch(&pool->fork_watch, err))
        return pool;
    free(pool);
    return NULL;
}

void pool_destroy(Pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->is_stopping = true;
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->offered);
    while (pool->started)
        pthread_join(pool->helpers[--pool->started], NULL);
    fork_unwatch(&pool->fork_watch);
    free(pool);
}

static void *help(void *context)
{
    Pool *pool = context;
    pthread_setname_np(pthread_self(), "qfs-decode");
    pthread_mutex_lock(&pool->lock);
    while (!pool->is_stopping) {
        Job *job = TAILQ_FIRST(&pool->jobs);
        if (!job) {
            pthread_cond_wait(&pool->offered, &pool->lock);
            continue;
        }
        if (!--job->wanted)
            TAILQ_REMOVE(&pool->jobs, job, link);
        job->running++;
        pool->idle--;
        pthread_mutex_unlock(&pool->lock);
        job->body(job->context);
        pthread_mutex_lock(&pool->lock);
        pool->idle++;
        if (!--job->running)
            pthread_cond_broadcast(&pool->finished);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static bool start_helper(Pool *pool)
{
    const bool has_started = thread_start(&pool->helpers[pool->started], help, pool);
    pool->started += has_started;
    pool->idle += has_started;
    return has_started;
}

void pool_run(Pool *pool, unsigned threads, void (*body)(void *context), void *context)
{
    if (threads <= 1) {
        body(context);
        return;
    }
    Job job = {body, context, threads - 1};
    pthread_mutex_lock(&pool->lock);
    TAILQ_INSERT_TAIL(&pool->jobs, &job, link);
    while (pool->idle < job.wanted && pool->started < pool->capacity && start_helper(pool))
        continue;
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 1; i < threads; i++)
        pthread_cond_signal(&pool->offered);

    body(context);

    pthread_mutex_lock(&pool->lock);
    if (job.wanted)
        TAILQ_REMOVE(&pool->jobs, &job, link);
    while (job.running)
        pthread_cond_wait(&pool->finished, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}
