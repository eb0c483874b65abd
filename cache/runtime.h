/* A runtime holds the cache and the threads that any number of open models can share. */
#pragma once

#include "base/arena.h"
#include "cache/cache.h"
#include "cache/pool.h"
#include "cache/prefetched.h"

typedef struct {
    uint64_t cache_size;
    unsigned threads;
} RuntimeOptions;

typedef struct {
    Cache *cache;
    Pool *pool;
    unsigned threads; /* how many share a decode: the one that asks for it, and the pool's */
    Prefetched prefetched;
} Runtime;

/* The runtime lives as long as the arena. */
Runtime *runtime_create(const RuntimeOptions *options, Arena *arena, Error *err);
