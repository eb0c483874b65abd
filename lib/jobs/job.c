#include "lib/jobs/job.h"

#include <string.h>

#include "base/text.h"
#include "lib/checksums.h"
#include "lib/scan.h"
#include "tensor/parts.h"

/* A part of a scan is a task for a cluster: long enough to be worth scheduling, and with a small result. */
enum { PART_ELEMENTS = 1 << 27, PART_TENSORS = 2000 };

bool job_start(Job *job, const JobKind *kind, const JobModel *model, const char *settings, const char *allowed,
               Arena *arena, Error *err)
{
    job->kind = kind;
    job->arena = arena;
    job->runtime = model->catalog->open_state->runtime;
    job->settings = job_settings_default(arena);
    job->warnings = json_keep(arena, json_array(), err);
    return job->warnings && job_settings_parse(&job->settings, settings, allowed, err);
}

bool job_warn(Job *job, Error *err, const char *code, const char *format, ...)
{
    Error message;
    va_list arguments;
    va_start(arguments, format);
    error_set_from(&message, ERROR_DAMAGED, format, arguments);
    va_end(arguments);
    return json_push(job->warnings, json_pack("{ss so}", "code", code, "message", json_printable(message.text)), err);
}

Part *job_add_part(Job *job, const char *stage, Error *err)
{
    Part *part = arena_new(job->arena, Part, err);
    if (!list_push(&job->parts, job->arena, part, err))
        return NULL;
    part->stage = stage;
    part->arena = arena_child(job->arena, err);
    return part->arena ? part : NULL;
}

bool job_add_checksums(Job *job, const List *checksums, Error *err)
{
    Part *part = NULL;
    const Source *file = NULL;
    list_each (const Checksum, checksum, checksums) {
        if (!part || checksum->span.source != file)
            part = job_add_part(job, "checking sums", err);
        if (!part || !list_push(&part->items, job->arena, checksum, err))
            return false;
        file = checksum->span.source;
        part->has_checksums = true;
        part->work += checksum->span.bytes;
    }
    return true;
}

/* A ScanItem with what decides its position among the others. */
typedef struct Placed {
    const ScanItem *item;
    size_t number;
    const struct Placed *first_in_file;
} Placed;

/* Every process must reach the same order, however it spells the paths. So files are ordered by their first items, and
 * not by name. */
static int compare_placed(const void *first, const void *second)
{
    const Placed *a = first;
    const Placed *b = second;
    if (a->first_in_file != b->first_in_file)
        return a->first_in_file->number < b->first_in_file->number ? -1 : 1;
    const int order = parts_compare_places(a->item->tensor, b->item->tensor);
    if (order != 0 || a->number == b->number)
        return order;
    return a->number < b->number ? -1 : 1;
}

static bool place_items(const List *items, List *ordered, Arena *arena, Error *err)
{
    NameTable files = {0};
    list_each (const ScanItem, item, items) {
        Placed *placed = arena_copy(arena, &(Placed){.item = item, .number = ordered->count}, sizeof *placed, err);
        if (!list_push(ordered, arena, placed, err))
            return false;
        const char *file = parts_main_file(item->tensor);
        if (!names_get(&files, file) && !names_put(&files, arena, file, placed, err))
            return false;
        placed->first_in_file = names_get(&files, file);
    }
    list_sort(ordered, compare_placed);
    return true;
}

bool job_add_scans(Job *job, const char *stage, const List *items, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    List ordered = {0};
    if (!place_items(items, &ordered, &scratch, err))
        return false;
    Part *part = NULL;
    list_each (const Placed, placed, &ordered) {
        if (!part || part->work >= PART_ELEMENTS || part->items.count == PART_TENSORS)
            part = job_add_part(job, stage, err);
        if (!part || !list_push(&part->items, job->arena, placed->item, err))
            return false;
        part->work += shape_elements(&placed->item->tensor->shape);
    }
    return true;
}

static bool check_not_ended(const Job *job, Error *err)
{
    return !job->has_ended || fail_as(err, ERROR_MISUSE, "the job has ended; plan it again");
}

bool job_begin(Job *job, Error *err)
{
    if (!check_not_ended(job, err))
        return false;
    if (job->has_begun)
        return true;
    job->has_begun = true;
    if (!job->kind->begin || job->kind->begin(job, err))
        return true;
    job_abandon(job, err);
    return false;
}

static bool run(Job *job, Part *part, Progress *progress, Error *err)
{
    part->is_done =
        part->has_checksums ? checksums_verify(&part->items, progress, err) : job->kind->run(job, part, progress, err);
    return part->is_done;
}

bool job_run_part(Job *job, Part *part, Progress *progress, Error *err)
{
    progress_begin(progress, part->stage, part->work);
    if (!check_not_ended(job, err))
        return false;
    return part->is_done || run(job, part, progress, err);
}

static size_t count_results(const Job *job, const Part *part)
{
    return job->kind->save && !part->has_checksums ? part->items.count : 0;
}

char *job_save_part(const Job *job, const Part *part, Error *err)
{
    if (!part->is_done)
        return as_null(fail_as(err, ERROR_MISUSE, "that part has not run"));
    AUTO_JSON json_t *saved = json_pack("{sI s[]}", "work", (json_int_t)part->work, "items");
    for (size_t i = 0; i < count_results(job, part); i++) {
        if (!json_push(json_object_get(saved, "items"), job->kind->save(part->items.items[i]), err))
            return NULL;
    }
    return json_write(saved, 0, err);
}

bool job_load_part(Job *job, Part *part, const char *text, Error *err)
{
    if (!check_not_ended(job, err))
        return false;
    AUTO_JSON json_t *saved = json_parse(text, strlen(text), JSON_UNIQUE_KEYS, err);
    if (!saved)
        return false;
    const json_t *items = json_member(saved, "items");
    if ((uint64_t)json_integer_value(json_member(saved, "work")) != part->work ||
        json_array_size(items) != count_results(job, part))
        return fail_as(err, ERROR_MISUSE, "that is the result of another part, or of another job");
    for (size_t i = 0; i < json_array_size(items); i++) {
        if (!job->kind->load(part->items.items[i], json_array_get(items, i), part->arena, err))
            return false;
    }
    part->is_done = true;
    return true;
}

static uint64_t work_left(const Job *job, const char *stage)
{
    uint64_t work = 0;
    list_each (const Part, part, &job->parts) {
        if (!part->is_done && !strcmp(part->stage, stage))
            work += part->work;
    }
    return work;
}

static bool run_parts(Job *job, Progress *progress, Error *err)
{
    list_each (Part, part, &job->parts) {
        if (part->is_done)
            continue;
        if (!progress->stage || strcmp(progress->stage, part->stage))
            progress_begin(progress, part->stage, work_left(job, part->stage));
        if (!run(job, part, progress, err))
            return false;
    }
    return true;
}

bool job_run(Job *job, Progress *progress, Error *err)
{
    if (!job_begin(job, err))
        return false;
    job->is_finished = run_parts(job, progress, err) && job->kind->finish(job, progress, err);
    job_abandon(job, err);
    return job->is_finished;
}

void job_abandon(Job *job, Error *cause)
{
    if (job->has_begun && !job->has_ended && !job->is_finished && job->kind->abandon)
        job->kind->abandon(job, cause);
    job->has_ended = true;
}
