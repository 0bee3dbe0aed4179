/* Bugs in the real logic are planted here, with the linker's --wrap. The rest are in the glue. */
#include "tests/sim/flaws.h"

#include "client/core/lease.h"
#include "mds/family/lease_state.h"

const struct flaw_test flaw_tests[FLAWS] = {
    [NO_FLAW] = {"none", NO_VIOLATION, false},
    [RECALL_SKIPS_COMMIT] = {"recall-skips-commit", WRONG_RESULT, false},
    [RECALL_KEEPS_PAGES] = {"recall-keeps-pages", WRONG_RESULT, false},
    [RECALL_KEEPS_ATTR] = {"recall-keeps-attr", WRONG_RESULT, false},
    [RECALL_KEEPS_NAMES] = {"recall-keeps-names", WRONG_RESULT, false},
    [RELEASE_IGNORES_SERIAL] = {"release-ignores-serial", CONFLICTING_LEASES, false},
    [RELEASE_FORGETS_OPEN] = {"release-forgets-open", PURGED_WHILE_OPEN, false},
    [CLIENT_IGNORES_TERM] = {"client-ignores-term", WRONG_RESULT, false},
    [CLIENT_SKIPS_RESEND] = {"client-skips-resend", STUCK, false},
    [SYNC_HIDES_LOSS] = {"sync-hides-loss", SYNC_LIED, false},
    [MDS_SKIPS_GRACE] = {"mds-skips-grace", CONFLICTING_LEASES, false},
    [MDS_REPEATS_COMMIT] = {"mds-repeats-commit", APPLIED_WRONGLY, false},
    [RENAME_TRUSTS_TWO_LOOKUPS] = {"rename-trusts-two-lookups", WRONG_RESULT, true},
    [REMOVED_FILE_KEEPS_ATTR] = {"removed-file-keeps-attr", WRONG_RESULT, true},
    [JOIN_OUTLIVES_TIMEOUT] = {"join-outlives-timeout", EVICTED_WRONGLY, true},
    /* No bugs: each withdraws one allowance, which shows that it is still needed. */
    [STRICT_OWN_CALLS] = {"strict-own-calls", WRONG_RESULT, false},
    [STRICT_OPERATOR] = {"strict-operator", CONFLICTING_LEASES, false},
};

/* NOLINTBEGIN(clang-diagnostic-reserved-identifier): the linker chooses these names. */

__typeof__(bh_lease_next_step) __real_bh_lease_next_step, __wrap_bh_lease_next_step;
__typeof__(bh_lease_release) __real_bh_lease_release, __wrap_bh_lease_release;
__typeof__(bh_leases_release) __real_bh_leases_release, __wrap_bh_leases_release;
__typeof__(bh_term_left_ms) __real_bh_term_left_ms, __wrap_bh_term_left_ms;

enum bh_recall_step __wrap_bh_lease_next_step(const struct bh_lease *lease,
                                              const struct bh_dependants *dependants)
{
    struct bh_dependants heeded = *dependants;
    heeded.uncommitted &= sim.flaw != RECALL_SKIPS_COMMIT;
    heeded.clean_pages &= sim.flaw != RECALL_KEEPS_PAGES;
    heeded.outer_attr &= sim.flaw != RECALL_KEEPS_ATTR;
    heeded.outer_names &= sim.flaw != RECALL_KEEPS_NAMES;
    return __real_bh_lease_next_step(lease, &heeded);
}

Bh__Lease __wrap_bh_lease_release(struct bh_lease *lease, uint64_t ino, bool open)
{
    return __real_bh_lease_release(lease, ino, open && sim.flaw != RELEASE_FORGETS_OPEN);
}

void __wrap_bh_leases_release(struct bh_leases *leases, uint64_t client, const Bh__Lease *kept)
{
    Bh__Lease taken = *kept;
    const struct bh_lease_holder *holder =
        g_hash_table_lookup(bh_lease_client(leases, client)->holders, &kept->ino);
    if (holder && sim.flaw == RELEASE_IGNORES_SERIAL)
        taken.serial = holder->serial;
    __real_bh_leases_release(leases, client, &taken);
}

uint64_t __wrap_bh_term_left_ms(const struct bh_term *term, uint64_t now_ms)
{
    if (term->until_ms && sim.flaw == CLIENT_IGNORES_TERM)
        return term->length_ms;
    return __real_bh_term_left_ms(term, now_ms);
}

/* NOLINTEND(clang-diagnostic-reserved-identifier) */
