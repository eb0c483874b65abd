program_sources = files(
  'json_allocator.c', 'log.c', 'mounts.c', 'process.c',
)
