/* A newcomer lists, reads and stores, and the real rules say when it is done. */
#include "tests/sim_cluster/storage.h"

#define WAIT_MS 40 /* for each round of answers; later ones count as none */

/* A LIST, or reads of one slot's shards, and then the answer. */
struct question {
    struct node *asker;
    uint32_t group;
    uint32_t attempt;
    bool reads;
    uint64_t target;
    uint32_t slot;
    bool former;
    uint64_t map_epoch;
    uint64_t fence_epoch;
    bool whole; /* it also vouches for what it leaves out */
    struct chunk_set chunks;
};

static void take_answer(void *host, void *payload)
{
    const struct question *answer = payload;
    struct rebuild *rebuild = &((struct node *)host)->rebuilds[answer->group];
    if (!rebuild->running || answer->attempt != rebuild->attempt)
        return;
    struct bh_answers *answers = answer->reads ? &rebuild->read : &rebuild->listed;
    *(answer->former ? &answers->formers : &answers->holders) |= answer->whole << answer->slot;
    for (uint32_t chunk = 0; (chunk = set_next(&answer->chunks, chunk));) {
        if (answer->reads)
            set_add(&rebuild->found[answer->slot], chunk);
        else if (storage.chunks[chunk].slots >> rebuild->slot & 1)
            set_add(&rebuild->wanted, chunk);
    }
}

static void take_question(void *host, void *payload)
{
    struct node *node = host;
    struct question *question = payload;
    const struct target *target = &node->target;
    uint32_t group = question->group;
    if (question->target != target->id)
        return;
    uint64_t oldest = node_oldest_write(node, group);
    if (question->reads) {
        question->whole = bh_rules_may_deny_shard(&node->live[group], question->map_epoch);
    } else if (bh_rules_may_list(&node->live[group], &target->stored[group], oldest,
                                 question->map_epoch, question->fence_epoch) == BH_WIRE_OK) {
        question->whole = true;
    } else {
        sim.seen[SAW_LISTING_AWAITED_DRAIN] += oldest < question->fence_epoch;
        return;
    }
    for (uint32_t chunk = 0; (chunk = set_next(&target->chunks, chunk));) {
        if (storage.chunks[chunk].group == group &&
            (!question->reads || target->shards[chunk][question->slot]))
            set_add(&question->chunks, chunk);
    }
    net_send(host, &question->asker->host, take_answer, question, sizeof *question);
}

static void ask_all(struct node *node, uint32_t group, bool reads, handler *next)
{
    struct rebuild *rebuild = &node->rebuilds[group];
    struct question question = {.asker = node,
                                .group = group,
                                .attempt = ++rebuild->attempt,
                                .reads = reads,
                                .map_epoch = rebuild->view.map_epoch,
                                .fence_epoch = rebuild->view.fence_epoch};
    for (uint32_t i = 0; i < 2 * storage.width; i++) {
        const struct bh_slot_view *place = &rebuild->view.slots[i / 2];
        question.slot = i / 2;
        question.former = i % 2;
        question.target = question.former ? place->former : place->holder_lost ? 0 : place->holder;
        if (question.target)
            net_send(&node->host, &storage.owners[question.target]->host, take_question, &question,
                     sizeof question);
    }
    host_after(&node->host, WAIT_MS + (sim.stormy && sim_one_in(4) ? sim_duration(3000) : 0), next,
               &group, sizeof group);
}

static bool lacks(const struct node *node, const struct rebuild *rebuild, uint32_t chunk)
{
    return !node->target.shards[chunk][rebuild->slot] && !set_has(&node->dead, chunk);
}

static bool can_make(const struct rebuild *rebuild, uint32_t chunk)
{
    uint32_t count = 0;
    for (uint32_t slot = 0; slot < storage.width; slot++)
        count += set_has(&rebuild->found[slot], chunk);
    return count >= storage.chunks[chunk].data_shards ||
           set_has(&rebuild->found[rebuild->slot], chunk);
}

static void conclude(void *host, void *group)
{
    struct node *node = host;
    struct rebuild *rebuild = &node->rebuilds[*(uint32_t *)group];
    struct bh_answers both = {rebuild->listed.holders & rebuild->read.holders,
                              rebuild->listed.formers & rebuild->read.formers};
    bool finished = bh_rules_listings_suffice(&rebuild->view, rebuild->slot, rebuild->listed);
    for (uint32_t chunk = 0; finished && (chunk = set_next(&rebuild->wanted, chunk));) {
        finished = !lacks(node, rebuild, chunk) ||
                   (!can_make(rebuild, chunk) &&
                    bh_rules_loss_is_final(&rebuild->view, storage.chunks[chunk].slots, both));
    }
    sim_trace("%s, group %u, map %" PRIu64 ": slots %x and formers %x listed, %x and %x read%s",
              node->host.name, *(uint32_t *)group, rebuild->view.map_epoch, rebuild->listed.holders,
              rebuild->listed.formers, rebuild->read.holders, rebuild->read.formers,
              finished ? "; finished" : "");
    if (finished)
        rebuild->finished_epoch = rebuild->view.slots[rebuild->slot].rebuild_epoch;
    rebuild->running = false;
}

static void store(void *host, void *group)
{
    struct node *node = host;
    struct rebuild *rebuild = &node->rebuilds[*(uint32_t *)group];
    rebuild->attempt++;
    for (uint32_t chunk = 0; (chunk = set_next(&rebuild->wanted, chunk));) {
        if (lacks(node, rebuild, chunk) && can_make(rebuild, chunk))
            node_write(node, &(struct shard_write){.target = node->target.id,
                                                   .map_epoch = rebuild->view.map_epoch,
                                                   .chunk = chunk,
                                                   .slot = rebuild->slot});
    }
    host_after(host, WAIT_MS, conclude, group, sizeof(uint32_t));
}

static void read_shards(void *host, void *group)
{
    ask_all(host, *(uint32_t *)group, true, store);
}

void node_rebuild(struct node *node, uint32_t group)
{
    struct rebuild *rebuild = &node->rebuilds[group];
    for (uint32_t i = 0; !rebuild->running && i < storage.width; i++) {
        const struct bh_repair_slot *slot = &node->map->slots[group][i];
        if (slot->target != node->target.id || !slot->epoch ||
            slot->epoch == rebuild->finished_epoch)
            continue;
        *rebuild = (struct rebuild){.attempt = rebuild->attempt,
                                    .running = true,
                                    .view = map_view(node->map, group),
                                    .slot = i};
        ask_all(node, group, false, read_shards);
    }
}
