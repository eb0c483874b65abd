/* The bytes of a virtual file: a window on a list of extents. The files of one folder share a list, in the order in
 * which they are listed, so a reader that goes from one file to the next is just a sequential reader. */
#pragma once

#include "lib/pages.h"
#include "lib/read.h"

/* An extent holds either a tensor's values in `type` or, without a tensor, the bytes of `literal`. */
typedef struct {
    const Tensor *tensor; /* the first field, as in a ScanItem */
    uint64_t start, bytes;
    ElementType type;
    const void *literal;
} Extent;

/* All zeros is an empty list. */
typedef struct {
    List extents;
    uint64_t bytes;
} Extents;

/* A file begins and ends where extents do. */
typedef struct {
    const Extents *extents;
    uint64_t start, size;
} File;

/* The bytes are not copied. NULL bytes fail and leave `err` alone. */
bool extents_add_literal(Extents *extents, const void *bytes, size_t size, Arena *arena, Error *err);
bool extents_add_tensor(Extents *extents, const Tensor *tensor, ElementType type, Arena *arena, Error *err);
/* Returns a file of the extents that were added since `extents->bytes` was `start`. */
File extents_since(const Extents *extents, uint64_t start);

/* Gives the text to the arena. NULL fails and leaves `err` alone. */
bool file_from_text(File *file, char *text, Arena *arena, Error *err);
bool file_from_source(File *file, const Source *source, Arena *arena, Error *err);

/* `start` counts in the whole list, and the range lies inside it. */
bool extents_read(const Extents *extents, uint64_t start, uint64_t bytes, const Consumer *consumer, Error *err);
/* Whether it is one literal, so that reading it never waits. */
bool file_is_in_memory(const File *file);
/* Reads a range inside the file through cached pages. */
bool file_copy(const File *file, uint64_t offset, size_t bytes, BlobUse use, void *out, Error *err);
/* Reads a range inside the file on the runtime's threads, bypassing the cached pages where it can. */
bool file_decode(const File *file, uint64_t offset, size_t bytes, void *out, Error *err);

/* A piece of a file that is being streamed. */
typedef struct {
    uint64_t offset;
    const void *bytes;
    size_t size;
    const Extent *extent; /* the one that it lies in */
    uint64_t overflows;   /* its finite values that became infinite */
} FileChunk;

typedef bool Sink(void *context, const FileChunk *piece, Error *err);
/* Gives the whole file to `sink`, one piece at a time, while other threads decode what follows. The pieces come in the
 * file's order, or with `as_stored` in that of the sources. The sink must not read tensors itself. */
bool file_stream(const Runtime *runtime, const File *file, bool as_stored, Sink *sink, void *context, Error *err);
/* Returns the extents that the file shows, as a slice of the shared list. */
List file_extents(const File *file);
/* Whether any of it comes from slow storage. */
bool file_is_slow(const File *file);

/* A flat list of these describes a folder. */
typedef struct {
    const char *name;      /* may be in a subfolder */
    struct timespec mtime; /* 0 unless it stands for a file of the model */
    bool is_weights;       /* a shard of the checkpoint, or their index */
    File file;
    /* If this is set, it makes the file's text when the file is first looked at. The caller frees the text. */
    char *(*generate)(const void *context, Error *err);
    const void *context;
} NamedFile;

/* Adds a copy. A NULL name fails and leaves `err` alone. */
bool named_files_add(List *files, const NamedFile *file, Arena *arena, Error *err);
/* Gives the file's bytes. A generated file is made anew on each call. */
bool named_file_open(const NamedFile *named, File *file, Arena *arena, Error *err);
