# The report's files become one C string.
fs = import('fs')
page = fs.read('report/page.html').replace('REPORT_STYLE', fs.read('report/style.css'))
script = ''
foreach name : ['common', 'labels', 'chart', 'ranking', 'heat_map', 'tensors', 'diff', 'score', 'main']
  script += fs.read('report' / name + '.js')
endforeach
page = page.replace('REPORT_SCRIPT', script)
page = page.replace('\\', '\\\\').replace('"', '\\"').replace('?', '\\?').replace('\n', '\\n')
configure_file(input: 'report/report_page.h.in', output: 'report_page.h', configuration: {'page': page})

engine_sources += files(
  'comparison.c', 'diff.c', 'diff_report.c', 'distance.c', 'export.c', 'export_plan.c', 'job.c', 'labels.c', 'pairing.c',
  'report.c', 'roles.c', 'score_report.c', 'settings.c', 'side_weights.c', 'sides.c', 'staging.c', 'target.c', 'verify.c',
)
