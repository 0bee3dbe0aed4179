/*
 * This MDS as a station: its workers' desks, its count of what it serves, and the thread that
 * sends both to the realm and brings back the limits.
 */
#pragma once

#include "mds/turns/desk.h"

struct bh_station;

struct bh_station *bh_station_new(void);
/* Once the workers have stopped. */
void bh_station_free(struct bh_station *station);

/* Any thread may use it until the station is freed. */
struct bh_traffic *bh_station_traffic(struct bh_station *station);

/* Before the start. The desk is the station's. `wake` starts a round, from any thread. */
struct bh_desk *bh_station_add_desk(struct bh_station *station, void (*wake)(void *worker),
                                    void *worker);

/* `address` reaches this MDS. The path outlives the station. */
void bh_station_start(struct bh_station *station, const char *address, const char *credential_path);
/* Requests that would be counted wait from now on. */
void bh_station_shut(struct bh_station *station);
/* Delivers the last counts, if it can do so soon. This MDS must still be listening. */
void bh_station_stop(struct bh_station *station);
