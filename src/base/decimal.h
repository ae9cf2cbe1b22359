/* Doubles to and from text, with a point whatever the locale of the program that holds the library. */
#ifndef HR_BASE_DECIMAL_H
#define HR_BASE_DECIMAL_H

#include "base/bytes.h"

/* Reads a text that is known to be digits with an optional sign, point and exponent. Underscores are skipped. */
double hr_decimal_read(const char *text, size_t length);
/* Writes a finite value with the shortest digits that read back as it, in the form of Python's repr. */
void hr_decimal_write(hr_bytes *out, double value);

#endif
