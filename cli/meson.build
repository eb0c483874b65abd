cli_sources = files(
  'cat.c', 'command.c', 'compress.c', 'copy.c', 'diff.c', 'distance.c', 'export.c', 'info.c', 'ls.c', 'main.c',
  'output.c', 'preview.c', 'progress.c', 'scan.c', 'staging.c', 'verify.c',
)
