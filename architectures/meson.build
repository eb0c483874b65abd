engine_sources += files(
  'gguf.c', 'registry.c',
)
