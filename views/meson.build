core_sources += files(
  'checkpoint_view.c', 'file.c', 'listing.c', 'manifest.c', 'node.c', 'npy.c', 'pages.c', 'readahead.c',
  'shards_view.c', 'stats.c', 'tree.c',
)
