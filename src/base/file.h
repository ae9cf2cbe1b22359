/* Reading, mapping and safely writing files. Errors name the path. */
#ifndef HR_BASE_FILE_H
#define HR_BASE_FILE_H

#include "base/bytes.h"

/* Whether a name ends in `suffix`, in any letter case. */
bool hr_ends_with(const char *text, const char *suffix);

/* Both follow symbolic links. */
bool hr_is_file(const char *path);
bool hr_is_folder(const char *path);

/* Appends all that `descriptor` gives. More than `limit` bytes is an error. */
hr_status hr_read_all(int descriptor, const char *name, size_t limit, hr_bytes *out, hr_error *error);
/* Reads a file into the empty `out`, through hr_text_decode. The caller frees `out`, on failure too. */
hr_status hr_read_text(const char *path, size_t limit, hr_bytes *out, hr_error *error);

typedef struct hr_mapping {
    const uint8_t *data; /* NULL for an empty file */
    size_t size;
} hr_mapping;

hr_status hr_mapping_open(const char *path, hr_mapping *mapping, hr_error *error);
void hr_mapping_close(hr_mapping *mapping);
/* Takes a part of an hr_mapping, and what lies near it, out of this process's resident memory. It can still be read. */
void hr_mapping_release(const void *data, size_t size);

/* A file that appears at its path whole or not at all. It replaces a link there, and not what that points to. */
typedef struct hr_new_file {
    int descriptor;
    char *path, *temporary_path;
    bool has_name; /* it lies at `temporary_path` */
} hr_new_file;

hr_status hr_new_file_open(const char *path, hr_new_file *file, hr_error *error);
hr_status hr_new_file_write(hr_new_file *file, const void *data, size_t size, hr_error *error);
hr_status hr_new_file_commit(hr_new_file *file, hr_error *error);
/* Always call this last: it removes a file that was not committed. A zeroed struct is fine. */
void hr_new_file_close(hr_new_file *file);

#endif
