harness_sources = files(
  'butterflies.c', 'codebook.c', 'codes.c', 'distances.c', 'exllama.c', 'floats.c', 'ggml.c', 'harness.c', 'ik.c',
  'lookups.c', 'lowrank.c', 'moments.c', 'symmetric.c', 'tiles.c', 'transpose.c',
)
check_kernels = executable('check-kernels', harness_sources, dependencies: [kernels, cc.find_library('dl')])
# The harness has one thread.
if get_option('b_sanitize') != 'thread'
  test('kernels', check_kernels, timeout: 300)
endif
