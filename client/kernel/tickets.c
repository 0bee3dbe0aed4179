#include "client/kernel/tickets.h"

void bh_tickets_init(struct bh_tickets *tickets)
{
    *tickets = (struct bh_tickets){.by_number = g_hash_table_new(g_int64_hash, g_int64_equal),
                                   .by_handle = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
    pthread_mutex_init(&tickets->lock, NULL);
}

void bh_tickets_clear(struct bh_tickets *tickets)
{
    g_hash_table_unref(tickets->by_number);
    g_hash_table_unref(tickets->by_handle);
    pthread_mutex_destroy(&tickets->lock);
}

uint64_t bh_tickets_issue(struct bh_tickets *tickets, struct bh_handle *handle, uint64_t ino)
{
    pthread_mutex_lock(&tickets->lock);
    struct bh_ticket *ticket = g_hash_table_lookup(tickets->by_handle, handle);
    if (!ticket) {
        ticket = g_new(struct bh_ticket, 1);
        *ticket = (struct bh_ticket){
            .number = ++tickets->last_number, .ino = ino, .handle = handle, .references = 1};
        g_hash_table_insert(tickets->by_number, &ticket->number, ticket);
        g_hash_table_insert(tickets->by_handle, handle, ticket);
    }
    uint64_t number = ticket->number;
    pthread_mutex_unlock(&tickets->lock);
    return number;
}

void bh_tickets_close(struct bh_tickets *tickets, struct bh_client *client,
                      struct bh_handle *handle)
{
    pthread_mutex_lock(&tickets->lock);
    struct bh_ticket *ticket = g_hash_table_lookup(tickets->by_handle, handle);
    if (ticket) {
        g_hash_table_remove(tickets->by_number, &ticket->number);
        g_hash_table_steal(tickets->by_handle, handle);
    }
    pthread_mutex_unlock(&tickets->lock);
    if (ticket)
        bh_tickets_put(tickets, client, ticket);
    else
        bh_client_close(client, handle);
}

struct bh_ticket *bh_tickets_get(struct bh_tickets *tickets, uint64_t number)
{
    pthread_mutex_lock(&tickets->lock);
    struct bh_ticket *ticket = g_hash_table_lookup(tickets->by_number, &number);
    if (ticket)
        ticket->references++;
    pthread_mutex_unlock(&tickets->lock);
    return ticket;
}

void bh_tickets_put(struct bh_tickets *tickets, struct bh_client *client, struct bh_ticket *ticket)
{
    pthread_mutex_lock(&tickets->lock);
    bool last = --ticket->references == 0;
    pthread_mutex_unlock(&tickets->lock);
    if (!last)
        return;
    bh_client_close(client, ticket->handle);
    g_free(ticket);
}
