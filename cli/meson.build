command_library = static_library('command', files(
  'arguments.c', 'cat.c', 'command.c', 'compress.c', 'describe_mount.c', 'describe_source.c', 'diff.c', 'export.c',
  'info.c', 'interrupt.c', 'jobs.c', 'ls.c', 'output.c', 'preview.c', 'progress_bar.c', 'summary.c', 'verify.c',
), dependencies: programs)
commands = declare_dependency(link_with: command_library, dependencies: programs)
command_main = files('main.c')
