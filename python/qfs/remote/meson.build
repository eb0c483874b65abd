foreach file : ['__init__.py', '_backends.py', '_pieces.py', '_storage.py', '_target.py']
  configure_file(input: file, output: file, copy: true, install: get_option('wheel'),
    install_dir: package_folder / 'remote')
endforeach
