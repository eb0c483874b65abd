/* ThreadSanitizer ends a forked child whose thread gets the stack, and so the id, of one that it still counts as alive.
 * So a child asks for larger stacks than it has inherited. */
#include <pthread.h>
#include <stdlib.h>

static void double_the_stack_size(void)
{
    pthread_attr_t attributes;
    size_t size;
    if (pthread_getattr_default_np(&attributes) || pthread_attr_getstacksize(&attributes, &size))
        abort();
    if (pthread_attr_setstacksize(&attributes, 2 * size) || pthread_setattr_default_np(&attributes))
        abort();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, double_the_stack_size);
}
