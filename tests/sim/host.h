/* A host: a client daemon around the real leases and term, with a kernel above it. */
#pragma once

#include "client/core/lease.h"
#include "tests/sim/fiber.h"
#include "tests/sim/net.h"

#define OUTER_MAX_MS 1000
#define OUTER_SLACK_MS 100
#define CALLER_POLL_MS 100
#define NO_PAGE UINT32_MAX

struct inode {
    uint32_t ino;
    struct host *host;
    uint32_t references;
    struct bh_lease lease;
    struct content content;
    bool known[NAMES];        /* which of a directory's names are cached */
    unsigned missing_extents; /* a mask of cells */
    uint64_t last_change;
    uint32_t opens;
    uint64_t looked_up_ms;
    uint32_t losses;
    bool loss_unreported;
    bool contended;
    bool busy;
    bool queued;

    uint64_t outer_attr_until_ms;
    uint64_t outer_names_until_ms;
    uint64_t name_drop_ticket;
    bool paged;
    bool dropping_pages;
    uint64_t admit_from_ms;
    unsigned redo_pages;    /* a mask */
    unsigned used_pages;    /* likewise: those that are being read */
    unsigned waiting_pages; /* likewise: those whose reads wait for a lease */
};

struct call {
    struct message request;
    /* Runs on the session's fiber; `reply` is NULL after an eviction. May be NULL. */
    void (*on_end)(struct host *host, struct call *call, const struct message *reply);
    bool (*is_moot)(const struct call *call);
    bool done;
    int result;
};

/* What dies with the daemon. */
struct daemon {
    struct connection *channel; /* NULL while not joined */
    uint64_t client;
    uint64_t evictions;
    uint64_t last_serial;
    uint64_t last_request;
    uint64_t last_mutation;
    uint32_t busy_slots;
    struct bh_term term;
    uint64_t heartbeat_id;
    uint64_t heartbeat_sent_ms;
    GQueue calls; /* unanswered, oldest first */
    struct message releases;
    uint64_t releases_due_ms;
    bool keeper_woken;

    GQueue journal;
    uint64_t last_number;
    uint64_t committed_number;
    uint64_t wanted_number;
    uint64_t journal_since_ms;
    uint64_t commit_sequence;
    bool committing;
    struct call commit;

    struct inode inodes[MAX_INODES];
    GQueue recalls;
    GQueue lingerers;
    uint64_t last_ticket;
};

struct timed_value {
    uint32_t value;
    uint64_t until_ms;
};

struct kernel_inode {
    struct timed_value size;
    struct timed_value names[NAMES];
    uint32_t directory_calls; /* they hold its lock */
    struct {
        enum {
            ABSENT,
            LOCKED,
            PRESENT,
        } state;
        uint32_t value;
    } pages[CELLS];
    /* For the allowance in kernel.c. Both last until its pages are next dropped. */
    bool lease_lapsed;
    bool was_frozen;
};

struct host {
    uint32_t index;
    uint64_t instance;
    uint32_t clock_per_mille;
    uint32_t trim_one_in;
    uint64_t cut_off_until_ms;
    struct connection *connection; /* its latest, joined or not */
    bool running;
    uint32_t program_count;
    uint64_t excused_until_ms; /* see watch_eviction */
    struct process process;
    struct daemon daemon;
    struct kernel_inode kernel[MAX_INODES];
};

extern struct host hosts[MAX_HOSTS];

/* host.c */
void host_boot(struct host *host);
void host_halt(struct host *host);
uint64_t host_now_ms(const struct host *host);
/* The true time at which its clock shows `time_ms`. */
uint64_t host_true_ms(const struct host *host, uint64_t time_ms);
bool host_live(const struct host *host);
void host_wait(struct host *host);
void host_wait_live(struct host *host);
void host_wake_all(struct host *host);
void host_wake_keeper(struct host *host);

/* host_session.c */
void session_run(void *context);
void keeper_run(void *context);

/* host_calls.c */
void host_send(struct host *host, const struct message *request);
void call_start(struct host *host, struct call *call);
int call_run(struct host *host, struct call *call);
void calls_answer(struct host *host, const struct message *reply);
void calls_resend(struct host *host);
void calls_fail(struct host *host);
/* Ends the inode's recall, if it has one, and queues the news. */
void release_queue(struct inode *inode, bool open, bool awaited);
uint64_t release_tick(struct host *host);

/* host_cache.c */
struct inode *inode_get(struct host *host, uint32_t ino);
void inode_put(struct inode *inode);
void inode_close(struct inode *inode);
bool inode_covers(const struct inode *inode, enum bh_use use);
bool inode_uncommitted(const struct inode *inode);
void inode_empty(struct inode *inode);
/* Returns whether the state that came with the grant replaces the cached one. */
bool inode_grant(struct inode *inode, Bh__LeaseMode mode, uint64_t serial);
/* Until when the kernel may keep what it is told now, or 0. Raises `*deadline_ms` to match. */
uint64_t inode_tell(const struct inode *inode, uint64_t *deadline_ms);
void cache_take_view(struct host *host, const struct message *reply);
void cache_apply(struct host *host, const struct change *change);
void cache_trim(struct host *host);

/* host_journal.c */
void journal_add(struct host *host, struct change *change);
void journal_hurry(struct host *host, uint64_t number);
void journal_commit(struct host *host, uint64_t number);
void journal_pump(struct host *host);
uint64_t journal_tick(struct host *host);
void journal_drop(struct host *host);

/* host_recall.c */
void recall_take(struct host *host, const struct item *wanted);
uint64_t recalls_advance(struct host *host);
void recall_pages(struct host *host);
void recall_void_all(struct host *host);

/* host_outer.c */
void outer_drop_pages(struct inode *inode);
void outer_drop_around(struct inode *inode);
bool outer_admit(struct inode *inode, uint32_t page, bool force);
void outer_drop_names(struct inode *inode);

/* host_acquire.c */
int inode_refresh(struct inode *inode, enum bh_use use);
int inode_pin(struct inode *inode, enum bh_use use, uint32_t page);
void inode_unpin(struct inode *inode);
void host_upgrade(struct host *host, struct message *request);
uint32_t directory_resolve(struct inode *directory, uint32_t name);

/*
 * What the kernel asks of the daemon: host_names.c and host_files.c. A change that a call made, or
 * tried to make, is left in `*change`.
 */

struct handle {
    struct inode *inode; /* NULL while closed */
    uint32_t id;
    uint32_t losses;
    bool keep_pages;
};

struct place {
    uint32_t directory;
    uint32_t name;
};

struct found {
    struct timed_value ino;
    struct timed_value size;
};

struct found client_lookup(struct host *host, struct place place);
int client_create(struct host *host, struct place place, struct handle *handle,
                  struct change **change);
int client_remove(struct host *host, struct place place, struct change **change);
int client_rename(struct host *host, struct place from, struct place to, struct change **change);

int client_open(struct host *host, uint32_t ino, struct handle *handle);
/* `client` is the one for whose life the file must not be purged. */
void client_make_handle(struct inode *inode, uint64_t client, struct handle *handle);
void client_close(struct handle *handle);
int client_getattr(struct inode *inode, struct timed_value *size);
int client_read(struct handle *handle, uint32_t cell, bool paged, uint32_t *value);
int client_write(struct handle *handle, enum change_kind kind, struct change **change);
int client_sync(struct handle *handle);
