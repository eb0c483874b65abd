test('cache', executable('test-cache', 'unit/test_cache.c', dependencies: [programs, dependency('cmocka')]))
test('scheduler', executable('test-scheduler', 'unit/test_scheduler.c', dependencies: [engine, dependency('cmocka')]),
  timeout: 300)
test('formula', executable('test-formula', 'unit/test_formula.c', dependencies: [engine, dependency('cmocka')]))
test('polling', executable('test-polling', 'unit/test_polling.c', '../fs/polling.c',
  dependencies: [engine, dependency('cmocka')]))

wrapped = []
foreach function : ['malloc', 'calloc', 'aligned_alloc', 'mmap64', 'pread64', 'cache_reserve', 'cache_unreserve']
  wrapped += '-Wl,--wrap=' + function
endforeach
executable('mount.qfs-faulty', 'faults/inject.c', objects: mount_qfs.extract_all_objects(recursive: false),
  dependencies: [programs, fuse], link_args: [program_link_args, wrapped])

executable('nullfs', 'bench/nullfs.c', dependencies: fuse)
executable('slowfs', 'bench/slowfs.c', dependencies: fuse)
executable('decode-rate', 'bench/decode_rate.c', dependencies: programs)

subdir('library')
