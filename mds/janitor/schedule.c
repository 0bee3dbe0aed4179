#include "mds/janitor/schedule.h"

#include "common/duration.h"

#include <glib.h>
#include <string.h>
#include <time.h>

static char *prefix_of(const Bh__SnapshotRule *rule)
{
    g_autofree char *period = bh_duration_format(rule->every_sec);
    return g_strconcat("auto-", period, "-", NULL);
}

char *bh_schedule_name(const Bh__SnapshotRule *rule, int64_t now_sec)
{
    char stamp[32] = "";
    struct tm utc;
    if (gmtime_r(&(time_t){now_sec}, &utc))
        strftime(stamp, sizeof stamp, "%Y%m%dt%H%M%Sz", &utc);
    g_autofree char *prefix = prefix_of(rule);
    return g_strconcat(prefix, stamp, NULL);
}

int64_t bh_schedule_period(const Bh__SnapshotRule *rule, int64_t now_sec)
{
    return now_sec / (int64_t)rule->every_sec;
}

int64_t bh_schedule_next_sec(const Bh__SnapshotRule *rule, int64_t now_sec)
{
    return (bh_schedule_period(rule, now_sec) + 1) * (int64_t)rule->every_sec;
}

bool bh_schedule_is_due(const Bh__SnapshotRule *rule, const Bh__MemberReply *listing,
                        int64_t now_sec)
{
    int64_t next_sec = bh_schedule_next_sec(rule, now_sec);
    g_autofree char *first = bh_schedule_name(rule, next_sec - (int64_t)rule->every_sec);
    g_autofree char *last = bh_schedule_name(rule, next_sec - 1);
    for (size_t i = 0; i < listing->n_members; i++) {
        const Bh__MemberInfo *member = listing->members[i];
        if (member->scheduled && strcmp(member->name, first) >= 0 &&
            strcmp(member->name, last) <= 0)
            return false;
    }
    return true;
}

static bool belongs(const Bh__MemberInfo *member, const char *prefix)
{
    return member->scheduled && g_str_has_prefix(member->name, prefix);
}

size_t bh_schedule_surplus(const Bh__SnapshotRule *rule, const Bh__MemberReply *listing)
{
    g_autofree char *prefix = prefix_of(rule);
    size_t count = 0;
    for (size_t i = 0; i < listing->n_members; i++)
        count += belongs(listing->members[i], prefix);
    return count - MIN(count, rule->keep);
}

size_t bh_schedule_drops(const Bh__SnapshotRule *rule, const Bh__MemberReply *listing,
                         const Bh__MemberInfo **drops, size_t most)
{
    g_autofree char *prefix = prefix_of(rule);
    size_t count = 0;
    for (size_t i = 0, left = bh_schedule_surplus(rule, listing); left && count < most; i++) {
        const Bh__MemberInfo *member = listing->members[i];
        if (!belongs(member, prefix))
            continue;
        left--;
        if (!member->clients)
            drops[count++] = member;
    }
    return count;
}
