/* Tokens and their log probabilities as JSON. If memory runs out, `out` has failed. */
#ifndef HR_APP_SERVER_API_LOGPROBS_H
#define HR_APP_SERVER_API_LOGPROBS_H

#include "server/job.h"

/* Writes an object with the piece's token, bytes, logprob and top_logprobs. */
void hr_api_write_entry(const hr_job *job, hr_bytes *out, const hr_piece *piece);

/* For the legacy form: writes the piece's token as a string, and gives the number of characters that start in it. */
size_t hr_api_write_piece(const hr_job *job, hr_bytes *out, const hr_piece *piece);
/* Likewise an object of the likeliest tokens, which has the piece's own too. */
void hr_api_write_likeliest(const hr_job *job, hr_bytes *out, const hr_piece *piece);
/* JSON has no infinity. */
void hr_api_write_logprob(hr_bytes *out, double logprob);

/* Writes a token as a string: its text, or "bytes:\xe2\x80" if that is not whole characters. */
void hr_api_write_token(hr_bytes *out, const char *bytes, size_t length);
/* Writes an array of numbers. */
void hr_api_write_bytes(hr_bytes *out, const char *bytes, size_t length);

#endif
