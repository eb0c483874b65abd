core_sources += files(
  'gguf.c',
)
