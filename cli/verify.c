/* qfs verify: prints what the verify job finds. */
#include "cli/jobs.h"
#include "cli/output.h"

static void print_tally(const char *subject, const json_t *tally)
{
    output_line("%s: %lld NaN, %lld infinite, %lld overflow fp16", subject,
                json_integer_value(json_object_get(tally, "nan")),
                json_integer_value(json_object_get(tally, "infinity")),
                json_integer_value(json_object_get(tally, "fp16_overflow")));
}

static void print_finding(const json_t *finding)
{
    const char *name = json_string_value(json_object_get(finding, "name"));
    const char *error = json_string_value(json_object_get(finding, "error"));
    const json_t *experts = json_object_get(finding, "experts");
    if (error)
        output_line("%s: %s", name, error);
    else
        print_tally(name, finding);
    for (size_t i = 0; i < json_array_size(experts); i++) {
        const json_t *expert = json_array_get(experts, i);
        print_tally(figure_printf("  expert %lld", json_integer_value(json_object_get(expert, "expert"))).text, expert);
    }
}

static bool print_text(const Invocation *call, qfs_job *job, Error *err)
{
    const json_t *report = jobs_parse_report(call, job, err);
    if (!report)
        return false;
    const json_t *findings = json_object_get(report, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++)
        print_finding(json_array_get(findings, i));
    printf("checksums: %s; %lld tensors decoded, %zu with problems\n",
           json_string_value(json_object_get(report, "checksums")),
           json_integer_value(json_object_get(report, "tensors")), json_array_size(findings));
    return true;
}

bool command_verify(Invocation *call, Error *err)
{
    qfs_model *model = jobs_open_model(call, err);
    if (!model)
        return false;
    qfs_error error;
    qfs_job *job = qfs_verify_plan(model, &error);
    if (!jobs_run(call, job, &error, err))
        return false;
    return call->wants_json ? jobs_print_report(job, err) : print_text(call, job, err);
}
