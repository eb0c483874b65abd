project('qfs', 'c', version: '0.2.0', license: 'MIT', meson_version: '>=0.61',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2'])

cc = meson.get_compiler('c')
# A fused multiply-add rounds differently, so the compiler may not introduce one.
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', '-fvisibility=hidden',
  '-DQFS_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments('-Wshadow', '-Wformat=2', '-Wvla', '-Wmissing-prototypes', '-Wstrict-prototypes',
    '-Wno-missing-field-initializers', '-Wno-psabi'),
  language: 'c')
if get_option('b_sanitize') != 'none'
  # Reports need only line numbers, and full debug information doubles the time to compile the kernels.
  add_project_arguments('-DCHECK_WORKING_SETS', '-fno-sanitize-recover=all', '-g1', language: 'c')
endif
program_link_args = []
if get_option('b_sanitize').contains('address')
  add_project_arguments('-DWITH_ASAN', language: 'c')
  # The sanitizers' tables would have to be relocated at each of the tests' thousands of starts.
  program_link_args += '-no-pie'
endif
if get_option('fuzzer')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif
root = include_directories('.')

subdir('kernels')
if not get_option('wheel')
  subdir('tests/kernels')
endif
if get_option('kernels_only')
  subdir_done()
endif

libraries = [dependency('jansson', version: '>=2.13'), dependency('libxxhash'), dependency('libzstd'),
  dependency('libcrypto'), dependency('zlib'), dependency('threads')]
engine_sources = []
foreach folder : ['base', 'cache', 'io', 'tensor', 'architectures', 'formats', 'checkpoint', 'lib', 'program']
  subdir(folder)
endforeach
engine_library = static_library('engine', engine_sources, dependencies: [libraries, kernels])
engine = declare_dependency(link_with: engine_library, dependencies: [libraries, kernels],
  include_directories: 'include')
# What the two programs share.
programs = declare_dependency(
  link_with: static_library('programs', program_sources, dependencies: engine), dependencies: engine)
subdir('fs/tree')

if get_option('fuzzer')
  subdir('tests/fuzz')
  subdir_done()
endif

subdir('cli')
command = executable('qfs', command_main, dependencies: commands, link_args: program_link_args,
  install: not get_option('wheel'))
if get_option('python') or get_option('wheel')
  subdir('python/qfs')
endif
if get_option('wheel')
  subdir_done()
endif

libqfs = shared_library('qfs', link_whole: engine_library, dependencies: [libraries, kernels], version: '1.1.0',
  install: true)
install_headers('include/qfs.h')
# Without the library as its subject, pkg-config would ask for the headers of all that it links.
import('pkgconfig').generate(name: 'qfs', description: 'Reads quantized models as dense tensors',
  libraries: ['-L${libdir}', '-lqfs'])

subdir('fs')
fuse = dependency('fuse3', version: '>=3.14')
mount_qfs = executable('mount.qfs', fs_sources, tree_sources, dependencies: [programs, fuse], link_args: program_link_args,
  install: true, install_dir: get_option('sbindir'))

subdir('packaging')
if get_option('tests')
  subdir('tests')
endif
