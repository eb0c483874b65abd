engine_sources += files(
  'array.c', 'decode.c', 'derived.c', 'model.c', 'plain.c', 'store.c', 'tensor.c',
)
