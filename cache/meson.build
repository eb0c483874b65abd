engine_sources += files(
  'cache.c', 'prefetched.c', 'memory.c', 'pool.c', 'runtime.c', 'workers.c',
)
