foreach file : ['__init__.py', '_cluster_diff.py', '_cluster_export.py', '_workers.py']
  configure_file(input: file, output: file, copy: true, install: get_option('wheel'),
    install_dir: package_folder / 'dask')
endforeach
