engine_sources += files(
  'checksum.c', 'content_name.c', 'cpus.c', 'cursor.c', 'expand.c', 'folder.c', 'fuse_streams.c', 'hub_cache.c', 'linux.c', 'local_file.c', 'local_storage.c',
  'ollama.c', 'parts.c', 'place.c', 'placeholder.c', 'source.c', 'span.c', 'open_state.c', 'change_detector.c',
  'scheduler/pieces.c', 'scheduler/scheduler.c',
  'views/fields.c', 'views/gather.c', 'views/strided.c',
  'zstd/inflate.c', 'zstd/seek_table.c', 'zstd/seekable.c', 'zstd/zstd_source.c', 'zstd/zstd_writer.c',
)
