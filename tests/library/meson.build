executable('library-scenarios', 'scenarios.c', dependencies: engine)
executable('library-jobs', 'jobs.c', dependencies: engine)
static_library('released-abi', 'released_abi.c', include_directories: root)
shared_module('file-steps', 'file_steps.c', override_options: ['b_sanitize=none'])
executable('library-worker', 'worker.c', dependencies: engine, link_args: program_link_args)

if get_option('python')
  interpreter = executable('python', 'python.c', dependencies: python.dependency(embed: true).as_system())
  if get_option('b_sanitize') != 'none'
    # ThreadSanitizer has little to see in slicing, which is arithmetic in one thread, or in a browser. It needs only
    # the remote scan with the most threads.
    left_out = 'test_slicing or test_score_report or (whole_read and not gptq-8)'
    selection = get_option('b_sanitize') == 'thread' ? ['-k', 'not (@0@)'.format(left_out)] : []
    # Python frees little at exit. library-scenarios is what looks for leaks.
    test('python', interpreter, args: ['-m', 'pytest', '-q', '-n', '3', 'tests/python', selection], timeout: 900,
      workdir: meson.project_source_root(), is_parallel: false,
      env: {'QFS_BUILD': meson.project_build_root(), 'PYTHONHOME': python.get_variable('prefix'),
        'PYTHONMALLOC': 'malloc', 'LSAN_OPTIONS': 'detect_leaks=0', 'TSAN_OPTIONS': 'die_after_fork=0'})
  endif
endif
