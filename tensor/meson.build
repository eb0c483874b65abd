engine_sources += files(
  'array.c', 'decode.c', 'derived_moves.c', 'derived_values.c', 'elementwise.c', 'kronecker.c', 'low_rank.c',
  'magnitudes.c', 'model.c', 'overflow.c', 'parts.c', 'plain.c', 'rearranged.c', 'rotation.c', 'store.c',
  'substitute.c', 'tensor.c',
)
