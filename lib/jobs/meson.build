# The report's three files become one C string.
fs = import('fs')
page = fs.read('report/page.html').replace('REPORT_STYLE', fs.read('report/style.css'))
page = page.replace('REPORT_SCRIPT', fs.read('report/script.js'))
page = page.replace('\\', '\\\\').replace('"', '\\"').replace('?', '\\?').replace('\n', '\\n')
configure_file(input: 'report/report_page.h.in', output: 'report_page.h', configuration: {'page': page})

engine_sources += files(
  'comparison.c', 'diff.c', 'distance.c', 'export.c', 'export_plan.c', 'job.c', 'pairing.c', 'report.c', 'roles.c',
  'settings.c', 'side_weights.c', 'staging.c', 'target.c', 'verify.c',
)
