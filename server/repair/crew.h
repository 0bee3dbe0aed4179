/* The threads that fetch or decode shards and store them, within the node's bandwidth. */
#pragma once

#include "server/repair/lister.h"

#include <stdatomic.h>

/* One shard to put right. */
struct bh_task {
    struct bh_listed listed;
    /*
     * 0 once it is on stable storage. -EIO: too few shards were found; -EAGAIN: too few were in
     * reach, or the group has changed; -ENOSPC; -EROFS: the target has failed.
     */
    int result;
};

/* Borrows the site. The threads start with the first work. */
struct bh_crew *bh_crew_new(const struct bh_site *site);
/* The atlas must be closed, and no bh_crew_run under way. */
void bh_crew_free(struct bh_crew *crew);

/* Returns when every task has its result. Adds the records' bytes to `stored_bytes` as it goes. */
void bh_crew_run(struct bh_crew *crew, const struct bh_scene *scene, struct bh_task **tasks,
                 size_t count, _Atomic uint64_t *stored_bytes);
