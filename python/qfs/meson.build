python = import('python').find_installation()
package_folder = python.get_install_dir(pure: false) / 'qfs'

# The suffix is that of the stable ABI, which Debian's meson is too old to know.
shared_module('_native', '_command.c', '_gate.c', '_handle.c', '_job.c', '_native.c', '_report.c', '_sides.c', '_storage.c',
  name_prefix: '', name_suffix: 'abi3.so', dependencies: [commands, python.dependency().as_system()],
  link_args: '-Wl,--exclude-libs,ALL', install: get_option('wheel'), install_dir: package_folder)
executable('qfs', command_main, dependencies: commands,
  install: get_option('wheel'), install_dir: package_folder)

foreach file : ['__init__.py', '__main__.py', '_adapters.py', '_display.py', '_dtypes.py', '_indexing.py', '_jobs.py',
  '_loading.py', '_model.py', '_native.pyi', '_opened.py', '_options.py', '_plans.py', '_pretrained.py', '_progress.py',
  '_report.py', '_stored.py', '_tensor.py', '_waiting.py', 'errors.py', 'py.typed', 'safetensors.py']
  configure_file(input: file, output: file, copy: true, install: get_option('wheel'), install_dir: package_folder)
endforeach
subdir('dask')
subdir('diffusers')
subdir('remote')
subdir('scoring')
subdir('torch')
subdir('transformers')
