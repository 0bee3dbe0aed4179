/*
 * A store, lent by its replica to the thread that serves the family. The borrower lets nothing out
 * until its ticket is released. Any thread may call.
 */
#pragma once

#include "mds/replica/replica.h"
#include "mds/store/store.h"

/* Called on the borrower's threads. None may wait. */
struct bh_lender {
    void (*written)(void *context, GBytes *entry);
    void (*want)(void *context, uint64_t decided_ms);
    void (*failed)(void *context); /* the store has stopped */
    void (*returned)(void *context);
};

struct bh_loan;

/* For the lender. */

struct bh_loan *bh_loan_new(struct bh_store *store, uint64_t epoch, const struct bh_lender *lender,
                            void *context);
/* Once it is returned. */
void bh_loan_free(struct bh_loan *loan);
void bh_loan_publish(struct bh_loan *loan, struct bh_release release);
bool bh_loan_in_grace(const struct bh_loan *loan);
/* Nothing is released from now on, and waits end. */
void bh_loan_end(struct bh_loan *loan);

/* For the borrower. */

struct bh_loan_ticket {
    uint64_t index;
    uint64_t decided_ms;
};

/* With `waits`, each bh_store_sync also waits for its release, and fails if the loan ends. */
struct bh_store *bh_loan_store(struct bh_loan *loan, bool waits);
/* While it is so, the family does not move merely to spread the load. */
void bh_loan_set_grace(struct bh_loan *loan, bool in_grace);
/* Covers all that the borrower has read or synced so far. */
struct bh_loan_ticket bh_loan_ticket(const struct bh_loan *loan);
/* If not, `wake`, which may be NULL and must not wait, is called once when that may change. */
bool bh_loan_released(struct bh_loan *loan, struct bh_loan_ticket ticket, void (*wake)(void *),
                      void *context);
/* False if the loan ends first. */
bool bh_loan_wait(struct bh_loan *loan, struct bh_loan_ticket ticket);
void bh_loan_wait_for_end(struct bh_loan *loan);
/* The borrower's last call. */
void bh_loan_return(struct bh_loan *loan);
