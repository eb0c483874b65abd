foreach file : ['__init__.py', '_models.py', '_settings.py', '_single_file.py', '_unused.py', '_weights.py']
  configure_file(input: file, output: file, copy: true, install: get_option('wheel'),
    install_dir: package_folder / 'diffusers')
endforeach
