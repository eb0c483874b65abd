engine_sources += files(
  'cache.c', 'memory.c', 'pool.c', 'runtime.c', 'workers.c',
)
