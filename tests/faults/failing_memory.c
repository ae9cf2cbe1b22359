/* Stands before malloc and its kin, mmap and pthread_create. It is linked into a program, or preloaded. Behind it is
 * ASan's allocator where there is one, and otherwise glibc's. */
#include "failing_memory.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "trigger.h"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved

/* dlsym allocates, so it cannot find these. */
#define BEHIND(result, name, ...)      \
    result __libc_##name(__VA_ARGS__); \
    __attribute__((weak)) result __interceptor_##name(__VA_ARGS__)
BEHIND(void *, malloc, size_t);
BEHIND(void *, calloc, size_t, size_t);
BEHIND(void *, realloc, void *, size_t);
BEHIND(void *, memalign, size_t, size_t);
BEHIND(void, free, void *);
#define REAL(name) (__interceptor_##name != NULL ? __interceptor_##name : __libc_##name)

enum { MOST_CODE_MAPPINGS = 64 };

static _Atomic int64_t blocks, pages, threads;
static _Atomic(void *) code[MOST_CODE_MAPPINGS];

/* ASan allocates as it starts a thread, and NVIDIA's runtime before main. Neither can bear a failure there. */
static _Thread_local __attribute__((tls_model("initial-exec"))) bool has_started;

typedef int main_function(int, char **, char **);
static main_function *program;

static int start_program(int count, char **words, char **environment)
{
    has_started = true;
    return program(count, words, environment);
}

int __libc_start_main(main_function *, int, char **, void *, void *, void *, void *);
REPLACEMENT int __libc_start_main(main_function *run, int count, char **words, void *init, void *fini,
                                  void *loader_fini, void *stack_end)
{
    __typeof__(__libc_start_main) *real = dlsym(RTLD_NEXT, "__libc_start_main");
    program = run;
    return real(start_program, count, words, init, fini, loader_fini, stack_end);
}

/* With FAULT_OWN_CALLS, only what the program asks for itself can fail, and not what a library does for it. */
static bool is_exposed(const void *caller)
{
    Dl_info theirs, own;
    return getenv("FAULT_OWN_CALLS") == NULL ||
           (dladdr(caller, &theirs) && dladdr((const void *)program, &own) && theirs.dli_fbase == own.dli_fbase);
}

#define FAILS(cause) (has_started && is_exposed(__builtin_return_address(0)) && fault_strikes(cause))

holdings held_now(void)
{
    return (holdings){blocks, pages, threads};
}

static void *counted(void *block)
{
    blocks += block != NULL;
    return block;
}

REPLACEMENT void *malloc(size_t size)
{
    return FAILS(ENOMEM) ? NULL : counted(REAL(malloc)(size));
}

REPLACEMENT void *calloc(size_t count, size_t size)
{
    return FAILS(ENOMEM) ? NULL : counted(REAL(calloc)(count, size));
}

REPLACEMENT void *realloc(void *block, size_t size)
{
    if (FAILS(ENOMEM))
        return NULL;
    return block == NULL ? counted(REAL(malloc)(size)) : REAL(realloc)(block, size);
}

REPLACEMENT void *aligned_alloc(size_t alignment, size_t size)
{
    return FAILS(ENOMEM) ? NULL : counted(REAL(memalign)(alignment, size));
}

REPLACEMENT int posix_memalign(void **block, size_t alignment, size_t size)
{
    void *made = FAILS(ENOMEM) ? NULL : counted(REAL(memalign)(alignment, size));
    if (made == NULL)
        return ENOMEM;
    *block = made;
    return 0;
}

/* ASan's would not come through malloc. */
REPLACEMENT char *strdup(const char *text)
{
    const size_t size = strlen(text) + 1;
    char *copy = FAILS(ENOMEM) ? NULL : counted(REAL(malloc)(size));
    return copy == NULL ? NULL : memcpy(copy, text, size);
}

REPLACEMENT void free(void *block)
{
    blocks -= block != NULL;
    REAL(free)(block);
}

static bool replace_code(void *old, void *new)
{
    for (size_t i = 0; i < MOST_CODE_MAPPINGS; i++)
        if (atomic_compare_exchange_strong(&code[i], &(void *){old}, new))
            return true;
    return false;
}

static int64_t page_count(size_t size)
{
    return (int64_t)((size + (size_t)getpagesize() - 1) / (size_t)getpagesize());
}

REPLACEMENT void *mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset)
{
    if (FAILS(ENOMEM))
        return MAP_FAILED;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel gives it
    void *made = (void *)syscall(SYS_mmap, address, size, (long)protection, (long)flags, (long)descriptor, offset);
    if (made != MAP_FAILED && !(flags & MAP_FIXED) && !((protection & PROT_EXEC) && replace_code(NULL, made)))
        pages += page_count(size);
    return made;
}

REPLACEMENT int munmap(void *address, size_t size)
{
    if (!replace_code(address, NULL))
        pages -= page_count(size);
    return (int)syscall(SYS_munmap, address, size);
}

typedef struct task {
    void *(*run)(void *), *user;
} task;

static void *start_thread(void *block)
{
    const task own = *(task *)block;
    REAL(free)(block);
    has_started = true;
    return own.run(own.user);
}

REPLACEMENT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *user)
{
    __typeof__(pthread_create) *real = dlsym(RTLD_NEXT, "pthread_create");
    task *block = FAILS(EAGAIN) ? NULL : REAL(malloc)(sizeof *block);
    if (block == NULL)
        return EAGAIN;
    *block = (task){run, user};
    const int failure = real(thread, attributes, start_thread, block);
    if (failure != 0)
        REAL(free)(block);
    threads += failure == 0;
    return failure;
}

REPLACEMENT int pthread_join(pthread_t thread, void **result)
{
    __typeof__(pthread_join) *real = dlsym(RTLD_NEXT, "pthread_join");
    threads--;
    return real(thread, result);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
