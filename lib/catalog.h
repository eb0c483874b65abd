/* A catalog is everything that a source offers: one model, or several variants that are opened on demand. */
#pragma once

#include "formats/format.h"
#include "lib/options.h"

typedef struct {
    const Variant *variant;
    const Error *_Atomic error; /* set once the variant is found to be incomplete or broken */
    atomic_bool is_checked;
    KeptFiles files;
} CatalogEntry;

typedef struct {
    OpenState *open_state;
    Location *location;
    const Format *format;
    List entries;                 /* in natural order; empty for a format without variants */
    CatalogEntry *top_entry;      /* the variant at the top, if any */
    Model *top;                   /* NULL if there are variants to choose from */
    const Model *folder_warnings; /* without `top`: a model that has only the warnings about the folder */
    const Model *base, *projector;
    List adapters;        /* of AppliedAdapter: those that adapter= names */
    uint64_t fingerprint; /* a hash of the sources, the options and qfs's version, which decide the values */
} Catalog;

/* The catalog lives as long as the arena, which the runtime, the storage and the options must outlive. */
Catalog *catalog_open(Runtime *runtime, const Storage *storage, const char *source, const Options *options,
                      Arena *arena, Error *err);
/* Sets the entry's `error` if its files are incomplete. Fails if that cannot be told just now. Thread-safe. */
bool catalog_check(const Catalog *catalog, CatalogEntry *entry, Error *err);
/* Opens a variant that is not at the top, to live as long as the arena. Its files stay open with the catalog, so it is
 * the same the next time. Threads may load different variants at once. */
Model *catalog_load(const Catalog *catalog, CatalogEntry *entry, Arena *arena, Error *err);
/* Fails, with the advice and the variants, unless there is a model at the top. */
bool catalog_require_top(const Catalog *catalog, const char *advice, Error *err);
/* Returns the first file of the variant at the top, relative to the folder. There must be such a variant. */
const char *catalog_top_file(const Catalog *catalog);
/* Whether the model at the top is the one that such an option asks for. With Options.are_shared it need not be. */
bool catalog_has_revision(const Catalog *catalog, const char *revision);
bool catalog_has_variant(const Catalog *catalog, const char *variant);
