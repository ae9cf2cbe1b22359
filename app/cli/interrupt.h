/* Signals that ask the work in hand to stop. */
#ifndef HR_APP_CLI_INTERRUPT_H
#define HR_APP_CLI_INTERRUPT_H

#include <signal.h>
#include <stdbool.h>

/* From now on the signal is noted, and does not end the program. */
void hr_cli_catch_signal(int number);
/* Acts as if that signal had been caught. */
void hr_cli_note_signal(int number);
/* From now on it ends the program at once. */
void hr_cli_release_signal(int number);
bool hr_cli_interrupted(void);
/* Tells whether a signal was noted, and forgets it. */
bool hr_cli_take_interrupt(void);
/* Ends the program by the signal that was noted, if there is one. That is how a shell knows to end its loop too. */
void hr_cli_pass_signal_on(void);

#endif
