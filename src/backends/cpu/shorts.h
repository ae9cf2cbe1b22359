/* The float matrices of a model that embeds or scores, as 16-bit integers.
 *
 * Such a model only ever reads whole texts, so arithmetic sets its pace, and at `fast` it trades the last digits for
 * twice the speed. One that generates keeps its floats: memory sets the pace of decoding, which this would not raise,
 * and its prefill must have the same bits. */
#ifndef HR_BACKENDS_CPU_SHORTS_H
#define HR_BACKENDS_CPU_SHORTS_H

#include "backends/cpu/program.h"

/* Rounds the packed matrices in place, if the program is one that wants it. */
hr_status hr_cpu_shorten_weights(hr_program *program, hr_error *error);

#endif
