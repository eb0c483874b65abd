#include "io/runtime.h"

#include <sys/resource.h>

static void destroy_cache(void *cache)
{
    cache_destroy(cache);
}

Runtime *runtime_create(const Options *options, Arena *arena, Error *err)
{
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    Runtime *runtime = arena_new(arena, Runtime, err);
    if (!runtime)
        return NULL;
    runtime->options = options;
    runtime->cache = arena_adopt(arena, cache_create(options->cache_size, err), destroy_cache, err);
    return runtime->cache ? runtime : NULL;
}
