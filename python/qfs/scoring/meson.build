foreach file : ['__init__.py', '_command.py', '_figures.py', '_language_model.py', '_tokens.py']
  configure_file(input: file, output: file, copy: true, install: get_option('wheel'),
    install_dir: package_folder / 'scoring')
endforeach
