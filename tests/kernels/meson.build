check_kernels = executable('check-kernels', run_command('sh', '-c', 'ls *.c', check: true).stdout().split(),
  dependencies: [kernels, cc.find_library('dl')])
test('kernels', check_kernels, timeout: 300)
