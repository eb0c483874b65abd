core_sources += files(
  'checksum.c', 'cursor.c', 'folder.c', 'placeholder.c', 'runtime.c', 'source.c', 'span.c',
  'zstd/inflate.c', 'zstd/seek_table.c', 'zstd/seekable.c', 'zstd/zstd_source.c', 'zstd/zstd_writer.c',
)
