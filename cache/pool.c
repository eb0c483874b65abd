#include "cache/pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/fork.h"
#include "base/spin.h"
#include "base/thread.h"

/* Threads spin this long before they sleep, which lets a caller in Python come back with its next read. */
static const double awake_seconds = 100e-6;

enum { NO_CPU = -1 };

typedef struct Job {
    void (*body)(void *context);
    void *context;
    unsigned wanted; /* The job is in the queue while it wants more helpers. */
    atomic_uint running;
    TAILQ_ENTRY(Job) link;
} Job;

struct Pool {
    pthread_mutex_t lock;
    pthread_cond_t offered, finished;
    TAILQ_HEAD(, Job) jobs;
    ForkWatch fork_watch;
    atomic_bool has_jobs; /* for helpers that wait without the lock */
    int avoided_cpu;      /* where no helper may run */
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
    pool->has_jobs = false;
    pool->avoided_cpu = NO_CPU;
    pool->started = 0;
    pool->idle = 0;
}

Pool *pool_create(unsigned helpers, Error *err)
{
    Pool *pool = calloc(1, sizeof *pool + helpers * sizeof(pthread_t));
    if (!pool)
        return as_null(fail_memory(err));
    start_afresh(pool);
    pool->capacity = helpers;
    pool->fork_watch = (ForkWatch){.reset = start_afresh, .context = pool};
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
    while (pool->started) {
        pool->started--;
        pthread_join(pool->helpers[pool->started], NULL);
    }
    fork_unwatch(&pool->fork_watch);
    free(pool);
}

static bool has_jobs(const void *context)
{
    const Pool *pool = context;
    return pool->has_jobs;
}

static bool has_no_helpers(const void *context)
{
    const Job *job = context;
    return job->running == 0;
}

static void remove_job(Pool *pool, Job *job)
{
    TAILQ_REMOVE(&pool->jobs, job, link);
    pool->has_jobs = !TAILQ_EMPTY(&pool->jobs);
}

/* The caller holds the lock, which is released while the job runs. */
static void help_with(Pool *pool, Job *job)
{
    job->wanted--;
    if (job->wanted == 0)
        remove_job(pool, job);
    job->running++;
    pool->idle--;
    pthread_mutex_unlock(&pool->lock);

    job->body(job->context);

    pthread_mutex_lock(&pool->lock);
    pool->idle++;
    job->running--;
    if (job->running == 0)
        pthread_cond_broadcast(&pool->finished);
    pthread_mutex_unlock(&pool->lock);

    spin_until(has_jobs, pool, awake_seconds);
    pthread_mutex_lock(&pool->lock);
}

static void *help(void *context)
{
    Pool *pool = context;
    pthread_setname_np(pthread_self(), "qfs-decode");
    pthread_mutex_lock(&pool->lock);
    while (!pool->is_stopping) {
        if (pool->has_jobs)
            help_with(pool, TAILQ_FIRST(&pool->jobs));
        else
            pthread_cond_wait(&pool->offered, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static bool start_helper(Pool *pool)
{
    if (!thread_start(&pool->helpers[pool->started], help, pool))
        return false;
    pool->started++;
    pool->idle++;
    pool->avoided_cpu = NO_CPU;
    return true;
}

/* In a virtual machine Linux often wakes a thread on the core that woke it, and leaves it there for milliseconds while
 * another core idles. So the helpers get the caller's cores, less the one that it is on. This is only a hint, and is
 * left out where it would crowd them. */
static void keep_helpers_off_this_cpu(Pool *pool)
{
    const int cpu = sched_getcpu();
    if (cpu < 0 || cpu == pool->avoided_cpu || pool->idle < pool->started)
        return;
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0 || (unsigned)CPU_COUNT(&cpus) <= pool->started)
        return;
    CPU_CLR(cpu, &cpus);
    for (unsigned i = 0; i < pool->started; i++)
        pthread_setaffinity_np(pool->helpers[i], sizeof cpus, &cpus);
    pool->avoided_cpu = cpu;
}

void pool_run(Pool *pool, unsigned threads, void (*body)(void *context), void *context)
{
    if (threads <= 1) {
        body(context);
        return;
    }
    Job job = {.body = body, .context = context, .wanted = threads - 1};
    pthread_mutex_lock(&pool->lock);
    TAILQ_INSERT_TAIL(&pool->jobs, &job, link);
    while (pool->idle < job.wanted && pool->started < pool->capacity) {
        if (!start_helper(pool))
            break;
    }
    keep_helpers_off_this_cpu(pool);
    pool->has_jobs = true;
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 1; i < threads; i++)
        pthread_cond_signal(&pool->offered);

    body(context);

    spin_until(has_no_helpers, &job, awake_seconds);
    pthread_mutex_lock(&pool->lock);
    if (job.wanted)
        remove_job(pool, &job);
    while (job.running)
        pthread_cond_wait(&pool->finished, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}
