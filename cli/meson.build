# The report's three files become one C string.
fs = import('fs')
page = fs.read('report/page.html').replace('REPORT_STYLE', fs.read('report/style.css'))
page = page.replace('REPORT_SCRIPT', fs.read('report/script.js'))
page = page.replace('\\', '\\\\').replace('"', '\\"').replace('?', '\\?').replace('\n', '\\n')
configure_file(input: 'report/report_page.h.in', output: 'report_page.h', configuration: {'page': page})

command_library = static_library('command', files(
  'arguments.c', 'cat.c', 'command.c', 'comparison.c', 'compress.c', 'copy.c', 'diff.c', 'distance.c', 'export.c',
  'export_plan.c', 'info.c', 'ls.c', 'output.c', 'pairing.c', 'preview.c', 'progress.c', 'report.c', 'roles.c', 'staging.c',
  'verify.c',
), dependencies: programs)
commands = declare_dependency(link_with: command_library, dependencies: programs)
command_main = files('main.c')
