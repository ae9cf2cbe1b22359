/* SHA-1 and SHA-256, from the system's library, which uses the processor's instructions for them. */
#ifndef HR_APP_HUB_DIGEST_H
#define HR_APP_HUB_DIGEST_H

#include "base/error.h"

enum { HR_DIGEST_BYTES = 32 }; /* at most */

typedef struct hr_digest hr_digest;

hr_status hr_digest_open(bool is_sha256, hr_digest **digest, hr_error *error);
void hr_digest_add(hr_digest *digest, const void *data, uint32_t size);
/* Frees the digest, and gives the size of its result, or 0 if any step failed. */
size_t hr_digest_close(hr_digest *digest, unsigned char result[HR_DIGEST_BYTES]);

#endif
