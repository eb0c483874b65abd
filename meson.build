project('qfs', 'c', version: '0.1.0', license: 'MIT', meson_version: '>=0.61',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2'])

cc = meson.get_compiler('c')
# A fused multiply-add rounds differently, so the compiler may not introduce one.
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', '-DQFS_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments('-Wshadow', '-Wformat=2', '-Wvla', '-Wmissing-prototypes', '-Wstrict-prototypes',
    '-Wno-missing-field-initializers', '-Wno-psabi'),
  language: 'c')
if get_option('b_sanitize') != 'none'
  add_project_arguments('-DCHECK_WORKING_SETS', '-fno-sanitize-recover=all', language: 'c')
endif
if get_option('b_sanitize').contains('address')
  add_project_arguments('-DWITH_ASAN', language: 'c')
endif
if get_option('fuzzer')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif
root = include_directories('.')

subdir('kernels')
subdir('tests/kernels')
if get_option('kernels_only')
  subdir_done()
endif

libraries = [dependency('jansson', version: '>=2.13'), dependency('libxxhash'), dependency('libzstd'),
  dependency('libcrypto'), dependency('threads')]
core_sources = run_command('sh', '-c', 'find base cache formats views -name "*.c" | sort', check: false).stdout().split()
core = declare_dependency(
  link_whole: static_library('core', core_sources, dependencies: [libraries, kernels]),
  dependencies: [libraries, kernels])

if get_option('fuzzer')
  executable('fuzz-model', 'tests/fuzz/fuzz_model.c', 'tests/fuzz/bundle.c', dependencies: core, link_args: '-fsanitize=fuzzer')
  executable('fuzz-json', 'tests/fuzz/fuzz_json.c', dependencies: core, link_args: '-fsanitize=fuzzer')
  subdir_done()
endif

fuse = dependency('fuse3', version: '>=3.14')
mount_qfs = executable('mount.qfs',
  files('fs/arguments.c', 'fs/daemon.c', 'fs/guard.c', 'fs/main.c', 'fs/operations.c', 'fs/repliers.c', 'fs/session.c'),
  dependencies: [core, fuse], install: true, install_dir: get_option('sbindir'))
qfs = executable('qfs',
  files('cli/cat.c', 'cli/command.c', 'cli/compress.c', 'cli/copy.c', 'cli/diff.c', 'cli/distance.c', 'cli/export.c',
    'cli/info.c', 'cli/ls.c', 'cli/main.c', 'cli/output.c', 'cli/preview.c', 'cli/progress.c', 'cli/scan.c',
    'cli/staging.c', 'cli/verify.c'),
  dependencies: core, install: true)

subdir('packaging')
if get_option('tests')
  subdir('tests')
endif
