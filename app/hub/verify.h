/* Checking a download against the hash that the hub lists. */
#ifndef HR_APP_HUB_VERIFY_H
#define HR_APP_HUB_VERIFY_H

#include "listing.h"

/* Hashes the open file from its start, with SHA-256 if `file` is in LFS and as a git blob if not. */
hr_status hr_hub_verify(int descriptor, const hr_hub_file *file, bool *matches, hr_error *error);

#endif
