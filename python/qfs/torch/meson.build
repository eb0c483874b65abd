foreach file : ['__init__.py', '_arrays.py', '_packed.py', '_products.py', '_recipes.py']
  configure_file(input: file, output: file, copy: true, install: get_option('wheel'),
    install_dir: package_folder / 'torch')
endforeach
