/* Jobs work on whole models: export, diff and verify. Each has a plan, parts, and an end.
 *
 * The plan follows from the models and the settings alone, so another process that plans the same job has the same
 * parts. One process begins and finishes the job. The parts may run anywhere and in any order, and their results are
 * carried back to that one as JSON. */
#pragma once

#include "base/progress.h"
#include "lib/catalog.h"
#include "lib/jobs/settings.h"
#include "lib/options.h"

typedef struct Job Job;

/* A model as a job sees it. */
typedef struct {
    const char *source; /* as the caller named it */
    const Catalog *catalog;
    const Options *options;
} JobModel;

typedef struct {
    const char *stage; /* such as "verifying" */
    uint64_t work;     /* what it adds to the progress of that stage */
    List items;        /* of the job's own type; of Checksum in the parts that job_add_checksums() adds */
    bool has_checksums;
    Arena *arena; /* its own, since parts may run side by side */
    atomic_bool is_done;
} Part;

/* Only `run`, `finish` and `report` are required. */
typedef struct {
    bool (*begin)(Job *job, Error *err);
    bool (*run)(Job *job, Part *part, Progress *progress, Error *err);
    /* `save` gives the result of one item of a part, as a new reference, and `load` puts one into the item. */
    json_t *(*save)(const void *item);
    bool (*load)(void *item, json_t *result, Arena *arena, Error *err);
    bool (*finish)(Job *job, Progress *progress, Error *err);
    json_t *(*report)(const Job *job, Error *err);
    /* Cleans up after a job that began and did not finish. `cause` is the failure, if this process saw it, and advice
     * may be appended to it. */
    void (*abandon)(Job *job, Error *cause);
} JobKind;

/* The struct of each kind of job has this as its first member. */
struct Job {
    const JobKind *kind;
    Arena *arena;
    const Runtime *runtime;
    JobSettings settings;
    List parts;
    json_t *warnings; /* each {code, message} */
    bool has_begun, has_ended, is_finished;
    bool has_findings; /* the models differ, or the model has problems */
};

/* Fills the common fields of a job that lives in the arena. `settings` and `allowed` go to job_settings_parse(). */
bool job_start(Job *job, const JobKind *kind, const JobModel *model, const char *settings, const char *allowed,
               Arena *arena, Error *err);
bool job_warn(Job *job, Error *err, const char *code, const char *format, ...) PRINTF_LIKE(4);
Part *job_add_part(Job *job, const char *stage, Error *err);
/* Adds a part for each file of a list of Checksum. */
bool job_add_checksums(Job *job, const List *checksums, Error *err);
/* Shares a list of ScanItem out among parts, in the order of the files. */
bool job_add_scans(Job *job, const char *stage, const List *items, Error *err);

/* The functions below implement the qfs_job functions of qfs.h. */
bool job_begin(Job *job, Error *err);
bool job_run_part(Job *job, Part *part, Progress *progress, Error *err);
/* Returns text to be freed. */
char *job_save_part(const Job *job, const Part *part, Error *err);
bool job_load_part(Job *job, Part *part, const char *text, Error *err);
/* Begins, runs the parts that are not done, and finishes. A failure ends the job. */
bool job_run(Job *job, Progress *progress, Error *err);
/* Cleans up, unless the job has finished. `cause` may be NULL. */
void job_abandon(Job *job, Error *cause);
