scalar_sources = files(
  'butterflies.c', 'codebook.c', 'codes.c', 'distances.c', 'exllama.c', 'floats.c', 'ggml.c', 'ggml_tables.c', 'ik.c',
  'lookups.c', 'lowrank.c', 'moments.c', 'nibbles.c', 'simd.c', 'symmetric.c', 'tiles.c', 'transpose.c',
)
vector_sources = files(
  'butterflies_vec.c', 'codebook_vec.c', 'codes_vec.c', 'distances_vec.c', 'exllama_vec.c', 'floats_vec.c', 'ggml_vec.c',
  'ik_vec.c', 'lookups_vec.c', 'lowrank_vec.c', 'moments_vec.c', 'nibbles_vec.c', 'symmetric_vec.c', 'tiles_vec.c',
  'transpose_vec.c',
)

# ASan and UBSan instrument each inlined copy of a helper, which triples the time to compile and slows every start.
kernel_options = get_option('b_sanitize').contains('address') ? ['optimization=s'] : []
# clang inlines them even for size.
kernel_flags = get_option('fuzzer') ? ['-fno-inline-functions'] : []

# Only these libraries get an instruction set's flags, so the program starts on any CPU.
avx2_flags = ['-mavx2', '-mf16c', '-mfma']
avx512_flags = avx2_flags + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']
backends = host_machine.cpu_family() == 'x86_64' ? {'avx2': avx2_flags + '-mno-avx512f', 'avx512': avx512_flags} : {'neon': []}
vector_kernels = []
foreach backend, flags : backends
  vector_kernels += static_library(backend + '_kernels', vector_sources, c_args: [flags, kernel_flags],
    include_directories: root, override_options: kernel_options)
endforeach
kernels = declare_dependency(
  link_with: static_library('kernels', scalar_sources, link_whole: vector_kernels, include_directories: root,
    c_args: kernel_flags, override_options: kernel_options),
  dependencies: cc.find_library('m'), include_directories: root)
