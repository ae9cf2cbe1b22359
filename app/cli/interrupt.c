/* Notes signals in a flag that long work polls. */
#include "cli/interrupt.h"

#include <stdatomic.h>
#include <stddef.h>

/* Atomic, since the handler may run on any of the model's threads. */
static atomic_int noted;

void hr_cli_note_signal(int number)
{
    atomic_store(&noted, number);
}

void hr_cli_catch_signal(int number)
{
    struct sigaction action = {.sa_handler = hr_cli_note_signal, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

void hr_cli_release_signal(int number)
{
    signal(number, SIG_DFL);
}

bool hr_cli_interrupted(void)
{
    return atomic_load(&noted) != 0;
}

bool hr_cli_take_interrupt(void)
{
    return atomic_exchange(&noted, 0) != 0;
}

void hr_cli_pass_signal_on(void)
{
    const int number = atomic_load(&noted);
    if (number == 0)
        return;
    hr_cli_release_signal(number);
    raise(number);
}
