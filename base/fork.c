#include "base/fork.h"

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, ForkWatch) registry;
static int install_problem;

static void before_fork(void)
{
    pthread_mutex_lock(&registry_lock);
    for (const ForkWatch *watch = LIST_FIRST(&registry); watch; watch = LIST_NEXT(watch, link)) {
        if (watch->held)
            pthread_mutex_lock(watch->held);
    }
}

static void after_fork(void)
{
    for (const ForkWatch *watch = LIST_FIRST(&registry); watch; watch = LIST_NEXT(watch, link)) {
        if (watch->held)
            pthread_mutex_unlock(watch->held);
    }
    pthread_mutex_unlock(&registry_lock);
}

static void after_fork_in_child(void)
{
    for (const ForkWatch *watch = LIST_FIRST(&registry); watch; watch = LIST_NEXT(watch, link))
        watch->reset(watch->context);
    after_fork();
}

static void install(void)
{
    install_problem = pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

bool fork_watch(ForkWatch *watch, Error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
    if (install_problem)
        return fail_errno(err, install_problem);
    pthread_mutex_lock(&registry_lock);
    LIST_INSERT_HEAD(&registry, watch, link);
    pthread_mutex_unlock(&registry_lock);
    return true;
}

void fork_unwatch(ForkWatch *watch)
{
    pthread_mutex_lock(&registry_lock);
    LIST_REMOVE(watch, link);
    pthread_mutex_unlock(&registry_lock);
}

static void reset_mutex(void *mutex)
{
    pthread_mutex_init(mutex, NULL);
}

static void release_watch(void *watch)
{
    fork_unwatch(watch);
}

pthread_mutex_t *fork_safe_mutex(Arena *arena, Error *err)
{
    struct {
        pthread_mutex_t mutex;
        ForkWatch watch;
    } *safe = arena_array(arena, 1, sizeof *safe, err);
    if (!safe)
        return NULL;
    reset_mutex(&safe->mutex);
    safe->watch = (ForkWatch){.reset = reset_mutex, .context = &safe->mutex};
    if (!fork_watch(&safe->watch, err))
        return NULL;
    if (!arena_adopt(arena, &safe->watch, release_watch, err))
        return NULL;
    return &safe->mutex;
}
