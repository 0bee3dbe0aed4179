#include "links.h"

#include <linux/hashtable.h>
#include <linux/nsproxy.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <net/net_namespace.h>

#include "connection.h"
#include "kit.h"

#define PEER_CONNECTIONS 8
#define MAX_PEERS 1024
#define PEER_HASH_BITS 8
#define MAX_WORKERS 256
#define MAX_JOBS 8192
#define MAX_STRIPES 16 /* of up to 6 MiB */
#define MAX_WAIT (30 * HZ) /* for a connection and a worker, once QoS holds nothing back */
#define FIRST_REST HZ
#define MAX_REST (8 * HZ)

/* All of a route that says where it leads. */
#define DESTINATION_BYTES offsetof(struct bh_kernel_route, secret)

/* A node at one address. A job waits here, and not in a worker, until it has a connection. */
struct bulkhead_peer {
	struct bulkhead_links *links;
	u8 destination[DESTINATION_BYTES];
	struct bulkhead_connection connections[PEER_CONNECTIONS];

	/* The links' lock is for the rest. Times are in jiffies. */
	struct hlist_node entry;
	unsigned long busy; /* a bit for each connection that a job has */
	struct list_head waiting; /* empty unless all are busy */
	u64 used_at;
	u64 rests_until;
	u32 rest; /* how long it last rested; 0 if it has answered since */
};

struct bulkhead_links {
	struct net *net;
	struct workqueue_struct *workers;
	struct bulkhead_kits kits;
	struct bulkhead_throttle throttle;
	struct semaphore stripes;
	struct mutex quiescing; /* held throughout a quiesce, and taken before `lock` */
	wait_queue_head_t idle;

	struct mutex lock; /* for the rest */
	bool stopping;
	u32 jobs;
	u32 peer_count;
	DECLARE_HASHTABLE(peers, PEER_HASH_BITS);
};

static void free_peer(struct bulkhead_peer *peer)
{
	for (int i = 0; i < PEER_CONNECTIONS; i++)
		bulkhead_connection_close(&peer->connections[i]);
	hash_del(&peer->entry);
	peer->links->peer_count--;
	kfree(peer);
}

static bool evict_peer(struct bulkhead_links *links)
{
	struct bulkhead_peer *peer, *oldest = NULL;
	int bucket;

	hash_for_each(links->peers, bucket, peer, entry)
		if (!peer->busy && (!oldest || peer->used_at < oldest->used_at))
			oldest = peer;
	if (!oldest)
		return false;
	free_peer(oldest);
	return true;
}

static struct bulkhead_peer *peer_of(struct bulkhead_links *links,
				     const struct bh_kernel_route *route)
{
	struct bulkhead_peer *peer;

	hash_for_each_possible(links->peers, peer, entry, route->node)
		if (!memcmp(peer->destination, route, DESTINATION_BYTES))
			return peer;
	if (links->peer_count == MAX_PEERS && !evict_peer(links))
		return ERR_PTR(-EBUSY);
	peer = kzalloc(sizeof(*peer), GFP_NOFS);
	if (!peer)
		return ERR_PTR(-ENOMEM);
	peer->links = links;
	memcpy(peer->destination, route, DESTINATION_BYTES);
	for (int i = 0; i < PEER_CONNECTIONS; i++)
		bulkhead_connection_init(&peer->connections[i], links->net, &links->throttle);
	INIT_LIST_HEAD(&peer->waiting);
	hash_add(links->peers, &peer->entry, route->node);
	links->peer_count++;
	return peer;
}

static bool is_resting(const struct bulkhead_peer *peer)
{
	return peer->rest && time_before64(get_jiffies_64(), peer->rests_until);
}

/* The rest grows, since each try of a silent server stalls its readers again. */
static void blame(struct bulkhead_peer *peer, u64 node, int fault)
{
	if (is_resting(peer))
		return;
	if (!peer->rest)
		pr_warn_ratelimited("bulkhead: node %llu is out of reach: %pe\n", node,
				    ERR_PTR(fault));
	peer->rest = clamp_t(u32, 2 * peer->rest, FIRST_REST, MAX_REST);
	peer->rests_until = get_jiffies_64() + peer->rest;
}

static void start(struct bulkhead_job *job, u32 slot)
{
	job->slot = slot;
	__set_bit(slot, &job->peer->busy);
	queue_work(job->peer->links->workers, &job->work);
}

/* Much may have happened while it waited. */
static int check_start(struct bulkhead_job *job)
{
	struct bulkhead_links *links = job->peer->links;
	int error = 0;

	mutex_lock(&links->lock);
	if (links->stopping)
		error = -ECANCELED;
	else if (is_resting(job->peer))
		error = -EHOSTDOWN;
	else if (time_after(jiffies, job->submitted + MAX_WAIT) &&
		 !bulkhead_throttle_held_within(&links->throttle, MAX_WAIT))
		error = -EBUSY;
	mutex_unlock(&links->lock);
	return error;
}

static int run(struct bulkhead_job *job)
{
	struct bulkhead_kits *kits = &job->peer->links->kits;
	struct bulkhead_kit *kit = bulkhead_kit_take(kits);
	int result;

	if (IS_ERR(kit))
		return PTR_ERR(kit);
	result = job->run(job, &job->peer->connections[job->slot], kit);
	bulkhead_kit_return(kits, kit);
	return result;
}

/* Hands its connection on. The peer may be gone afterwards. */
static void retire(struct bulkhead_job *job, int result)
{
	struct bulkhead_peer *peer = job->peer;
	struct bulkhead_links *links = peer->links;
	int fault = bulkhead_connection_finish(&peer->connections[job->slot]);
	struct bulkhead_job *next;

	mutex_lock(&links->lock);
	if (fault)
		blame(peer, job->route.node, fault);
	else if (result >= 0 && !is_resting(peer))
		peer->rest = 0;
	__clear_bit(job->slot, &peer->busy);
	next = list_first_entry_or_null(&peer->waiting, struct bulkhead_job, entry);
	if (next) {
		list_del(&next->entry);
		start(next, job->slot);
	}
	WRITE_ONCE(links->jobs, links->jobs - 1);
	if (!links->jobs)
		wake_up(&links->idle);
	mutex_unlock(&links->lock);
}

static void work(struct work_struct *item)
{
	struct bulkhead_job *job = container_of(item, struct bulkhead_job, work);
	/* Pages of the file system stay locked until this is over. */
	unsigned int flags = memalloc_nofs_save();
	int result = check_start(job) ?: run(job);

	retire(job, result);
	memalloc_nofs_restore(flags);
	job->end(job, result);
}

static int admit(struct bulkhead_links *links, struct bulkhead_job *job)
{
	struct bulkhead_peer *peer;
	u32 slot;

	if (links->stopping)
		return -ECANCELED;
	if (links->jobs == MAX_JOBS)
		return -EBUSY;
	peer = peer_of(links, &job->route);
	if (IS_ERR(peer))
		return PTR_ERR(peer);
	peer->used_at = get_jiffies_64();
	if (is_resting(peer))
		return -EHOSTDOWN;
	job->peer = peer;
	WRITE_ONCE(links->jobs, links->jobs + 1);
	/* The lowest, so that a light load opens few connections. */
	slot = ffz(peer->busy);
	if (slot < PEER_CONNECTIONS)
		start(job, slot);
	else
		list_add_tail(&job->entry, &peer->waiting);
	return 0;
}

int bulkhead_links_submit(struct bulkhead_links *links, struct bulkhead_job *job)
{
	int error;

	INIT_WORK(&job->work, work);
	job->submitted = jiffies;
	mutex_lock(&links->lock);
	error = admit(links, job);
	mutex_unlock(&links->lock);
	return error;
}

struct bulkhead_kits *bulkhead_links_kits(struct bulkhead_links *links)
{
	return &links->kits;
}

struct bulkhead_throttle *bulkhead_links_throttle(struct bulkhead_links *links)
{
	return &links->throttle;
}

struct semaphore *bulkhead_links_stripes(struct bulkhead_links *links)
{
	return &links->stripes;
}

struct bulkhead_links *bulkhead_links_new(void)
{
	struct bulkhead_links *links = kzalloc(sizeof(*links), GFP_KERNEL_ACCOUNT);
	struct bulkhead_kit *kit;

	if (!links)
		return ERR_PTR(-ENOMEM);
	/* Reclaim may evict an inode, and so wait for pages that a job has yet to fill. */
	links->workers = alloc_workqueue("bulkhead", WQ_UNBOUND | WQ_MEM_RECLAIM, MAX_WORKERS);
	if (!links->workers) {
		kfree(links);
		return ERR_PTR(-ENOMEM);
	}
	links->net = get_net(current->nsproxy->net_ns);
	bulkhead_kits_init(&links->kits);
	bulkhead_throttle_init(&links->throttle);
	sema_init(&links->stripes, MAX_STRIPES);
	mutex_init(&links->quiescing);
	init_waitqueue_head(&links->idle);
	mutex_init(&links->lock);
	hash_init(links->peers);

	/* This loads the algorithms' modules now, and not while a read has pages locked. */
	kit = bulkhead_kit_take(&links->kits);
	if (IS_ERR(kit)) {
		pr_err_ratelimited("bulkhead: cannot set up xts(aes) and blake2b-256: %pe\n", kit);
		bulkhead_links_free(links);
		return ERR_CAST(kit);
	}
	bulkhead_kit_return(&links->kits, kit);
	return links;
}

void bulkhead_links_quiesce(struct bulkhead_links *links)
{
	struct bulkhead_peer *peer;
	struct hlist_node *next;
	int bucket;

	mutex_lock(&links->quiescing);
	mutex_lock(&links->lock);
	links->stopping = true;
	hash_for_each(links->peers, bucket, peer, entry)
		for (int i = 0; i < PEER_CONNECTIONS; i++)
			bulkhead_connection_cancel(&peer->connections[i]);
	mutex_unlock(&links->lock);

	wait_event(links->idle, !READ_ONCE(links->jobs));
	/* The last ones may still be in their `end`. */
	flush_workqueue(links->workers);
	bulkhead_kits_empty(&links->kits);

	mutex_lock(&links->lock);
	hash_for_each_safe(links->peers, bucket, next, peer, entry)
		free_peer(peer);
	links->stopping = false;
	mutex_unlock(&links->lock);
	mutex_unlock(&links->quiescing);
}

void bulkhead_links_free(struct bulkhead_links *links)
{
	bulkhead_links_quiesce(links);
	destroy_workqueue(links->workers);
	put_net(links->net);
	kfree(links);
}
