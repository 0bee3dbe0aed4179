/*
 * Plays the module's TAKE, MOVE, FETCH, STORE and RELEASE in user space, and aborts if the daemon
 * breaks their rules. A call's id is the address of its struct device_call.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define DEVICE_FD 0x7fff0000

struct device_call {
    const uint8_t *bytes;
    uint32_t length;
    uint32_t abandoned_at; /* a copy that goes beyond this stops there, and fails */
    uint32_t used_bytes;
};

enum device_mode {
    DEVICE_WORKS,
    DEVICE_REFUSES,       /* to store */
    DEVICE_LOSES_A_SHARD, /* it stores all but the last */
};

struct device {
    enum device_mode mode;
    _Atomic uint64_t taken_bytes;
    _Atomic uint64_t moved_bytes;
    _Atomic uint64_t stores;       /* that placed every shard */
    _Atomic uint64_t later_parts;  /* those of them that did not start at a buffer's first unit */
    _Atomic uint64_t given_up;     /* buffers that were fetched whole after a failed STORE */
    _Atomic uint64_t held_buffers; /* now */
};

extern struct device device;
