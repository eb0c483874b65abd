engine_sources += files(
  'array.c', 'decode.c', 'derived_moves.c', 'derived_values.c', 'model.c', 'plain.c', 'rearranged.c', 'store.c',
  'substitute.c', 'tensor.c',
)
