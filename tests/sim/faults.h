/* What goes wrong. */
#pragma once

#define FAULT_MAX_LEASES 4 /* no fault lasts longer */

/* Injects faults until sim.calm_ms. For a fiber that belongs to no host and not to the MDS. */
void faults_inject(void);
