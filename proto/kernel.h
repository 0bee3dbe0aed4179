/*
 * What bulkhead.ko and the client daemon say to each other, by ioctls on /dev/bulkhead. Each open
 * of it is one session, which serves one mount. Integers are in host order, pointers are __u64, and
 * reserved fields are zero. An ioctl with a bad argument fails, and changes nothing.
 *
 * The module stacks on the daemon's FUSE mount, which nothing else can reach. Names, attributes,
 * locks, opening and syncing go that way. File data does not: it goes by the calls below.
 */
#ifndef BULKHEAD_KERNEL_H
#define BULKHEAD_KERNEL_H

#include "proto/wire.h"

#include <linux/ioctl.h>

#define BH_KERNEL_VERSION 1 /* both sides must have the same */
#define BH_KERNEL_DEVICE "bulkhead"

#define BH_KERNEL_IO_MAX_BYTES (1U << 20)     /* of a READ or a WRITE */
#define BH_KERNEL_SILENCE_MAX_MS (60 * 1000U) /* the module cuts a longer silence_ms to this */
#define BH_KERNEL_PLAN_MAX_PIECES 128U
#define BH_KERNEL_MAX_BUFFERS 1024U
#define BH_KERNEL_BUFFER_UNITS 1024U
#define BH_KERNEL_MAX_PARITY 2U
#define BH_KERNEL_KEY_BYTES 64 /* AES-256-XTS */

/* Comes first. It and its number never change. -EPROTO if the versions differ. */
struct bh_kernel_hello {
    __u32 daemon_version;
    __u32 module_version; /* out, also with -EPROTO */
};

/* Far out, so that a program which meets the FUSE mount before it is hidden reads no ticket. */
#define BH_KERNEL_TICKET_OFFSET 0x7fffb0b0b0b0b0b0LL

/* All that a read of a file on the FUSE mount gives. It names the daemon's handle in calls. */
struct bh_kernel_ticket {
    __u64 ticket;    /* never 0 */
    __u32 no_stores; /* 1 if the file must not be mapped shared for writing */
    __u32 reserved;
};

enum bh_kernel_op {
    /*
     * Where are these bytes? The answer's data is a struct bh_kernel_plan. It covers at least the
     * first byte, unless that is past the end, and may go on beyond the range.
     */
    BH_KERNEL_PLAN = 1,
    /* The answer's data is the plaintext, short only at the end of the file. */
    BH_KERNEL_READ = 2,
    /* The call carries the bytes, for TAKE and MOVE. The result is how many were written. */
    BH_KERNEL_WRITE = 3,
};

enum bh_kernel_flag {
    BH_KERNEL_EXCLUSIVE = 1, /* PLAN: a mapping is about to be stored to */
    BH_KERNEL_SUSPECT = 2,   /* READ: the module has tried, and failed */
    BH_KERNEL_APPEND = 4,    /* the rest are for WRITE */
    BH_KERNEL_SYNC = 8,
    BH_KERNEL_UNPRIVILEGED = 16, /* it clears the setuid and setgid bits */
    BH_KERNEL_WRITE_BACK = 32,   /* of a mapping's pages; never waits for an INVALIDATE */
};

struct bh_kernel_call {
    __u64 id;
    __u64 ticket;
    __u64 offset;
    __u32 length;
    __u32 op;
    __u32 flags;
    __u32 uid;
    __u32 gid;
    __u32 pid; /* of the thread, in the daemon's namespace; 0 for none */
};

/* Every call that WAIT gave gets one. */
struct bh_kernel_answer {
    __u64 id;
    __s64 result; /* a negative errno, or the bytes written, or the length of `data` */
    __u64 data;
    __u64 offset; /* WRITE: where the bytes went */
};

/* What POLL returns. */
enum bh_kernel_patience {
    BH_KERNEL_WAITING = 0,
    BH_KERNEL_SIGNALLED = 1, /* the caller has a signal to handle, and waits on */
    BH_KERNEL_ABANDONED = 2, /* the caller is gone; TAKE and MOVE fail with -EINTR */
};

/* One shard's server, and a request for it that lacks only sequence, units, checksum and MAC. */
struct bh_kernel_route {
    __u64 node;
    __u8 address[16]; /* IPv6, or IPv4 mapped into that */
    __u32 scope;
    __u16 port;
    __u16 reserved;
    __u8 secret[BH_WIRE_SECRET_BYTES];
    struct bh_wire_request request;
};

enum bh_kernel_piece_kind {
    BH_KERNEL_HOLE = 1,
    BH_KERNEL_STORED = 2, /* in one shard, under one key */
    BH_KERNEL_ASK = 3,    /* only a READ gets these bytes */
};

struct bh_kernel_piece {
    __u64 length;
    __u32 kind;
    /* The rest is for STORED. */
    __u32 skip;         /* bytes of the first unit that come before it */
    __u32 first_unit;   /* within the shard */
    __u32 first_number; /* that unit's tweak */
    __u8 key[BH_KERNEL_KEY_BYTES];
    struct bh_kernel_route route;
};

/*
 * A plan is right for the call that asked. It and the pages that it fills also serve later ones,
 * until the file's next INVALIDATE, which may overtake the answer. A read that starts `valid_ms`
 * after the call was made needs a newer plan of the file first, so a frozen daemon stops it.
 */
struct bh_kernel_plan {
    __u64 size;   /* of the file */
    __u64 offset; /* of the first piece, at most the call's; each other follows the one before */
    __u32 valid_ms;
    __u32 silence_ms; /* after which a server is given up for a READ */
    __u32 flags;      /* BH_KERNEL_EXCLUSIVE if pages may be stored to */
    __u32 count;
    struct bh_kernel_piece pieces[];
};

/*
 * Forgets the file's plans, size and right to store, writes back its dirty pages, and drops those
 * of the range. A length of 0 means "to the end". It waits for no call but those with WRITE_BACK.
 */
struct bh_kernel_invalidate {
    __u64 ino; /* as st_ino */
    __u64 offset;
    __u64 length;
};

/*
 * A buffer is the plaintext of a chunk, kept in the kernel. The daemon numbers them. One holds
 * zeros wherever nothing has been moved to it since it was last released.
 *   TAKE   from a WRITE call to `data`
 *   MOVE   from a WRITE call to a buffer; those bytes can be used only once
 *   FETCH  from a buffer to `data`
 */
struct bh_kernel_copy {
    __u64 call;
    __u64 data;
    __u32 call_offset;
    __u32 buffer;
    __u32 position; /* in the buffer */
    __u32 length;
};

/*
 * Encrypts a buffer's units from `first_unit` on, each with its place in the buffer as the tweak,
 * adds parity, and stores them as the chunk that the routes' requests describe. The buffer is left
 * as it was. Returns 0 if it came to sending, and otherwise a negative errno.
 */
struct bh_kernel_store {
    __u32 buffer;
    __u32 first_unit;
    __u32 silence_ms; /* after which a server is given up */
    __u32 shards;
    __u64 routes; /* of struct bh_kernel_route */
    __u8 key[BH_KERNEL_KEY_BYTES];
    __s32 results[BH_STRIPE_MAX_SHARDS]; /* out: an enum bh_wire_status, or a negative errno */
};

/* MOVE and STORE return this in place of 0 while a server's BH_WIRE_HELD is fresh. */
#define BH_KERNEL_HELD 1

#define BH_KERNEL_IOCTL 0xBD
#define BH_KERNEL_HELLO _IOWR(BH_KERNEL_IOCTL, 0, struct bh_kernel_hello)
/* Waits for a call. -ENODEV once the mount is gone, or after END. */
#define BH_KERNEL_WAIT _IOR(BH_KERNEL_IOCTL, 1, struct bh_kernel_call)
#define BH_KERNEL_ANSWER _IOW(BH_KERNEL_IOCTL, 2, struct bh_kernel_answer)
#define BH_KERNEL_POLL _IOW(BH_KERNEL_IOCTL, 3, __u64) /* a call's id */
#define BH_KERNEL_INVALIDATE _IOW(BH_KERNEL_IOCTL, 4, struct bh_kernel_invalidate)
#define BH_KERNEL_TAKE _IOW(BH_KERNEL_IOCTL, 5, struct bh_kernel_copy)
#define BH_KERNEL_MOVE _IOW(BH_KERNEL_IOCTL, 6, struct bh_kernel_copy)
#define BH_KERNEL_FETCH _IOW(BH_KERNEL_IOCTL, 7, struct bh_kernel_copy)
#define BH_KERNEL_STORE _IOWR(BH_KERNEL_IOCTL, 8, struct bh_kernel_store)
#define BH_KERNEL_RELEASE _IOW(BH_KERNEL_IOCTL, 9, __u32) /* a buffer */
/*
 * Fails all calls, now and later, and makes reads of cached pages fail, as closing the device does.
 * Buffers outlive this and the mount, so that the daemon can still store them.
 */
#define BH_KERNEL_END _IO(BH_KERNEL_IOCTL, 10)

_Static_assert(sizeof(struct bh_kernel_call) == 48, "kernel interface");
_Static_assert(sizeof(struct bh_kernel_route) == 240, "kernel interface");
_Static_assert(sizeof(struct bh_kernel_piece) == 328, "kernel interface");
_Static_assert(sizeof(struct bh_kernel_plan) == 32, "kernel interface");
_Static_assert(sizeof(struct bh_kernel_store) == 216, "kernel interface");

#endif
