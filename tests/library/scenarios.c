/* Uses the library as a long-running, threaded, forking program would. tests/test_library.py runs it as
 *
 *     library-scenarios SCENARIO TENSOR SOURCE_A VALUES_A SOURCE_B VALUES_B
 *
 * Both sources have that tensor, in one shape. A VALUES file holds its true f32 values. */
#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <qfs.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(__LINE__, #condition))

enum { THREADS = 12, MOST_READ = 600000, CHILD_SECONDS = 60 };

typedef struct {
    const char *source;
    const float *values;
} Sample;

static const char *tensor_name;
static Sample samples[2];
static qfs_context *context;
static qfs_model *shared; /* of samples[0] */
static atomic_bool is_stopping;
static _Thread_local qfs_error error;

static void give_up(int line, const char *condition)
{
    fprintf(stderr, "line %d: %s is false; the last error was \"%s\"\n", line, condition, error.message);
    _exit(1);
}

static qfs_model *open_sample(qfs_context *owner, const Sample *sample)
{
    qfs_model *model = qfs_open(owner, sample->source, NULL, &error);
    REQUIRE(model);
    return model;
}

static void check_range(qfs_model *model, const Sample *sample, unsigned seed)
{
    const qfs_tensor *tensor = qfs_find_tensor(model, QFS_NAMES_STORED, tensor_name, &error);
    REQUIRE(tensor);
    const uint64_t count = (uint64_t)rand_r(&seed) % MOST_READ + 1;
    const uint64_t first = (uint64_t)rand_r(&seed) % (qfs_tensor_elements(tensor) - count);
    const size_t size = count * sizeof(float);
    void *values = malloc(size);
    REQUIRE(values);
    REQUIRE(qfs_read(tensor, QFS_FLOAT32, first, count, values, &error));
    REQUIRE(!memcmp(values, (const void *)(sample->values + first), size));
    free(values);
}

static void open_check_and_close(qfs_context *owner, const Sample *sample, unsigned seed)
{
    qfs_model *model = open_sample(owner, sample);
    check_range(model, sample, seed);
    qfs_close(model);
}

typedef struct {
    size_t descriptors, threads, heap_bytes, resident_pages;
} Holdings;

static size_t count_entries(const char *path)
{
    DIR *folder = opendir(path);
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static Holdings holdings(void)
{
    char text[100] = "";
    const int fd = open("/proc/self/statm", O_RDONLY);
    REQUIRE(read(fd, text, sizeof text - 1) > 0);
    close(fd);
    /* A joined thread stays listed for a moment. */
    usleep(100000);
    const struct mallinfo2 heap = mallinfo2();
    return (Holdings){
        .descriptors = count_entries("/proc/self/fd"),
        .threads = count_entries("/proc/self/task"),
        .heap_bytes = heap.uordblks + heap.hblkhd,
        .resident_pages = strtoul(strchr(text, ' '), NULL, 10),
    };
}

/* Each model is likely to get the addresses of the one before, whose pages must not be taken for its own. */
static void open_in_turn(unsigned times)
{
    for (unsigned i = 0; i < times; i++) {
        qfs_context *own = i % 10 ? NULL : qfs_context_new("threads=3", &error);
        qfs_model *model = open_sample(own ? own : context, &samples[i % 2]);
        qfs_context_free(own);
        check_range(model, &samples[i % 2], i / 2 % 10);
        REQUIRE(qfs_manifest(model, &error));
        REQUIRE(!qfs_open(context, samples[0].source, "base=/dev/null/nothing", &error));
        qfs_close(model);
    }
}

static void thousand_opens(void)
{
    open_in_turn(60);
    const Holdings before = holdings();
    open_in_turn(1000);
    const Holdings after = holdings();
    printf("%zu bytes of heap and %zu resident pages, then %zu and %zu\n", before.heap_bytes, before.resident_pages,
           after.heap_bytes, after.resident_pages);
    fflush(stdout);
    REQUIRE(after.descriptors == before.descriptors && after.threads == before.threads);
    /* A sanitizer has a heap of its own, and reports leaks itself. */
    REQUIRE(after.heap_bytes < before.heap_bytes + 4000);
    REQUIRE(!after.heap_bytes || after.resident_pages < before.resident_pages + 1000);
}

static void start_threads(pthread_t *threads, unsigned count, void *body(void *))
{
    static unsigned numbers[THREADS];
    for (unsigned i = 0; i < count; i++) {
        numbers[i] = i;
        REQUIRE(!pthread_create(&threads[i], NULL, body, &numbers[i]));
    }
}

static void join_threads(pthread_t *threads, unsigned count)
{
    while (count)
        pthread_join(threads[--count], NULL);
}

static void *use_everything(void *number)
{
    const unsigned seed = *(unsigned *)number;
    size_t count;
    uint64_t size;
    uint8_t tail[999];
    const qfs_file *const *files = qfs_checkpoint_files(shared, QFS_FLOAT16, &count, &error);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(qfs_file_size(files[i], &size, &error));
        const size_t length = size < sizeof tail ? size : sizeof tail;
        REQUIRE(qfs_file_read(files[i], size - length, length, tail, &error));
    }
    if (files)
        REQUIRE(qfs_tensors(shared, QFS_NAMES_CHECKPOINT, &count, &error));
    else
        REQUIRE(error.kind == QFS_ERROR_UNSUPPORTED);
    REQUIRE(qfs_manifest(shared, &error));
    for (unsigned i = 0; i < 3; i++) {
        check_range(shared, &samples[0], seed + i * THREADS);
        if (seed % 4 == 0)
            open_check_and_close(context, &samples[1], seed + i);
    }
    return NULL;
}

/* Each round has a new model, so that the threads race for what it makes on first use. */
static void many_threads(void)
{
    for (int round = 0; round < 4; round++) {
        pthread_t threads[THREADS];
        shared = open_sample(context, &samples[0]);
        start_threads(threads, THREADS, use_everything);
        join_threads(threads, THREADS);
        qfs_close(shared);
    }
}

static void *keep_reading(void *number)
{
    unsigned seed = *(unsigned *)number;
    do {
        seed += THREADS;
        check_range(shared, &samples[0], seed);
    } while (!is_stopping);
    return NULL;
}

static atomic_bool is_gate_shut;

static void fork_and_check(unsigned seed)
{
    const pid_t child = fork();
    if (!child) {
        alarm(CHILD_SECONDS);
        is_gate_shut = false;
        check_range(shared, &samples[0], seed);
        qfs_close(shared);
        open_check_and_close(context, &samples[1], seed);
        qfs_context_free(context);
        _exit(0);
    }
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

static void fork_under_load(void)
{
    pthread_t threads[3];
    shared = open_sample(context, &samples[0]);
    check_range(shared, &samples[0], 0);
    start_threads(threads, 3, keep_reading);
    for (unsigned i = 0; i < 30; i++)
        fork_and_check(i);
    is_stopping = true;
    join_threads(threads, 3);
    qfs_close(shared);
}

/* The functions below serve local files as a caller's storage, whose reads stop at a gate. */
static sem_t arrived, released;

static bool list_folder(void *user, const char *path, qfs_add_entry *add, void *listing, qfs_error *problem)
{
    (void)user;
    DIR *folder = opendir(path);
    problem->kind = QFS_ERROR_NOT_FOUND;
    if (!folder)
        return false;
    for (const struct dirent *entry = readdir(folder); entry; entry = readdir(folder))
        REQUIRE(entry->d_name[0] == '.' || add(listing, entry->d_name, entry->d_type == DT_DIR));
    return closedir(folder) == 0;
}

static bool open_file(void *user, const char *path, void **file, uint64_t *size, qfs_error *problem)
{
    (void)user;
    struct stat st;
    problem->kind = QFS_ERROR_NOT_FOUND;
    if (stat(path, &st))
        return false;
    *size = (uint64_t)st.st_size;
    *file = fopen(path, "r");
    return *file != NULL;
}

static bool read_at_gate(void *user, void *file, uint64_t offset, size_t size, void *out, qfs_error *problem)
{
    (void)user, (void)problem;
    if (is_gate_shut) {
        sem_post(&arrived);
        sem_wait(&released);
        sem_post(&released);
    }
    return pread(fileno(file), out, size, (off_t)offset) == (ssize_t)size;
}

static void close_file(void *user, void *file)
{
    (void)user;
    fclose(file);
}

/* The child wants the very pages that a thread of the parent has claimed, and will never fill there. */
static void fork_during_a_read(void)
{
    const qfs_storage storage = {
        .struct_size = sizeof storage,
        .list = list_folder,
        .open = open_file,
        .read = read_at_gate,
        .close = close_file,
    };
    shared = qfs_open_in(context, &storage, samples[0].source, NULL, &error);
    REQUIRE(shared);
    sem_init(&arrived, 0, 0);
    sem_init(&released, 0, 0);
    is_stopping = true;
    is_gate_shut = true;
    pthread_t thread;
    start_threads(&thread, 1, keep_reading);
    sem_wait(&arrived);
    fork_and_check(THREADS);
    sem_post(&released);
    join_threads(&thread, 1);
    qfs_close(shared);
}

static const float *map_values(const char *path)
{
    struct stat st;
    const int fd = open(path, O_RDONLY);
    REQUIRE(!fstat(fd, &st));
    return mmap(NULL, (size_t)st.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name, *options;
        void (*run)(void);
    } scenarios[] = {
        /* With more threads, the cache's spare memory would depend on timing. */
        {"thousand_opens", "threads=1", thousand_opens},
        {"many_threads", "threads=4,cache_size=1M", many_threads},
        {"fork_under_load", "threads=3,cache_size=4M", fork_under_load},
        /* This cache is too small to keep what opening has read. */
        {"fork_during_a_read", "threads=3,cache_size=64K", fork_during_a_read},
    };
    REQUIRE(argc == 7);
    tensor_name = argv[2];
    samples[0] = (Sample){.source = argv[3], .values = map_values(argv[4])};
    samples[1] = (Sample){.source = argv[5], .values = map_values(argv[6])};
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        if (!strcmp(argv[1], scenarios[i].name)) {
            context = qfs_context_new(scenarios[i].options, &error);
            REQUIRE(context);
            scenarios[i].run();
            qfs_context_free(context);
            return 0;
        }
    }
    return 2;
}
