/* Tokens and their log probabilities as JSON. If memory runs out, `out` has failed. */
#ifndef HR_APP_SERVER_API_LOGPROBS_H
#define HR_APP_SERVER_API_LOGPROBS_H

#include "server/job.h"

/* Adds an item to the open array, or to notes that hold only such items: the piece's token, bytes, logprob and
 * top_logprobs. */
void hr_api_put_logprob(const hr_job *job, hr_bytes *out, const hr_piece *piece);

/* Writes the two columns of the legacy form that describe the piece, each as an item of its array: the token's name,
 * and the object of the likeliest tokens, which has this one too. */
void hr_api_put_legacy_logprob(const hr_job *job, hr_bytes *tokens, hr_bytes *tops, const hr_piece *piece);
/* JSON has no infinity. */
void hr_api_write_logprob(hr_bytes *out, double logprob);

/* Writes a token as a string: its text, or "bytes:\xe2\x80" if that is not whole characters. */
void hr_api_write_token(hr_bytes *out, const char *bytes, size_t length);
/* Writes an array of numbers. */
void hr_api_write_bytes(hr_bytes *out, const char *bytes, size_t length);

#endif
