engine_sources += files(
  'cache.c', 'leads.c', 'memory.c', 'pool.c', 'runtime.c', 'workers.c',
)
