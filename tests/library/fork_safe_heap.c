/* This is linked with --wrap under AddressSanitizer. Unlike glibc's, the heap of gcc 12's runtime stays locked in a
 * child that was forked while another thread allocated, so here a fork waits for those calls. */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

static pthread_rwlock_t gate;

static void shut_gate(void)
{
    pthread_rwlock_wrlock(&gate);
}

static void open_gate(void)
{
    pthread_rwlock_unlock(&gate);
}

static void renew_gate(void)
{
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
}

/* This registers before the library does, so the gate shuts after the library's handlers have their locks, and opens
 * before they free anything. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(shut_gate, open_gate, renew_gate);
}

static void leave(const int *entered)
{
    (void)entered;
    open_gate();
}

typedef struct {
    void *(*body)(void *);
    void *argument;
    sem_t has_started;
} Start;

static void *announce_and_run(void *context)
{
    Start *start = context;
    void *(*const body)(void *) = start->body;
    void *const argument = start->argument;
    sem_post(&start->has_started);
    return body(argument);
}

// NOLINTBEGIN(bugprone-reserved-identifier)
#define WRAP(Result, name, parameters, arguments)                                                                      \
    Result __real_##name parameters;                                                                                   \
    Result __wrap_##name parameters;                                                                                   \
    Result __wrap_##name parameters                                                                                    \
    {                                                                                                                  \
        __attribute__((cleanup(leave), unused)) const int entered = pthread_rwlock_rdlock(&gate);                      \
        return __real_##name arguments;                                                                                \
    }

WRAP(void *, malloc, (size_t size), (size))
WRAP(void *, calloc, (size_t count, size_t size), (count, size))
WRAP(void *, aligned_alloc, (size_t alignment, size_t size), (alignment, size))
WRAP(void, free, (void *memory), (memory))

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *body(void *), void *argument);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *body(void *), void *argument);

/* The runtime itself allocates in a new thread, before the body runs. */
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *body(void *), void *argument)
{
    __attribute__((cleanup(leave), unused)) const int entered = pthread_rwlock_rdlock(&gate);
    Start start = {.body = body, .argument = argument};
    sem_init(&start.has_started, 0, 0);
    const int problem = __real_pthread_create(thread, attributes, announce_and_run, &start);
    if (!problem)
        sem_wait(&start.has_started);
    return problem;
}
// NOLINTEND(bugprone-reserved-identifier)
