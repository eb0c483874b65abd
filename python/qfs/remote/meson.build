foreach file : ['__init__.py', '_backends.py', '_failures.py', '_folders.py', '_http.py', '_hub.py', '_files.py',
                '_requests.py', '_storage.py', '_target.py', '_urls.py']
  configure_file(input: file, output: file, copy: true, install: get_option('wheel'),
    install_dir: package_folder / 'remote')
endforeach
