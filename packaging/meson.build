install_man('mount.qfs.8', 'qfs.1', 'qfs.5')

completions = get_option('datadir') / 'bash-completion/completions'
install_data('qfs.bash', rename: 'qfs', install_dir: completions)
install_symlink('mount.qfs', pointing_to: 'qfs', install_dir: completions)

# The helper is in sbindir, which an ordinary user's PATH lacks and where mount(8) looks only if it is /sbin.
helper = get_option('prefix') / get_option('sbindir') / 'mount.qfs'
if get_option('sbindir') == 'sbin' and get_option('bindir') == 'bin'
  install_symlink('mount.qfs', pointing_to: '../sbin/mount.qfs', install_dir: 'bin')
endif
if get_option('prefix') == '/usr/local'
  install_symlink('mount.qfs', pointing_to: helper, install_dir: '/sbin')
endif
