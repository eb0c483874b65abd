#include "cache/runtime.h"

static void destroy_cache(void *cache)
{
    cache_destroy(cache);
}

static void destroy_pool(void *pool)
{
    pool_destroy(pool);
}

Runtime *runtime_create(const RuntimeOptions *options, Arena *arena, Error *err)
{
    Runtime *runtime = arena_copy(arena, &(Runtime){.threads = options->threads}, sizeof *runtime, err);
    if (!runtime)
        return NULL;
    runtime->cache = arena_adopt(arena, cache_create(options->cache_size, err), destroy_cache, err);
    if (!runtime->cache)
        return NULL;
    runtime->pool = arena_adopt(arena, pool_create(options->threads - 1, err), destroy_pool, err);
    return runtime->pool ? runtime : NULL;
}
