#include "store.h"

#include <linux/raid/pq.h>
#include <linux/slab.h>

#include "connection.h"
#include "kit.h"
#include "links.h"
#include "shard.h"

struct shard {
	struct bulkhead_job job;
	struct stripe *stripe;
	struct bio_vec *units;
	int result;
};

/* A chunk's ciphertext and parity. It outlives a caller that is killed. */
struct stripe {
	refcount_t references; /* the caller's, and one for each shard that is on its way */
	atomic_t unanswered;
	struct completion answered;
	struct semaphore *room;
	u32 silence_ms;

	u32 chunk_units;
	u32 data_shards;
	u32 shard_count;
	u32 shard_units;
	struct bio_vec *units; /* shard after shard; each has a reference to its page, if any */
	struct shard shards[];
};

static bool same_chunk(const struct bh_wire_request *a, const struct bh_wire_request *b)
{
	return a->capability.family == b->capability.family && a->chunk == b->chunk &&
	       a->group == b->group && a->chunk_units == b->chunk_units &&
	       a->data_shards == b->data_shards && a->parity_shards == b->parity_shards &&
	       !memcmp(a->slots, b->slots, sizeof(a->slots));
}

static bool is_sound(const struct bh_kernel_store *store, const struct bh_kernel_route *routes)
{
	const struct bh_wire_request *first = &routes->request;
	u32 slots = 0;

	if (!store->shards || store->shards > BH_STRIPE_MAX_SHARDS)
		return false;
	for (u32 i = 0; i < store->shards; i++) {
		u8 slot = first->slots[i];

		if (!bulkhead_route_is_sound(&routes[i], BH_WIRE_WRITE) ||
		    routes[i].request.shard != i || !same_chunk(first, &routes[i].request) ||
		    slot >= BH_STRIPE_MAX_SHARDS || (slots & BIT(slot)))
			return false;
		slots |= BIT(slot);
	}
	return first->data_shards + first->parity_shards == store->shards &&
	       first->parity_shards <= BH_KERNEL_MAX_PARITY &&
	       store->first_unit <= BH_KERNEL_BUFFER_UNITS - le32_to_cpu(first->chunk_units);
}

static void put_stripe(struct stripe *stripe)
{
	if (!refcount_dec_and_test(&stripe->references))
		return;
	for (u32 i = 0; i < stripe->shard_count * stripe->shard_units; i++)
		if (stripe->units[i].bv_page)
			put_page(stripe->units[i].bv_page);
	up(stripe->room);
	kvfree(stripe->units);
	kvfree_sensitive(stripe, struct_size(stripe, shards, stripe->shard_count));
}

/* With no pages yet. Waits killably until there is room for it. */
static struct stripe *new_stripe(struct semaphore *room, const struct bh_wire_request *request)
{
	u32 shard_count = request->data_shards + request->parity_shards;
	u32 shard_units = bulkhead_shard_units(request);
	struct bio_vec *units;
	struct stripe *stripe;

	if (down_killable(room))
		return ERR_PTR(-EINTR);
	stripe = kvzalloc(struct_size(stripe, shards, shard_count), GFP_KERNEL_ACCOUNT);
	units = kvcalloc(shard_count * shard_units, sizeof(*units), GFP_KERNEL_ACCOUNT);
	if (!stripe || !units) {
		kvfree(stripe);
		kvfree(units);
		up(room);
		return ERR_PTR(-ENOMEM);
	}
	refcount_set(&stripe->references, 1);
	atomic_set(&stripe->unanswered, shard_count);
	init_completion(&stripe->answered);
	stripe->room = room;
	stripe->chunk_units = le32_to_cpu(request->chunk_units);
	stripe->data_shards = request->data_shards;
	stripe->shard_count = shard_count;
	stripe->shard_units = shard_units;
	stripe->units = units;
	for (u32 i = 0; i < shard_count; i++) {
		stripe->shards[i].stripe = stripe;
		stripe->shards[i].units = units + i * shard_units;
	}
	return stripe;
}

static struct page *give_page(struct bio_vec *unit, bool zeroed)
{
	struct page *page = alloc_page(GFP_KERNEL_ACCOUNT | (zeroed ? __GFP_ZERO : 0));

	bvec_set_page(unit, page, BH_UNIT_BYTES, 0);
	return page;
}

/* Fills the data shards. The units that pad them are zeros that are not encrypted. */
static int encrypt(struct stripe *stripe, struct bulkhead_kits *kits,
		   const struct bh_kernel_store *store, struct page *const *plaintext)
{
	struct bulkhead_kit *kit = bulkhead_kit_take(kits);
	int error;

	if (IS_ERR(kit))
		return PTR_ERR(kit);
	error = bulkhead_cipher_set_key(kit->cipher, store->key);
	for (u32 i = 0; !error && i < stripe->data_shards * stripe->shard_units; i++) {
		u32 number = store->first_unit + i;
		struct page *from = i < stripe->chunk_units ? plaintext[number] : NULL;
		struct page *to = give_page(&stripe->units[i], !from);

		if (!to)
			error = -ENOMEM;
		else if (i < stripe->chunk_units)
			error = bulkhead_encrypt(kit->cipher, number, from ?: to, to);
		cond_resched();
	}
	bulkhead_kit_return(kits, kit);
	return error;
}

/* The parities of one data shard are copies of it, and gen_syndrome needs two. */
static void mirror(struct stripe *stripe)
{
	for (u32 i = stripe->shard_units; i < stripe->shard_count * stripe->shard_units; i++) {
		stripe->units[i] = stripe->units[i - stripe->shard_units];
		get_page(stripe->units[i].bv_page);
	}
}

/* gen_syndrome always makes both P and Q, so a Q that is not wanted goes to `spare`. */
static int add_parity_at(struct stripe *stripe, u32 position, void *spare)
{
	void *blocks[BH_STRIPE_MAX_SHARDS + 1];

	for (u32 i = 0; i < stripe->shard_count; i++) {
		struct bio_vec *unit = &stripe->shards[i].units[position];

		if (i >= stripe->data_shards && !give_page(unit, false))
			return -ENOMEM;
		blocks[i] = page_address(unit->bv_page);
	}
	blocks[stripe->shard_count] = spare;
	raid6_call.gen_syndrome(stripe->data_shards + 2, BH_UNIT_BYTES, blocks);
	return 0;
}

static int add_parity(struct stripe *stripe)
{
	struct page *spare;
	int error = 0;

	if (stripe->shard_count == stripe->data_shards)
		return 0;
	if (stripe->data_shards == 1) {
		mirror(stripe);
		return 0;
	}
	spare = alloc_page(GFP_KERNEL_ACCOUNT);
	if (!spare)
		return -ENOMEM;
	for (u32 position = 0; !error && position < stripe->shard_units; position++) {
		error = add_parity_at(stripe, position, page_address(spare));
		cond_resched();
	}
	__free_page(spare);
	return error;
}

static int run_shard(struct bulkhead_job *job, struct bulkhead_connection *connection,
		     struct bulkhead_kit *kit)
{
	struct shard *shard = container_of(job, struct shard, job);
	struct bh_wire_request *request = &job->route.request;
	u32 count = shard->stripe->shard_units;
	const struct bulkhead_question question = {
		.route = &job->route,
		.silence_ms = shard->stripe->silence_ms,
		.checksums = kit->checksums,
		.units = shard->units,
	};

	for (u32 i = 0; i < count; i++)
		kit->checksums[i] = bulkhead_unit_checksum(request, i, shard->units[i].bv_page);
	request->first_unit = 0;
	request->unit_count = cpu_to_le32(count);
	request->table_crc = bulkhead_table_crc(kit->checksums, count);
	return bulkhead_connection_ask(connection, kit->cipher, &question);
}

static void end_shard(struct bulkhead_job *job, int result)
{
	struct shard *shard = container_of(job, struct shard, job);
	struct stripe *stripe = shard->stripe;

	shard->result = result;
	if (atomic_dec_and_test(&stripe->unanswered))
		complete(&stripe->answered);
	put_stripe(stripe);
}

static int send_shards(struct stripe *stripe, struct bulkhead_links *links,
		       const struct bh_kernel_route *routes)
{
	for (u32 i = 0; i < stripe->shard_count; i++) {
		struct bulkhead_job *job = &stripe->shards[i].job;
		int error;

		job->route = routes[i];
		job->run = run_shard;
		job->end = end_shard;
		refcount_inc(&stripe->references);
		error = bulkhead_links_submit(links, job);
		if (error)
			end_shard(job, error);
	}
	return wait_for_completion_killable(&stripe->answered) ? -EINTR : 0;
}

static void report(struct bulkhead_session *session, const struct stripe *stripe,
		   struct bh_kernel_store *store)
{
	bool stored = true;

	memset(store->results, 0, sizeof(store->results));
	for (u32 i = 0; i < stripe->shard_count; i++) {
		store->results[i] = stripe->shards[i].result;
		stored &= store->results[i] == BH_WIRE_OK;
	}
	if (stored)
		bulkhead_count(session, BULKHEAD_WRITTEN_KERNEL,
			       stripe->chunk_units * BH_UNIT_BYTES);
}

int bulkhead_store(struct bulkhead_session *session, struct bh_kernel_store *store,
		   const struct bh_kernel_route *routes, struct page *const *units)
{
	struct bulkhead_links *links = session->links;
	struct stripe *stripe;
	int error;

	if (!is_sound(store, routes))
		return -EINVAL;
	stripe = new_stripe(bulkhead_links_stripes(links), &routes->request);
	if (IS_ERR(stripe))
		return PTR_ERR(stripe);
	stripe->silence_ms = store->silence_ms;
	error = encrypt(stripe, bulkhead_links_kits(links), store, units);
	if (!error)
		error = add_parity(stripe);
	if (!error)
		error = send_shards(stripe, links, routes);
	if (!error)
		report(session, stripe, store);
	put_stripe(stripe);
	return error;
}
