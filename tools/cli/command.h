/* The command line: its words and options, and the function behind each command. */
#pragma once

#include "common/error.h"

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum bh_option {
    BH_OPTION_SERVERS,
    BH_OPTION_MDS,
    BH_OPTION_LISTEN,
    BH_OPTION_TARGETS,
    BH_OPTION_ADMIN,
    BH_OPTION_OUT,
    BH_OPTION_STORAGESET,
    BH_OPTION_EC,
    BH_OPTION_QUOTA,
    BH_OPTION_CIPHER,
    BH_OPTION_OWNER,
    BH_OPTION_MODE,
    BH_OPTION_TRANSPORT,
    BH_OPTION_READ_ONLY,
    BH_OPTION_SUBDIRECTORY,
    BH_OPTION_COMMIT_ON_CLOSE,
    BH_OPTION_KEY_FILE,
    BH_OPTION_FOREGROUND,
    BH_OPTION_TAKE_OVER,
    BH_OPTION_PID_FILE,
    BH_OPTION_GUARD,
    BH_OPTION_KERNEL,
    BH_OPTION_METRICS,
    BH_OPTION_MAX_BANDWIDTH,
    BH_OPTION_MIN_BANDWIDTH,
    BH_OPTION_MAX_IOPS,
    BH_OPTION_MIN_IOPS,
    BH_OPTION_MAX_METADATA_OPS,
    BH_OPTION_MIN_METADATA_OPS,
    BH_OPTION_WEIGHT,
    BH_OPTION_DEFAULT_MAX_BANDWIDTH,
    BH_OPTION_DEFAULT_MAX_IOPS,
    BH_OPTION_DEFAULT_MAX_METADATA_OPS,
    BH_OPTION_BANDWIDTH,
    BH_OPTION_IOPS,
    BH_OPTION_METADATA_OPS,
    BH_OPTION_FORCE,
    BH_OPTION_RACK,
    BH_OPTION_TOKEN,
    BH_OPTION_EXPIRES,
    BH_OPTION_MEMBERS,
    BH_OPTION_DEEP,
    BH_OPTION_WAIT,
    BH_OPTION_TIMEOUT,
    BH_OPTION_LIBRARY,
    BH_OPTION_WORKLOADS,
    BH_OPTION_SIZE,
    BH_OPTION_FILES,
    BH_OPTION_THREADS,
    BH_OPTION_BLOCK_SIZE,
    BH_OPTION_DEPTH,
    BH_OPTION_DURATION,
    BH_OPTION_SEED,
    BH_OPTION_KEY,
    BH_OPTION_PASSPHRASE_FILE,
    BH_OPTION_KEEP_KEY,
    BH_OPTION_CONFIRM,
    BH_OPTION_QUOTA_INODES,
    BH_OPTION_PROTECT,
    BH_OPTION_AUDIT_OPENS,
    BH_OPTION_LABEL,
    BH_OPTION_ROOT_SQUASH,
    BH_OPTION_ROLE,
    BH_OPTION_TENANT,
    BH_OPTION_VOLUME,
    BH_OPTION_PASSWORD_FILE,
    BH_OPTION_VLAN,
    BH_OPTION_SUBNET,
    BH_OPTION_SERVER_RANGE,
    BH_OPTION_SINCE,
    BH_OPTION_UNTIL,
    BH_OPTION_PUBLIC_KEY,
    BH_OPTION_NEW_PASSPHRASE_FILE,
    BH_OPTION_LIMIT,
    BH_OPTION_CHAIN,
    BH_OPTION_RETENTION_DAYS,
    BH_OPTION_WRITE_ONCE,
    BH_OPTION_RETENTION,
    BH_OPTION_SNAPSHOT_SCHEDULE,
    BH_OPTION_ABANDONED_AFTER,
    BH_OPTION_RECLAIM_AFTER,
    BH_OPTION_ABANDONED,
    BH_OPTION_ALL,
    BH_OPTION_SNAPSHOTS,
    BH_OPTION_BY,
    BH_OPTION_SORT,
    BH_OPTION_INTERVAL,
    BH_OPTION_TIMES,
    BH_OPTION_WRITER,
    BH_OPTION_STORM,
    BH_OPTION_RATE,
    BH_OPTION_VERIFY,
    BH_OPTION_REPLACE,
    BH_OPTION_FILES_FROM,
    BH_OPTION_NULL,
    BH_OPTION_METADATA_ONLY,
    BH_OPTION_TENANT_ID,
    BH_OPTION_FINAL,
    BH_OPTION_CSV,
    BH_OPTION_JSON,
    BH_OPTION_CONFIG,
    BH_OPTION_HELP,
    BH_OPTION_VERSION,
    BH_OPTION_COUNT,
};

typedef unsigned __int128 bh_option_set;
#define BH_OPTION_BIT(name) ((bh_option_set)1 << BH_OPTION_##name)
_Static_assert(BH_OPTION_COUNT <= 8 * sizeof(bh_option_set), "each option is a bit of the set");

struct bh_option_spec {
    const char *name;
    const char *value; /* what help calls it; NULL if the option takes none */
    const char *help;
};

/* One use of the program. Its strings belong to argv. */
struct bh_call {
    const struct bh_command *command;    /* NULL if only help or the version is wanted */
    const char *noun;                    /* may be NULL */
    GPtrArray *arguments;                /* those after the command's own words */
    const char *option[BH_OPTION_COUNT]; /* NULL if not given; "" if it takes no value */
};

typedef int bh_command_function(const struct bh_call *call, struct bh_error *error);

struct bh_command {
    const char *noun;
    const char *verb; /* NULL for a command of one word */
    const char *arguments;
    unsigned least_arguments;
    unsigned most_arguments;
    bh_option_set required_options;
    bh_option_set other_options;
    bh_command_function *run;
    const char *summary;
};

extern const struct bh_option_spec bh_options[BH_OPTION_COUNT];
/* Ends with a NULL noun. */
const struct bh_command *bh_commands(void);

/* Has no effect outside `call`, which must be cleared after a failure too. */
int bh_call_parse(int argc, char **argv, struct bh_call *call, struct bh_error *error);
int bh_command_run(const struct bh_call *call, struct bh_error *error);
void bh_call_clear(struct bh_call *call);

/* NULL if there are not that many. */
const char *bh_call_argument(const struct bh_call *call, unsigned index);

/* For the command if there is one, else for the noun's commands, else for all. */
void bh_help_print(const struct bh_call *call);
/* "bulkhead NOUN VERB ARGUMENTS" with the required options, for g_free. */
char *bh_help_usage(const struct bh_command *command);

bh_command_function bh_run_local_up, bh_run_local_down, bh_run_mount;
bh_command_function bh_run_tenant_create, bh_run_tenant_list, bh_run_tenant_show, bh_run_tenant_set,
    bh_run_tenant_delete;
bh_command_function bh_run_credential_list, bh_run_credential_show, bh_run_credential_revoke,
    bh_run_credential_renew;
bh_command_function bh_run_volume_create, bh_run_volume_list, bh_run_volume_show, bh_run_volume_set,
    bh_run_volume_clone, bh_run_volume_delete, bh_run_volume_credential;
bh_command_function bh_run_client_list, bh_run_client_evict, bh_run_client_upgrade;
bh_command_function bh_run_bench, bh_run_doctor;
