#pragma once

/*
 * A thread pool's function, called without the lock: encrypts a closed bh_chunk and stores it. It
 * keeps trying while nodes are out of reach, and gives up only on a full StorageSet or an eviction.
 */
void bh_sealer_run(void *chunk, void *client);
