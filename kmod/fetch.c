#include "fetch.h"

#include <linux/highmem.h>
#include <linux/slab.h>

#include "connection.h"
#include "kit.h"
#include "links.h"
#include "shard.h"

struct fetch {
	struct bulkhead_job job; /* its request has the units */
	struct bulkhead_session *session;
	void (*done)(void *context, int result);
	void *context;
	u32 silence_ms;

	u8 key[BH_KERNEL_KEY_BYTES];
	u64 first_number;
	u32 skip; /* bytes of the first unit that are not wanted */
	u32 length;
	u32 page_offset;
	struct page *pages[];
};

bool bulkhead_piece_is_sound(const struct bh_kernel_piece *piece)
{
	const struct bh_wire_request *request = &piece->route.request;
	u32 shard_units;

	if (!bulkhead_route_is_sound(&piece->route, BH_WIRE_READ) ||
	    request->shard >= request->data_shards)
		return false;
	shard_units = bulkhead_shard_units(request);
	return piece->first_unit < shard_units && piece->skip < BH_UNIT_BYTES && piece->length &&
	       piece->length <= (shard_units - piece->first_unit) * BH_UNIT_BYTES - piece->skip;
}

/* `place` is counted from the start of the first page. */
static void copy_out(struct fetch *fetch, u32 place, const char *bytes, u32 length)
{
	while (length) {
		u32 step = min_t(u32, length, PAGE_SIZE - offset_in_page(place));

		memcpy_to_page(fetch->pages[place / PAGE_SIZE], offset_in_page(place), bytes, step);
		place += step;
		bytes += step;
		length -= step;
	}
}

/* `unit` has the reply's unit of that `index`. */
static int deliver(struct fetch *fetch, struct bulkhead_kit *kit, u32 index, struct page *unit)
{
	const struct bh_wire_request *request = &fetch->job.route.request;
	u32 position = le32_to_cpu(request->first_unit) + index;
	u32 start = max(index * BH_UNIT_BYTES, fetch->skip);
	u32 end = min((index + 1) * BH_UNIT_BYTES, fetch->skip + fetch->length);
	u32 place = fetch->page_offset + start - fetch->skip;
	u64 number = fetch->first_number + index;
	int error;

	if (bulkhead_unit_checksum(request, position, unit) != kit->checksums[index])
		return -EBADMSG;
	if (end - start == BH_UNIT_BYTES && !offset_in_page(place) &&
	    bulkhead_cipher_is_one_pass(kit->cipher))
		return bulkhead_decrypt(kit->cipher, number, unit, fetch->pages[place / PAGE_SIZE]);
	error = bulkhead_decrypt(kit->cipher, number, unit, unit);
	if (!error)
		copy_out(fetch, place, page_address(unit) + offset_in_page(start), end - start);
	return error;
}

static int run_fetch(struct bulkhead_job *job, struct bulkhead_connection *connection,
		     struct bulkhead_kit *kit)
{
	struct fetch *fetch = container_of(job, struct fetch, job);
	u32 count = le32_to_cpu(job->route.request.unit_count);
	const struct bulkhead_question question = {
		.route = &job->route,
		.silence_ms = fetch->silence_ms,
		.checksums = kit->checksums,
	};
	int result = bulkhead_cipher_set_key(kit->cipher, fetch->key);

	if (!result)
		result = bulkhead_connection_ask(connection, kit->cipher, &question);
	/* A few at a time, so that they are still in the processor's cache when they are used. */
	for (u32 first = 0; !result && first < count; first += BULKHEAD_KIT_UNITS) {
		u32 batch = min(count - first, BULKHEAD_KIT_UNITS);

		result = bulkhead_connection_receive(connection, kit->units, batch);
		for (u32 i = 0; !result && i < batch; i++)
			result = deliver(fetch, kit, first + i, kit->units[i].bv_page);
	}
	return result;
}

static void end_fetch(struct bulkhead_job *job, int result)
{
	struct fetch *fetch = container_of(job, struct fetch, job);
	void (*done)(void *context, int result) = fetch->done;
	void *context = fetch->context;

	if (!result)
		bulkhead_throttle_pass(bulkhead_links_throttle(fetch->session->links),
				       fetch->length);
	bulkhead_count(fetch->session, result ? BULKHEAD_READ_FAILED : BULKHEAD_READ_KERNEL,
		       fetch->length);
	kfree_sensitive(fetch);
	done(context, result > 0 ? -EREMOTEIO : result);
}

/* Narrows the piece to the units that hold the fetch's bytes, which start at `from`. */
static void aim(struct fetch *fetch, const struct bh_kernel_piece *piece, u32 from)
{
	struct bh_wire_request *request = &fetch->job.route.request;
	u32 units_before = (piece->skip + from) / BH_UNIT_BYTES;

	fetch->job.route = piece->route;
	memcpy(fetch->key, piece->key, sizeof(fetch->key));
	fetch->first_number = (u64)piece->first_number + units_before;
	fetch->skip = (piece->skip + from) % BH_UNIT_BYTES;
	request->first_unit = cpu_to_le32(piece->first_unit + units_before);
	request->unit_count = cpu_to_le32(DIV_ROUND_UP(fetch->skip + fetch->length, BH_UNIT_BYTES));
	request->table_crc = 0;
}

int bulkhead_fetch(struct bulkhead_session *session, const struct bh_kernel_piece *piece, u32 from,
		   u32 length, struct page **pages, u32 page_offset, u32 silence_ms,
		   void (*done)(void *context, int result), void *context)
{
	u32 page_count = DIV_ROUND_UP(page_offset + length, PAGE_SIZE);
	struct fetch *fetch;
	int error = -ENOMEM;

	if (WARN_ON_ONCE(!length || (u64)from + length > piece->length || page_offset >= PAGE_SIZE))
		return -EINVAL;
	fetch = kzalloc(struct_size(fetch, pages, page_count), GFP_NOFS);
	if (fetch) {
		fetch->job.run = run_fetch;
		fetch->job.end = end_fetch;
		fetch->session = session;
		fetch->done = done;
		fetch->context = context;
		fetch->silence_ms = silence_ms;
		fetch->length = length;
		fetch->page_offset = page_offset;
		memcpy(fetch->pages, pages, flex_array_size(fetch, pages, page_count));
		aim(fetch, piece, from);
		error = bulkhead_links_submit(session->links, &fetch->job);
	}
	if (error) {
		bulkhead_count(session, BULKHEAD_READ_FAILED, length);
		kfree_sensitive(fetch);
	}
	return error;
}
