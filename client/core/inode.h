/* The cache of inodes. What an inode holds is current only while its lease covers it. */
#pragma once

#include "client/core/extent_map.h"
#include "client/core/state.h"
#include "common/lock_set.h"

/* The longest that the outer cache may keep a name or attributes. */
#define BH_OUTER_MAX_MS 1000
/* The kernel takes a reply in when the calling thread wakes. It is given this long to do so. */
#define BH_OUTER_SLACK_MS 100

struct bh_inode {
    uint64_t ino;
    struct bh_client *client;
    uint32_t references;
    GList order_link;
    uint64_t used_tick;
    uint64_t counted_bytes; /* its share of the cache's size */

    struct bh_lease lease;
    Bh__Attr attr;
    ProtobufCBinaryData link_target; /* sealed */
    ProtobufCBinaryData xattrs;      /* sealed */
    struct bh_extent_map extents;
    /* While settled, the lease covers reading, and `extents` and the size are read without the
     * lock. */
    _Atomic bool settled;
    _Atomic uint32_t planners;   /* who are doing so */
    uint32_t fetchers;           /* calls that wait for a page of extents */
    _Atomic bool fetching_ahead; /* the page at `ahead_offset` */
    uint64_t ahead_offset;
    struct bh_directory *directory;
    uint64_t parent_hint; /* where it was last seen */
    uint64_t cookie_hint;

    uint64_t last_change;         /* its latest number in the journal */
    uint64_t last_cut;            /* of those, the latest that created it or made a hole */
    struct bh_change *last_write; /* that change, if it is a write that may still grow */
    struct bh_chunk *stream;      /* an open chunk of its own */
    uint64_t run_end;             /* of the latest writes in sequence */
    uint64_t run_bytes;
    uint64_t merged_count;     /* the least attr.extent_count since merging was last looked into */
    uint32_t uncounted_writes; /* by which attr.extent_count is only an estimate */
    bool merge_due;
    bool told_full;               /* the log says that it has too many extents */
    uint64_t plain_xattr_version; /* 1 + the version known to hold no file capability */

    uint32_t opens;
    uint32_t handles;        /* of those, the real ones */
    uint32_t pages_record;   /* in the ledger, or 0 */
    uint32_t lock_records;   /* likewise: the first of a chain */
    uint32_t mappable_opens; /* opened for reading and writing */
    struct bh_lock_set locks;
    _Atomic uint32_t losses; /* times that writes or locks were lost; older handles fail */
    uint64_t lost_in;        /* the eviction that last lost changes to it */
    int loss_error;

    uint64_t outer_references;
    uint64_t outer_attr_until_ms;
    uint64_t looked_up_ms;
    bool outer_acl_current;
    struct bh_page_drop *page_drop; /* under way */
    GSList *page_uses;              /* of the calls under way */
    bool paged;                     /* the outer cache may hold pages */
    _Atomic bool warm;              /* and readers are to use them, until they are dropped */
    bool stores_allowed;            /* by a plan, since they were last dropped */
    bool contended;
    bool busy;          /* the MDS is carrying out an op on it for us */
    bool writing;       /* a write is copying its data */
    bool listing_ahead; /* its entries are on their way, though nobody has asked yet */
    bool queued;        /* among the client's recalls */
};

/* NULL if not cached. The pointer is good until the lock is let go. */
struct bh_inode *bh_inode_find(struct bh_client *client, uint64_t ino);
/* Returns a reference, to an inode with no lease if it was not cached. */
struct bh_inode *bh_inode_get(struct bh_client *client, uint64_t ino);
struct bh_inode *bh_inode_ref(struct bh_inode *inode);
/* The last reference also lets go of whatever is no longer needed, here and at the MDS. */
void bh_inode_put(struct bh_inode *inode);

static inline void bh_inode_put_at_exit(struct bh_inode **inode)
{
    if (*inode)
        bh_inode_put(*inode);
}

/* Marks a variable whose reference is put at the end of the block. */
#define BH_HELD __attribute__((cleanup(bh_inode_put_at_exit)))

/* Whether the cache can answer now. */
bool bh_inode_covers(const struct bh_inode *inode, enum bh_use use);
/* Whether new work may start under the lease now. */
bool bh_inode_allows(const struct bh_inode *inode, enum bh_use use);
bool bh_inode_uncommitted(const struct bh_inode *inode);

/* Before any change to its extents or size, and before its lease goes. */
void bh_inode_unsettle(struct bh_inode *inode);

void bh_inode_set_bytes(ProtobufCBinaryData *field, ProtobufCBinaryData value);
/* After a change to what the inode holds. */
void bh_inode_recount(struct bh_inode *inode);
/* Forgets extents and entries. */
void bh_inode_empty(struct bh_inode *inode);
/* Takes one off `opens`. */
void bh_inode_close(struct bh_inode *inode);

/* For the outer cache: first describe the inode, then, if that was handed over, record it. */
uint32_t bh_inode_outer_ms(const struct bh_inode *inode);
void bh_inode_describe(const struct bh_inode *inode, struct bh_stat *stat);
void bh_inode_told(struct bh_inode *inode, const struct bh_stat *stat);
/* When what the outer cache may keep for `time_ms` from now is surely gone. */
uint64_t bh_outer_deadline_ms(uint32_t time_ms);

/* Shrinks the cache towards its limit. Frees only inodes that have no reference. */
void bh_cache_trim(struct bh_client *client);
void bh_cache_init(struct bh_client *client);
void bh_cache_destroy(struct bh_client *client);
