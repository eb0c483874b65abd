core_sources += files(
  'arena.c', 'error.c', 'json.c', 'json_dialect.c', 'json_memory.c', 'list.c', 'log.c', 'names.c', 'text.c',
)
