/* Calls the library for tests/support/library.py. As a process of its own it has the build's sanitizers, its exit shows
 * leaks, and a crash costs one test.
 *
 * A request is four fields on standard input, each ended by a NUL: a command and its arguments. The reply is
 * "ok SIZE\n" or "error SIZE\n", and that many bytes. One model is open at a time. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "qfs.h"

enum { FIELDS = 4 };

/* Less than a page of a mount, and odd, so that most pieces begin inside a row and inside a block. */
enum { PIECE_ELEMENTS = 20011 };

static qfs_context *context;
static qfs_model *model;
static qfs_error error;

/* A command writes its reply to `out`, or returns false with `error` set. */
typedef bool Command(char *const *arguments, FILE *out);

static _Noreturn void give_up(const char *reason)
{
    fprintf(stderr, "library-worker: %s\n", reason);
    abort();
}

/* The size is exact, so that AddressSanitizer sees a write past the end. */
static void *allocate(size_t size)
{
    void *bytes = malloc(size ? size : 1);
    if (!bytes)
        give_up(strerror(errno));
    return bytes;
}

static bool close_model(char *const *arguments, FILE *out)
{
    (void)arguments;
    (void)out;
    qfs_close(model);
    qfs_context_free(context);
    model = NULL;
    context = NULL;
    return true;
}

/* Takes the source, the model's options and the context's. */
static bool open_model(char *const *arguments, FILE *out)
{
    context = qfs_context_new(arguments[2], &error);
    if (context)
        model = qfs_open(context, arguments[0], arguments[1], &error);
    if (model)
        return true;
    close_model(arguments, out);
    return false;
}

static bool write_manifest(char *const *arguments, FILE *out)
{
    (void)arguments;
    const char *text = qfs_manifest(model, &error);
    if (text)
        fputs(text, out);
    return text;
}

/* Takes the tensor's place in the manifest and a dtype. Reads f32 at once and other dtypes in pieces, so a test that
 * compares the dtypes also compares both ways of reading. */
static bool write_tensor(char *const *arguments, FILE *out)
{
    size_t count;
    const qfs_tensor *const *tensors = qfs_tensors(model, QFS_NAMES_STORED, &count, &error);
    if (!tensors)
        return false;
    const size_t index = strtoul(arguments[0], NULL, 10);
    if (index >= count)
        give_up("there is no such tensor");
    const qfs_tensor *tensor = tensors[index];
    const qfs_dtype dtype = *arguments[1] ? (qfs_dtype)strtoul(arguments[1], NULL, 10) : qfs_tensor_dtype(tensor);
    const uint64_t elements = qfs_tensor_elements(tensor);
    const uint64_t step = dtype == QFS_FLOAT32 ? elements : PIECE_ELEMENTS;
    uint64_t first = 0;
    bool is_read;
    do {
        const uint64_t length = elements - first < step ? elements - first : step;
        void *values = allocate(length * qfs_dtype_size(dtype));
        is_read = qfs_read(tensor, dtype, first, length, values, &error);
        if (is_read)
            fwrite(values, qfs_dtype_size(dtype), length, out);
        free(values);
        first += length;
    } while (is_read && first < elements);
    return is_read;
}

static bool write_file(const qfs_file *file, FILE *out)
{
    uint64_t size;
    if (!qfs_file_size(file, &size, &error))
        return false;
    void *bytes = allocate(size);
    const bool is_read = qfs_file_read(file, 0, size, bytes, &error);
    if (is_read) {
        fprintf(out, "%zu %s%c", (size_t)size, qfs_file_name(file), 0);
        fwrite(bytes, 1, size, out);
    }
    free(bytes);
    return is_read;
}

/* Takes a dtype. Gives each file as its size, a space, its name, a NUL and its bytes. */
static bool write_checkpoint(char *const *arguments, FILE *out)
{
    size_t count;
    const qfs_dtype dtype = (qfs_dtype)strtoul(arguments[0], NULL, 10);
    const qfs_file *const *files = qfs_checkpoint_files(model, dtype, &count, &error);
    if (!files)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!write_file(files[i], out))
            return false;
    }
    return true;
}

static Command *command_named(const char *name)
{
    static const struct {
        const char *name;
        Command *run;
    } commands[] = {
        {"open", open_model},     {"close", close_model},           {"manifest", write_manifest},
        {"tensor", write_tensor}, {"checkpoint", write_checkpoint},
    };
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        if (!strcmp(name, commands[i].name))
            return commands[i].run;
    }
    give_up("there is no such command");
}

static void answer(char *const *fields)
{
    char *reply;
    size_t size;
    FILE *out = open_memstream(&reply, &size);
    if (!out)
        give_up(strerror(errno));
    const bool has_succeeded = command_named(fields[0])(fields + 1, out);
    fclose(out);
    if (has_succeeded) {
        printf("ok %zu\n", size);
        fwrite(reply, 1, size, stdout);
    } else {
        printf("error %zu\n%s", strlen(error.message), error.message);
    }
    fflush(stdout);
    free(reply);
}

int main(void)
{
    char *fields[FIELDS] = {0};
    size_t capacities[FIELDS] = {0};
    for (size_t i = 0; getdelim(&fields[i], &capacities[i], 0, stdin) > 0; i = (i + 1) % FIELDS) {
        if (i == FIELDS - 1)
            answer(fields);
    }
    for (size_t i = 0; i < FIELDS; i++)
        free(fields[i]);
    return 0;
}
