program_sources = files(
  'json_allocator.c', 'log.c', 'process.c',
)
