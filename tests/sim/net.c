#include "tests/sim/net.h"

#include "tests/sim/fiber.h"

static GPtrArray *connections;
static uint32_t usual_delay_ms;

void message_add(struct message *message, struct item item)
{
    bh_assert(message->item_count < MESSAGE_ITEMS);
    message->items[message->item_count++] = item;
}

static void free_connection(void *pointer)
{
    struct connection *connection = pointer;
    g_queue_clear_full(&connection->up.messages, g_free);
    g_queue_clear_full(&connection->down.messages, g_free);
    g_free(connection);
}

void net_start(void)
{
    connections = g_ptr_array_new_with_free_func(free_connection);
    usual_delay_ms = 1U << sim_between(0, 4);
}

void net_stop(void)
{
    g_ptr_array_unref(connections);
}

struct connection *net_connect(uint32_t host, const void *host_reader, const void *mds_reader)
{
    struct connection *connection = g_new(struct connection, 1);
    g_ptr_array_add(connections, connection);
    *connection = (struct connection){
        .host = host,
        .number = connections->len,
        .up = {.connection = connection, .end_ms = NEVER, .reader = mds_reader},
        .down = {.connection = connection, .end_ms = NEVER, .reader = host_reader},
    };
    return connection;
}

static void trace(const struct link *link, const struct message *message, const char *verb)
{
    static const char *const kinds[] = {"Attach",  "Join",    "Reassert", "Heartbeat",  "Acquire",
                                        "Upgrade", "Lookup",  "List",     "GetExtents", "Commit",
                                        "Mutate",  "Release", "Cancel",   "Reply",      "Recall"};
    static const char *const modes[] = {"none", "read", "shared", "exclusive"};
    if (!sim.tracing)
        return;
    g_autoptr(GString) text = g_string_new(kinds[message->kind]);
    if (message->id)
        g_string_append_printf(text, " #%" PRIu64, message->id);
    if (message->error)
        g_string_append_printf(text, " (%s)", g_strerror(-message->error));
    if (message->client)
        g_string_append_printf(text, " client %" PRIu64, message->client);
    for (size_t i = 0; i < message->change_count; i++)
        g_string_append_printf(text, " change %u", message->changes[i]->id);
    for (size_t i = 0; i < message->item_count; i++) {
        const struct item *item = &message->items[i];
        g_string_append_printf(text, " i%u:%s/%" PRIu64 "%s", item->ino, modes[item->mode],
                               item->serial, item->open ? "+open" : "");
    }
    const struct connection *connection = link->connection;
    sim_print("h%u %s mds (connection %u) %s %s", connection->host,
              link == &connection->up ? "->" : "<-", connection->number, verb, text->str);
}

void net_send(struct link *link, const struct message *message)
{
    trace(link, message, link->closed ? "loses" : "sends");
    if (link->closed)
        return;
    uint64_t arrival_ms = sim.now_ms + sim_between(0, usual_delay_ms * (sim_one_in(30) ? 10 : 1));
    struct message *copy = g_memdup2(message, sizeof *message);
    copy->arrival_ms = link->busy_until_ms = MAX(link->busy_until_ms, arrival_ms);
    g_queue_push_tail(&link->messages, copy);
    fiber_wake_at(link->reader, copy->arrival_ms);
}

uint64_t net_next_ms(const struct link *link)
{
    const GList *first = link->messages.head;
    return first ? ((const struct message *)first->data)->arrival_ms : link->end_ms;
}

int net_receive(struct link *link, struct message *message)
{
    if (net_next_ms(link) > sim.now_ms)
        return -EAGAIN;
    g_autofree struct message *first = g_queue_pop_head(&link->messages);
    if (!first)
        return -EPIPE;
    *message = *first;
    trace(link, message, "delivers");
    return 0;
}

static void close_link(struct link *link, uint64_t end_ms)
{
    link->closed = true;
    link->end_ms = MIN(link->end_ms, end_ms);
    fiber_wake_at(link->reader, link->end_ms);
}

static void lose_messages(struct link *link)
{
    for (struct message *message; (message = g_queue_pop_head(&link->messages)); g_free(message)) {
        trace(link, message, "loses");
        sim_saw(SAW_MESSAGE_LOST);
    }
}

void net_shut_down(struct link *outgoing)
{
    struct connection *connection = outgoing->connection;
    struct link *incoming = outgoing == &connection->up ? &connection->down : &connection->up;
    if (!outgoing->closed)
        close_link(outgoing, MAX(outgoing->busy_until_ms, sim.now_ms + usual_delay_ms));
    lose_messages(incoming);
    close_link(incoming, sim.now_ms);
}

void net_break(struct connection *connection, bool silently)
{
    struct link *links[] = {&connection->up, &connection->down};
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++) {
        lose_messages(links[i]);
        close_link(links[i], silently ? NEVER : sim.now_ms + sim_between(0, 100));
    }
}

void net_stall(struct link *link, uint64_t time_ms)
{
    link->busy_until_ms = MAX(link->busy_until_ms, sim.now_ms + time_ms);
}
