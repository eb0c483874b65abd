engine_sources += files(
  'arena.c', 'error.c', 'figure.c', 'fork.c', 'json.c', 'json_dialect.c', 'json_memory.c', 'list.c', 'names.c', 'nearest.c', 'output_file.c',
  'progress.c', 'python_regex.c', 'text.c',
)
