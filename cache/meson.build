core_sources += files(
  'cache.c', 'memory.c', 'workers.c',
)
