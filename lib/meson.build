engine_sources += files(
  'adapter_option.c', 'announce.c', 'catalog.c', 'checksums.c', 'dense_folder.c', 'file.c', 'listing.c', 'manifest.c', 'npy.c', 'options.c', 'overlay.c',
  'pages.c', 'read.c', 'readahead.c', 'scan.c', 'selection.c', 'shards.c',
  'own_metadata.c', 'weights_alone.c',
  'api/call.c', 'api/files.c', 'api/jobs.c', 'api/model.c', 'api/storage.c', 'api/stored.c', 'api/target.c',
  'api/reports.c', 'api/tensors.c',
)
subdir('jobs')
