#pragma once

/* Faults begin at random while sim.stormy. */
void faults_start(void);
/* Mends the network, and starts whatever is down. */
void faults_end(void);
/* The admin removes each MDS that was leaving and has no copy in sync. */
void faults_finish_leaving(void);
