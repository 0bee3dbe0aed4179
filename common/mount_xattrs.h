/*
 * What the CLI asks a mount, by reading xattrs that are never listed. Each value is decimal numbers
 * with spaces between. A later release may add numbers at the end.
 */
#pragma once

/* "RUN EVICTIONS". While it stays the same, the client has lost no change and no cache. */
#define BH_XATTR_SESSION "system.bulkhead.session"

/*
 * "NOW TRIMMED OVER". The first two are on a clock that counts uses of the cache of names and
 * inodes: nothing that was used after TRIMMED has been pushed out. OVER is 1 while more has to go.
 */
#define BH_XATTR_CACHE "system.bulkhead.cache"

/*
 * The same value. Asking also has the file's later read-only handles use the page cache, until its
 * lease goes. It is a read because a read-only mount refuses every write.
 */
#define BH_XATTR_WARM "system.bulkhead.warm"
