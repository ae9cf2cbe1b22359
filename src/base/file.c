/* Reading, mapping and safely writing files. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os.h"
#include "base/utf8.h"

enum {
    READ_BYTES = 64 << 10,
    CALL_BYTES = 1 << 30, /* macOS refuses to read or write 2 GiB at once */
};

static hr_status fail_system(const char *action, const char *path, hr_error *error)
{
    const int cause = errno;
    hr_error_set(error, cause == ENOMEM ? HR_ERROR_MEMORY : HR_ERROR_IO, "cannot %s %s: %s", action, path,
                 strerror(cause));
    return cause == ENOMEM ? HR_ERROR_MEMORY : HR_ERROR_IO;
}

bool hr_ends_with(const char *text, const char *suffix)
{
    return strlen(text) >= strlen(suffix) && strcasecmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

bool hr_is_file(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode);
}

bool hr_is_folder(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

hr_status hr_read_all(int descriptor, const char *name, size_t limit, hr_bytes *out, hr_error *error)
{
    struct stat info;
    const size_t expected = fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode) ? (size_t)info.st_size : 0;
    for (size_t total = 0; total <= limit && expected <= limit;) {
        const size_t wanted = total < expected ? expected - total : READ_BYTES;
        if (!hr_bytes_reserve(out, total < expected ? wanted + READ_BYTES : wanted))
            return hr_fail_memory(error);
        const ssize_t count = read(descriptor, out->data + out->length, hr_min(wanted, CALL_BYTES));
        if (count == 0)
            return HR_OK;
        if (count < 0 && errno != EINTR)
            return fail_system("read", name, error);
        total += count > 0 ? (size_t)count : 0;
        out->length += count > 0 ? (size_t)count : 0;
        out->data[out->length] = '\0';
    }
    return hr_fail(error, HR_ERROR_LIMIT, "%s is larger than the limit of %zu bytes", name, limit);
}

hr_status hr_read_text(const char *path, size_t limit, hr_bytes *out, hr_error *error)
{
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return fail_system("open", path, error);
    const hr_status status = hr_read_all(descriptor, path, limit, out, error);
    close(descriptor);
    return status == HR_OK ? hr_text_decode(out, path, error) : status;
}

static hr_status map_descriptor(int descriptor, const char *path, hr_mapping *mapping, hr_error *error)
{
    struct stat info;
    if (fstat(descriptor, &info) != 0)
        return fail_system("read", path, error);
    if (!S_ISREG(info.st_mode))
        return hr_fail(error, HR_ERROR_IO, "%s is not a regular file", path);
    if (info.st_size == 0)
        return HR_OK;
    /* The mapping owns whole huge pages of addresses, so that hr_mapping_release can round outwards. */
    const size_t size = (size_t)info.st_size;
    void *data = hr_pages_reserve(hr_round_up(size, HR_HUGE_PAGE));
    if (data == NULL)
        return fail_system("map", path, error);
    *mapping = (hr_mapping){data, size};
    if (mmap(data, size, PROT_READ, MAP_SHARED | MAP_FIXED, descriptor, 0) != MAP_FAILED)
        return HR_OK;
    const hr_status status = fail_system("map", path, error);
    hr_mapping_close(mapping);
    return status;
}

hr_status hr_mapping_open(const char *path, hr_mapping *mapping, hr_error *error)
{
    *mapping = (hr_mapping){0};
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a pipe must not make us wait */
    if (descriptor < 0)
        return fail_system("open", path, error);
    const hr_status status = map_descriptor(descriptor, path, mapping, error);
    close(descriptor);
    return status;
}

void hr_mapping_close(hr_mapping *mapping)
{
    hr_pages_free((void *)mapping->data, hr_round_up(mapping->size, HR_HUGE_PAGE));
    *mapping = (hr_mapping){0};
}

/* Reading one byte can map all of the huge page around it, so that is what must go. Otherwise each read would bring
 * back the neighbours that were released before it. */
void hr_mapping_release(const void *data, size_t size)
{
    const size_t before = (uintptr_t)data % HR_HUGE_PAGE;
    if (size != 0)
        madvise((uint8_t *)data - before, hr_round_up(size + before, HR_HUGE_PAGE), MADV_DONTNEED);
}

typedef struct descriptor_path {
    char text[32];
} descriptor_path;

static descriptor_path path_of_descriptor(int descriptor)
{
    descriptor_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
    return path;
}

/* A file with no name goes with its process, so not even a kill leaves gigabytes behind. It gives -1 where there are no
 * such files, or where it could not be called `later` in the end. */
static int open_nameless(const char *later, mode_t mode)
{
#ifdef O_TMPFILE
    char folder[PATH_MAX];
    if (access(later, F_OK) == 0 || errno != ENOENT)
        return -1;
    const char *slash = strrchr(later, '/');
    snprintf(folder, sizeof folder, "%.*s.", slash != NULL ? (int)(slash + 1 - later) : 0, later);
    const int descriptor = open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
    if (descriptor < 0 || access(path_of_descriptor(descriptor).text, F_OK) == 0)
        return descriptor;
    close(descriptor);
#else
    (void)later;
    (void)mode;
#endif
    return -1;
}

hr_status hr_new_file_open(const char *path, hr_new_file *file, hr_error *error)
{
    *file = (hr_new_file){0};
    struct stat info;
    const bool exists = stat(path, &info) == 0;
    const mode_t mode = exists ? info.st_mode & 0666 : 0666; /* so that a private file stays private */
    if (exists && !S_ISREG(info.st_mode))
        return hr_fail(error, HR_ERROR_IO, "cannot write %s: it is %s; name a file", path,
                       S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
    hr_bytes temporary = {0};
    hr_bytes_printf(&temporary, "%s.%08" PRIx32 ".partial", path, (uint32_t)hr_entropy());
    file->path = strdup(path);
    hr_status status = temporary.failed || file->path == NULL ? hr_fail_memory(error) : HR_OK;
    if (status == HR_OK) {
        file->descriptor = open_nameless(temporary.data, mode);
        file->has_name = file->descriptor < 0;
        if (file->has_name)
            file->descriptor = open(temporary.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        status = file->descriptor < 0 ? fail_system("write", path, error) : HR_OK;
    }
    if (status == HR_OK) {
        file->temporary_path = temporary.data;
        return HR_OK;
    }
    hr_bytes_free(&temporary);
    hr_new_file_close(file);
    return status;
}

hr_status hr_new_file_write(hr_new_file *file, const void *data, size_t size, hr_error *error)
{
    for (size_t done = 0; done < size;) {
        const ssize_t count = write(file->descriptor, (const uint8_t *)data + done, hr_min(size - done, CALL_BYTES));
        if (count < 0 && errno != EINTR)
            return fail_system("write", file->path, error);
        done += count > 0 ? (size_t)count : 0;
    }
    return HR_OK;
}

hr_status hr_new_file_commit(hr_new_file *file, hr_error *error)
{
    if (fsync(file->descriptor) != 0)
        return fail_system("write", file->path, error);
    /* A link cannot replace a file, so it takes the temporary name first. */
    if (!file->has_name)
        file->has_name = linkat(AT_FDCWD, path_of_descriptor(file->descriptor).text, AT_FDCWD, file->temporary_path,
                                AT_SYMLINK_FOLLOW) == 0;
    if (!file->has_name || rename(file->temporary_path, file->path) != 0)
        return fail_system("write", file->path, error);
    close(file->descriptor);
    free(file->temporary_path);
    file->temporary_path = NULL;
    return HR_OK;
}

void hr_new_file_close(hr_new_file *file)
{
    if (file->temporary_path != NULL) {
        close(file->descriptor);
        if (file->has_name)
            unlink(file->temporary_path);
    }
    free(file->temporary_path);
    free(file->path);
    *file = (hr_new_file){0};
}
