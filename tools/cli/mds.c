#include "tools/cli/mds.h"

#include "common/address.h"
#include "common/clock.h"
#include "tools/cli/describe.h"
#include "tools/cli/fleet.h"
#include "tools/cli/report.h"
#include "tools/cli/rest.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_WAIT_SEC 3600
#define MAX_WAIT_SEC 604800
#define POLL_MS 100

static const struct bh_column columns[] = {
    {"address", "MDS"},
    {"up", "UP"},
    {"state", "STATE"},
    {"primaries", "PRIMARIES"},
    {"copies", "COPIES"},
    {"release", "RELEASE"},
    {0},
};

bool bh_mds_is_alone(const json_t *survey)
{
    return bh_row_with(json_object_get(survey, "mds"), "state", "alone");
}

int bh_mds_survey(struct bh_admin *admin, json_t **survey, struct bh_error *error)
{
    int rc = bh_rest_pages(admin, "/v1/mds", survey, error);
    /* A lone MDS may not know by which address it is reached. */
    if (rc == 0 && bh_mds_is_alone(*survey))
        bh_put_text(json_array_get(json_object_get(*survey, "mds"), 0), "address",
                    bh_rest_latest(admin));
    return rc;
}

const json_t *bh_mds_find(const json_t *survey, const char *address)
{
    return bh_row_with(json_object_get(survey, "mds"), "address", address);
}

static void warn_of_faults(const json_t *survey)
{
    if (*bh_text_of(survey, "etcd_fault"))
        bh_report_warning("nothing can fail over, and this may be out of date: %s",
                          bh_text_of(survey, "etcd_fault"));
    if (bh_number_of(survey, "short_families"))
        bh_report_warning("%" PRIu64 " of %" PRIu64
                          " families (the volumes and the realm) have too few copies in "
                          "sync: wait, or start the MDS that are down",
                          bh_number_of(survey, "short_families"), bh_number_of(survey, "families"));
}

/* One that has never started is not listed, but the config has it, if perhaps by another name. */
static int check_ready(const struct bh_admin *admin, const json_t *survey, struct bh_error *error)
{
    const json_t *members = json_object_get(survey, "mds");
    if (*bh_text_of(survey, "etcd_fault"))
        return bh_fail(error, -EAGAIN, "%s", bh_text_of(survey, "etcd_fault"));
    for (size_t i = 0; i < json_array_size(members); i++) {
        const char *address = bh_text_of(json_array_get(members, i), "address");
        if (!bh_flag_of(bh_mds_find(survey, address), "up"))
            return bh_fail(error, -EAGAIN, "the MDS at %s is down: start it, or see its log",
                           address);
    }
    g_auto(GStrv) expected = bh_address_split(admin->settings.mds);
    for (size_t i = 0; json_array_size(members) < g_strv_length(expected) && expected[i]; i++) {
        if (!bh_mds_find(survey, expected[i]))
            return bh_fail(error, -EAGAIN,
                           "the MDS at %s has not joined: start it, or take it out of 'mds' in %s",
                           expected[i], admin->settings.path);
    }
    if (bh_number_of(survey, "short_families") ||
        (!bh_mds_is_alone(survey) && !bh_number_of(survey, "families")))
        return bh_fail(error, -EAGAIN, "the MDS are not yet in sync: wait, or see their logs");
    return 0;
}

int bh_run_mds_list(const struct bh_call *call, struct bh_error *error)
{
    struct bh_wait wait;
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) survey = NULL;
    int rc = bh_wait_open(call, &wait, error);
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc < 0)
        return rc;
    do {
        g_clear_pointer(&survey, json_decref);
        rc = bh_mds_survey(&admin, &survey, error);
        if (rc == 0 && call->option[BH_OPTION_WAIT])
            rc = check_ready(&admin, survey, error);
    } while (call->option[BH_OPTION_WAIT] && bh_wait_again(&wait, rc, error));
    if (rc < 0)
        return rc;
    bh_report_list(call, json_object_get(survey, "mds"), columns);
    warn_of_faults(survey);
    return 0;
}

/* Of the realm, if `volume` is NULL. */
static int show_placement(const struct bh_call *call, struct bh_admin *admin, const char *volume,
                          json_t *survey, struct bh_error *error)
{
    g_autofree char *path = NULL;
    g_autoptr(json_t) placement = volume ? NULL : json_copy(survey);
    int rc = volume ? bh_admin_volume_path(volume, "/placement", &path, error) : 0;
    if (rc == 0 && volume)
        rc = bh_rest_call(admin, "GET", path, NULL, &placement, error);
    if (rc < 0)
        return rc;
    if (bh_mds_is_alone(survey)) {
        const char *lone = bh_rest_latest(admin);
        json_decref(placement);
        placement = json_pack("{ss s[s]}", "primary", lone, "in_sync", lone);
    }
    json_object_del(placement, "mds");
    bh_report_object(call, placement);
    return 0;
}

static int no_member(const char *address, struct bh_error *error)
{
    return bh_fail(error, -ENOENT, "there is no MDS at %.262s: see 'bulkhead mds list'", address);
}

int bh_run_mds_show(const struct bh_call *call, struct bh_error *error)
{
    const char *word = bh_call_argument(call, 0);
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) survey = NULL;
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = bh_mds_survey(&admin, &survey, error);
    if (rc < 0)
        return rc;
    if (!word || strchr(word, '/'))
        return show_placement(call, &admin, word, survey, error);
    const json_t *member = bh_mds_find(survey, word);
    if (!member)
        return no_member(word, error);
    bh_report_object(call, member);
    return 0;
}

/*
 * Any MDS carries out a change, so a copy left with a slow one could undo a later command. The
 * survey finds one that answers, and only if that one then dies is the change made at another.
 */
static int change(struct bh_admin *admin, const char *method, const char *path, const json_t *body,
                  json_t **reply, struct bh_error *error)
{
    g_autoptr(json_t) survey = NULL;
    int rc = bh_mds_survey(admin, &survey, error);
    admin->single_copy = true;
    if (rc == 0)
        rc = bh_rest_call(admin, method, path, body, reply, error);
    admin->single_copy = false;
    return rc;
}

static int set_state(struct bh_admin *admin, const char *address, const char *state,
                     struct bh_error *error)
{
    g_autofree char *path = bh_rest_path("/v1/mds/%s", address);
    g_autoptr(json_t) body = json_pack("{ss}", "state", state);
    int rc = change(admin, "PATCH", path, body, NULL, error);
    return rc == -ENOENT && admin->reply_lost && g_str_equal(state, "removed") ? 0 : rc;
}

/* -EBUSY while the MDS still has what `state` takes from it. */
static int check_relieved(struct bh_admin *admin, const char *address, const char *state,
                          struct bh_error *error)
{
    g_autoptr(json_t) survey = NULL;
    int rc = bh_mds_survey(admin, &survey, error);
    if (rc != 0)
        return rc;
    if (*bh_text_of(survey, "etcd_fault"))
        return bh_fail(error, -EBUSY, "%s", bh_text_of(survey, "etcd_fault"));
    const json_t *member = bh_mds_find(survey, address);
    if (!member)
        return no_member(address, error);
    if (!g_str_equal(bh_text_of(member, "state"), state))
        return bh_fail(error, -ECANCELED,
                       "another command has made the MDS at %s %s: run this again if it should win",
                       address, bh_text_of(member, "state"));
    bool leaving = g_str_equal(state, "leaving");
    const char *burden = leaving ? "copies" : "primaries";
    if (bh_number_of(member, burden))
        return bh_fail(error, -EBUSY,
                       "the MDS at %s still has %" PRIu64
                       " %s, and goes on giving them up: see 'bulkhead "
                       "mds list', and run this again",
                       address, bh_number_of(member, burden), burden);
    return leaving ? set_state(admin, address, "removed", error) : 0;
}

static int relieve(const struct bh_call *call, const char *state, struct bh_error *error)
{
    const char *address = bh_call_argument(call, 0);
    const char *timeout = call->option[BH_OPTION_TIMEOUT];
    uint64_t wait_sec = DEFAULT_WAIT_SEC;
    g_auto(bh_admin_t) admin = {0};
    int rc =
        timeout ? bh_spelling_number("--timeout", timeout, 0, MAX_WAIT_SEC, &wait_sec, error) : 0;
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    if (rc == 0)
        rc = set_state(&admin, address, state, error);
    if (rc < 0)
        return rc;
    uint64_t deadline_ms = bh_now_ms() + wait_sec * 1000;
    while ((rc = check_relieved(&admin, address, state, error)) == -EBUSY &&
           bh_now_ms() < deadline_ms)
        g_usleep(POLL_MS * G_TIME_SPAN_MILLISECOND);
    return rc;
}

int bh_run_mds_handover(const struct bh_call *call, struct bh_error *error)
{
    int rc = relieve(call, "standby", error);
    if (rc == 0)
        printf("The MDS at %s is the primary of nothing. Undo this with 'bulkhead mds resume'.\n",
               bh_call_argument(call, 0));
    return rc;
}

int bh_run_mds_remove(const struct bh_call *call, struct bh_error *error)
{
    int rc = relieve(call, "leaving", error);
    if (rc == 0)
        printf("Removed the MDS at %s. Stop it, delete its directory, and take it out of the "
               "'mds' lists.\n",
               bh_call_argument(call, 0));
    return rc;
}

int bh_run_mds_resume(const struct bh_call *call, struct bh_error *error)
{
    g_auto(bh_admin_t) admin = {0};
    int rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    return rc < 0 ? rc : set_state(&admin, bh_call_argument(call, 0), "active", error);
}

int bh_run_mds_rebuild(const struct bh_call *call, struct bh_error *error)
{
    uint64_t members = 0;
    g_auto(bh_admin_t) admin = {0};
    g_autoptr(json_t) reply = NULL;
    int rc = bh_spelling_number("--members", call->option[BH_OPTION_MEMBERS], 1,
                                BH_ADDRESS_LIST_MAX, &members, error);
    if (rc == 0 && members == 1 && !call->option[BH_OPTION_FORCE])
        return bh_fail(error, -EPERM,
                       "--members 1 takes the best copy that is up, which may lack changes: give "
                       "the number of MDS that the realm had, or add --force");
    if (rc == 0)
        rc = bh_admin_open(&admin, call->option[BH_OPTION_CONFIG], error);
    g_autoptr(json_t) body = json_pack("{sI}", "members", (json_int_t)members);
    if (rc == 0)
        rc = change(&admin, "POST", "/v1/mds/rebuild", body, &reply, error);
    if (rc == 0)
        printf("Wrote the records of %" PRIu64 " families. etcd now has %" PRIu64 ".\n",
               bh_number_of(reply, "rebuilt"), bh_number_of(reply, "families"));
    return rc;
}
