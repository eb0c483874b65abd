core_sources += files(
  'catalog.c', 'file.c', 'listing.c', 'manifest.c', 'options.c', 'overlay.c', 'pages.c', 'read.c', 'readahead.c',
)
