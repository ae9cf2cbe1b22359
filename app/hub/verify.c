/* The file is read back, so the check covers a part that an earlier run wrote. */
#include "verify.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "digest.h"
#include "progress.h"

static hr_status hash_file(hr_digest *digest, int descriptor, const hr_hub_file *file, hr_error *error)
{
    char buffer[1 << 16];
    if (!file->sha256)
        hr_digest_add(digest, buffer, (uint32_t)snprintf(buffer, sizeof buffer, "blob %" PRIu64, file->size) + 1);
    hr_progress progress = hr_progress_start("verifying", file->path, 0, file->size);
    ssize_t got = 0;
    for (off_t at = 0; (got = pread(descriptor, buffer, sizeof buffer, at)) > 0; at += got) {
        hr_digest_add(digest, buffer, (uint32_t)got);
        hr_progress_update(&progress, (uint64_t)at);
    }
    const int code = errno;
    hr_progress_clear(&progress);
    return got == 0 ? HR_OK : hr_fail(error, HR_ERROR_IO, "cannot read the download back: %s", strerror(code));
}

hr_status hr_hub_verify(int descriptor, const hr_hub_file *file, bool *matches, hr_error *error)
{
    hr_digest *digest = NULL;
    HR_TRY(hr_digest_open(file->sha256 != NULL, &digest, error));
    const hr_status status = hash_file(digest, descriptor, file, error);
    unsigned char result[HR_DIGEST_BYTES];
    const size_t size = hr_digest_close(digest, result);
    if (status == HR_OK && size == 0)
        return hr_fail(error, HR_ERROR_UNSUPPORTED,
                       "OpenSSL refused to compute a hash: check its configuration, and that memory is free");
    char hex[2 * HR_DIGEST_BYTES + 1] = "";
    for (size_t i = 0; i < size; i++)
        snprintf(hex + 2 * i, 3, "%02x", result[i]);
    *matches = !strcmp(hex, hr_hub_etag(file));
    return status;
}
