foreach file : ['__init__.py', '_faithful.py', '_placement.py']
  configure_file(input: file, output: file, copy: true, install: get_option('wheel'),
    install_dir: package_folder / 'transformers')
endforeach
