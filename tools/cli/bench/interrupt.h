/* Turns Ctrl-C and its like into a request to stop, so that there is time to clean up. */
#pragma once

#include <stdatomic.h>

/* The result holds 0 until a signal comes. One more, over two seconds later, ends the process. */
const atomic_int *bh_interrupt_catch(void);

/* If a signal came, dies of it now, so that a shell's loop ends too. */
void bh_interrupt_obey(void);
