scalar_sources = run_command('sh', '-c', 'cd kernels 2>/dev/null; ls *.c | grep -v _vec.c', check: true).stdout().split()
vector_sources = run_command('sh', '-c', 'cd kernels 2>/dev/null; ls *_vec.c', check: true).stdout().split()

# Only this library gets the instruction set's flags, so the program starts on any CPU.
vector_flags = host_machine.cpu_family() == 'x86_64' ? ['-mavx2', '-mf16c', '-mfma'] : []
vector_kernels = static_library('vector_kernels', vector_sources, c_args: vector_flags, include_directories: root)
kernels = declare_dependency(
  link_with: static_library('kernels', scalar_sources, link_whole: vector_kernels, include_directories: root),
  dependencies: cc.find_library('m'), include_directories: root)
