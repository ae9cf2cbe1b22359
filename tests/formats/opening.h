/* What the tests of both formats share: opening a path that must fail, and sweeps over damaged copies of a file. */
#ifndef HR_TESTS_FORMATS_OPENING_H
#define HR_TESTS_FORMATS_OPENING_H

#include "formats/source.h"
#include "support/testing.h"

/* A group's set-up, after which a large allocation fails, and so gives another error than the one expected. */
int limit_memory(void **state);

/* Opens the whole model and closes it again. */
hr_status try_open(const char *path, hr_error *error);
hr_source *must_open(const char *path, hr_source_need need);
scratch_path path_in(const char *folder, const char *name);

/* Every shorter copy of the file is refused with its size; from `header_bytes` on, with the whole size too. */
void check_every_cut(const char *folder, const char *name, const hr_bytes *file, size_t header_bytes);
/* Copies with a changed header are refused, or open with all that they point to readable. */
void check_mutations(const char *folder, const char *name, const hr_bytes *file, size_t header_bytes);

#endif
