#include "tools/cli/command_table.h"

#define QUOTAS (WITH(QUOTA) | WITH(QUOTA_INODES))
#define DEFAULT_CAPS                                                                               \
    (WITH(DEFAULT_MAX_BANDWIDTH) | WITH(DEFAULT_MAX_IOPS) | WITH(DEFAULT_MAX_METADATA_OPS))
#define QOS                                                                                        \
    (WITH(MAX_BANDWIDTH) | WITH(MIN_BANDWIDTH) | WITH(MAX_IOPS) | WITH(MIN_IOPS) |                 \
     WITH(MAX_METADATA_OPS) | WITH(MIN_METADATA_OPS) | WITH(WEIGHT))
#define OWN_SETTINGS                                                                               \
    (WITH(PROTECT) | WITH(AUDIT_OPENS) | WITH(SNAPSHOT_SCHEDULE) | WITH(ABANDONED_AFTER) |         \
     WITH(RECLAIM_AFTER) | QOS)
#define SETTINGS (QUOTAS | OWN_SETTINGS)

const struct bh_option_spec bh_options[BH_OPTION_COUNT] = {
    [BH_OPTION_SERVERS] = {"servers", "N", "storage servers to run (default 6)"},
    [BH_OPTION_MDS] = {"mds", "N|HOSTS",
                       "local up: how many metadata servers (default 1, at most 16); realm init: "
                       "their hosts, with commas between"},
    [BH_OPTION_LISTEN] = {"listen", "HOST:PORT", "where the daemon will listen"},
    [BH_OPTION_TARGETS] = {"targets", "DIR,...", "a directory on each of the node's drives"},
    [BH_OPTION_ADMIN] = {"admin", NULL,
                         "for a host that administers the realm, in place of a volume"},
    [BH_OPTION_OUT] = {"out", "FILE", "where to write it; must not exist"},
    [BH_OPTION_STORAGESET] = {"storageset", "NAME", "the StorageSet that holds the data"},
    [BH_OPTION_EC] = {"ec", "K+M", "data and parity shards, such as 4+2"},
    [BH_OPTION_QUOTA] = {"quota", "SIZE", "limit before parity, such as 10G, or none"},
    [BH_OPTION_CIPHER] = {"cipher", "C", "aes-256-xts (default), aes-256-gcm or none"},
    [BH_OPTION_OWNER] = {"owner", "UID[:GID]", "of the root directory; default: whoever runs this"},
    [BH_OPTION_MODE] = {"mode", "OCTAL", "of the root directory, such as 2775; default 755"},
    [BH_OPTION_TRANSPORT] = {"transport", "T", "tcp (default), or rdma on the first RDMA device"},
    [BH_OPTION_READ_ONLY] = {"read-only", NULL, "refuse every change"},
    [BH_OPTION_SUBDIRECTORY] = {"subdirectory", "PATH", "mount only this directory"},
    [BH_OPTION_COMMIT_ON_CLOSE] = {"commit-on-close", NULL, "make close as durable as fsync"},
    [BH_OPTION_KEY_FILE] = {"key-file", "FILE", "use this key file, which must exist"},
    [BH_OPTION_FOREGROUND] = {"foreground", NULL, "stay, and log to standard error"},
    [BH_OPTION_TAKE_OVER] = {"take-over", NULL,
                             "if the volume is mounted at PATH, serve that mount from now on"},
    [BH_OPTION_PID_FILE] = {"pid-file", "FILE", "gets the daemon's pid once the mount is served"},
    [BH_OPTION_GUARD] = {"guard", NULL,
                         "make PATH if need be, and unwritable while nothing is mounted"},
    [BH_OPTION_KERNEL] = {"kernel", NULL, "let the module bulkhead.ko carry file data"},
    [BH_OPTION_METRICS] = {"metrics", "HOST:PORT",
                           "serve /metrics here; HOST:FIRST-LAST for the first free port, or off"},
    [BH_OPTION_MAX_BANDWIDTH] = {"max-bandwidth", "SIZE",
                                 "cap on bytes a second, such as 100M, or none"},
    [BH_OPTION_MIN_BANDWIDTH] = {"min-bandwidth", "SIZE", "guarantee of bytes a second, or none"},
    [BH_OPTION_MAX_IOPS] = {"max-iops", "N", "cap on data operations a second, or none"},
    [BH_OPTION_MIN_IOPS] = {"min-iops", "N", "guarantee of data operations a second, or none"},
    [BH_OPTION_MAX_METADATA_OPS] = {"max-metadata-ops", "N",
                                    "cap on metadata operations a second, or none"},
    [BH_OPTION_MIN_METADATA_OPS] = {"min-metadata-ops", "N",
                                    "guarantee of metadata operations a second, or none"},
    [BH_OPTION_WEIGHT] = {"weight", "N",
                          "its share when volumes compete, from 1 (default) to 1000"},
    [BH_OPTION_DEFAULT_MAX_BANDWIDTH] = {"default-max-bandwidth", "SIZE",
                                         "the --max-bandwidth of each new volume, or none"},
    [BH_OPTION_DEFAULT_MAX_IOPS] = {"default-max-iops", "N",
                                    "the --max-iops of each new volume, or none"},
    [BH_OPTION_DEFAULT_MAX_METADATA_OPS] = {"default-max-metadata-ops", "N",
                                            "the --max-metadata-ops of each new volume, or none"},
    [BH_OPTION_BANDWIDTH] = {"bandwidth", "SIZE",
                             "bytes that it can serve in a second, such as 2G, or none"},
    [BH_OPTION_IOPS] = {"iops", "N", "data operations that it can serve in a second, or none"},
    [BH_OPTION_METADATA_OPS] = {"metadata-ops", "N",
                                "metadata operations that it can serve in a second, or none"},
    [BH_OPTION_FORCE] = {"force", NULL, "go ahead even though data may be lost"},
    [BH_OPTION_RACK] = {"rack", "NAME", "the failure domain that it shares with others"},
    [BH_OPTION_TOKEN] = {"token", "TOKEN",
                         "a join token; by default, or with -, it is read from standard input"},
    [BH_OPTION_EXPIRES] = {"expires", "SECONDS", "how long it can be used"},
    [BH_OPTION_MEMBERS] = {"members", "N", "how many metadata servers the realm had"},
    [BH_OPTION_DEEP] = {"deep", NULL, "read all data, not only find it"},
    [BH_OPTION_WAIT] = {"wait", NULL, "wait until it is done, and all data is fully protected"},
    [BH_OPTION_TIMEOUT] = {"timeout", "SECONDS", "fail after waiting this long"},
    [BH_OPTION_LIBRARY] = {"library", "VOLUME",
                           "use libbulkhead on this TENANT/VOLUME; PATH is inside it"},
    [BH_OPTION_WORKLOADS] =
        {"workloads", "A,B",
         "of checkpoint, weight-load, weight-map, kv-cache, data-loader (default all)"},
    [BH_OPTION_SIZE] = {"size", "SIZE", "of the checkpoint, which the reads use too (default 2G)"},
    [BH_OPTION_FILES] = {"files", "N",
                         "samples for data-loader (default 4096, or what fits --size)"},
    [BH_OPTION_THREADS] = {"threads", "N",
                           "default 8; bench: 2, and 8 for kv-cache and data-loader"},
    [BH_OPTION_BLOCK_SIZE] =
        {"block-size", "SIZE",
         "of one operation (default 4M, and 128K for kv-cache and data-loader)"},
    [BH_OPTION_DEPTH] =
        {"depth", "N",
         "bench: operations under way in a thread (default 1); du: levels to list (default 0)"},
    [BH_OPTION_DURATION] =
        {"duration", "SECONDS",
         "repeat each reading workload this long (default one pass, up to 10 s)"},
    [BH_OPTION_SEED] = {"seed", "N", "chooses the data and the order of reads (default 1)"},
    [BH_OPTION_KEY] = {"key", "REFERENCE", "the key at its provider: file:, kmip: or pkcs11:"},
    [BH_OPTION_PASSPHRASE_FILE] = {"passphrase-file", "FILE",
                                   "holds the key file's passphrase; - asks at the terminal"},
    [BH_OPTION_KEEP_KEY] = {"keep-key", NULL, "leave the key at its provider"},
    [BH_OPTION_CONFIRM] = {"confirm", "TENANT/VOLUME",
                           "the volume's name again, in place of a question"},
    [BH_OPTION_QUOTA_INODES] = {"quota-inodes", "N", "limit on files and directories, or none"},
    [BH_OPTION_PROTECT] = {"protect", "on|off", "refuse to delete or erase the volume"},
    [BH_OPTION_AUDIT_OPENS] = {"audit-opens", "on|off", "log which host and user opens which file"},
    [BH_OPTION_LABEL] = {"label", "TEXT", "what it is for"},
    [BH_OPTION_ROOT_SQUASH] = {"root-squash", NULL, "treat the host's root as nobody"},
    [BH_OPTION_ROLE] = {"role", "ROLE",
                        "realm-admin, operator, tenant-admin, mount-only, auditor or billing"},
    [BH_OPTION_TENANT] = {"tenant", "TENANT", "only this tenant"},
    [BH_OPTION_VOLUME] = {"volume", "VOLUME", "only this volume"},
    [BH_OPTION_PASSWORD_FILE] = {"password-file", "FILE",
                                 "holds the password, or - for standard input"},
    [BH_OPTION_VLAN] = {"vlan", "ID", "the 802.1Q tag, from 1 to 4094"},
    [BH_OPTION_SUBNET] = {"subnet", "CIDR", "the addresses, such as 10.7.0.0/24"},
    [BH_OPTION_SERVER_RANGE] = {"server-range", "FIRST-LAST",
                                "the addresses kept for nodes and MDS; by default the upper half"},
    [BH_OPTION_SINCE] = {"since", "TIME", "only from this time on, such as 2026-01-31T00:00:00Z"},
    [BH_OPTION_UNTIL] = {"until", "TIME", "only before this time"},
    [BH_OPTION_PUBLIC_KEY] = {"public-key", "FILE", "the key that the signatures must match"},
    [BH_OPTION_NEW_PASSPHRASE_FILE] = {"new-passphrase-file", "FILE",
                                       "the same, for the key to rewrap under"},
    [BH_OPTION_LIMIT] = {"limit", "N", "how many of the newest to show; 50 if left out"},
    [BH_OPTION_CHAIN] = {"chain", "ID", "only this chain, such as a deleted tenant's"},
    [BH_OPTION_RETENTION_DAYS] = {"retention-days", "N", "how long records are kept"},
    [BH_OPTION_WRITE_ONCE] = {"write-once", NULL,
                              "files can only be appended to; for good, and needs --retention"},
    [BH_OPTION_RETENTION] = {"retention", "DURATION",
                             "how long nobody can remove a write-once file, such as 7y"},
    [BH_OPTION_SNAPSHOT_SCHEDULE] = {"snapshot-schedule", "RULES",
                                     "EVERY:KEEP,... such as 1h:24,1d:7, or none"},
    [BH_OPTION_ABANDONED_AFTER] = {"abandoned-after", "DURATION",
                                   "report the volume once it is unused this long, or never"},
    [BH_OPTION_RECLAIM_AFTER] = {"reclaim-after", "DURATION",
                                 "delete it once it is abandoned this long, or never"},
    [BH_OPTION_ABANDONED] = {"abandoned", NULL, "only the abandoned volumes"},
    [BH_OPTION_ALL] = {"all", NULL,
                       "volume list: also deleted volumes whose snapshots remain; client upgrade: "
                       "every mount of this host"},
    [BH_OPTION_SNAPSHOTS] = {"snapshots", NULL, "delete its snapshots too"},
    [BH_OPTION_BY] = {"by", "WHAT", "a row for each tenant, volume (default) or client"},
    [BH_OPTION_SORT] =
        {"sort", "KEY",
         "bandwidth (default), read, write, iops, metadata, latency, queue, throttled or name"},
    [BH_OPTION_INTERVAL] = {"interval", "SECONDS", "between updates, from 0.1 to 3600 (default 1)"},
    [BH_OPTION_TIMES] = {"count", "N", "print N updates as text, also on a terminal"},
    [BH_OPTION_WRITER] = {"writer", "PATH", "mixed run: write checkpoints here, as another tenant"},
    [BH_OPTION_STORM] = {"storm", "PATH",
                         "mixed run: create and remove files here, as another tenant"},
    [BH_OPTION_RATE] = {"rate", "N", "mixed run: the reader's reads in a second (default 1000)"},
    [BH_OPTION_VERIFY] = {"verify", NULL, "read every copy back, and compare it with its source"},
    [BH_OPTION_REPLACE] = {"replace", NULL, "replace files that are there already and differ"},
    [BH_OPTION_FILES_FROM] = {"files-from", "FILE", "more paths, one a line; - is standard input"},
    [BH_OPTION_NULL] = {"null", NULL, "those paths end with a zero byte, as find -print0 writes"},
    [BH_OPTION_METADATA_ONLY] = {"metadata-only", NULL, "fetch names and attributes, but no data"},
    [BH_OPTION_TENANT_ID] = {"tenant-id", "ID", "with --tenant: an earlier tenant of that name"},
    [BH_OPTION_FINAL] = {"final", NULL, "only records that will never change"},
    [BH_OPTION_CSV] = {"csv", NULL, "report as CSV"},
    [BH_OPTION_JSON] = {"json", NULL, "report as JSON"},
    [BH_OPTION_CONFIG] = {"config", "FILE",
                          "the realm to use (default $BULKHEAD_CONFIG, or /etc/bulkhead/config)"},
    [BH_OPTION_HELP] = {"help", NULL, "show help"},
    [BH_OPTION_VERSION] = {"version", NULL, "show the version"},
};

static const struct bh_command general_commands[] = {
    {"local", "up", "DIR", 1, 1, 0,
     WITH(SERVERS) | WITH(MDS) | WITH(EC) | WITH(CIPHER) | WITH(TRANSPORT), bh_run_local_up,
     "Run a realm on this machine, with demo/data mounted at DIR/mnt"},
    {"local", "down", "DIR", 1, 1, 0, 0, bh_run_local_down,
     "Unmount and stop that realm; its data stays"},
    {"mount", NULL, "TENANT/VOLUME[@NAME] PATH", 2, 2, 0,
     WITH(READ_ONLY) | WITH(SUBDIRECTORY) | WITH(COMMIT_ON_CLOSE) | WITH(KEY_FILE) |
         WITH(PASSPHRASE_FILE) | WITH(FOREGROUND) | WITH(TAKE_OVER) | WITH(PID_FILE) | WITH(GUARD) |
         WITH(KERNEL) | WITH(METRICS),
     bh_run_mount, "Mount a volume or snapshot with a client of its own; umount ends it"},
    {"doctor", NULL, "[TENANT/VOLUME]", 0, 1, 0, REPORTS, bh_run_doctor,
     "Check this host and its way to the realm, and name each cure"},

    {"tenant", "create", "TENANT", 1, 1, 0, QUOTAS | DEFAULT_CAPS, bh_run_tenant_create,
     "Add a tenant"},
    {"tenant", "list", "", 0, 0, 0, REPORTS, bh_run_tenant_list,
     "List the tenants, with what they use"},
    {"tenant", "show", "TENANT", 1, 1, 0, REPORTS, bh_run_tenant_show, "Show a tenant"},
    {"tenant", "set", "TENANT", 1, 1, 0, QUOTAS | DEFAULT_CAPS, bh_run_tenant_set,
     "Change a tenant's quotas, or the caps that its new volumes get"},
    {"tenant", "delete", "TENANT", 1, 1, 0, 0, bh_run_tenant_delete,
     "Remove a tenant that has no volumes"},

    {"volume", "create", "TENANT/VOLUME", 1, 1, WITH(STORAGESET),
     SETTINGS | WITH(WRITE_ONCE) | WITH(RETENTION) | WITH(CIPHER) | WITH(OWNER) | WITH(MODE) |
         WITH(KEY) | WITH(KEY_FILE) | WITH(PASSPHRASE_FILE),
     bh_run_volume_create, "Make an empty volume and its key file"},
    {"volume", "list", "[TENANT]", 0, 1, 0, WITH(ABANDONED) | WITH(ALL) | REPORTS,
     bh_run_volume_list, "List the volumes"},
    {"volume", "show", "TENANT/VOLUME", 1, 1, 0, REPORTS, bh_run_volume_show, "Show a volume"},
    {"volume", "set", "TENANT/VOLUME", 1, 1, 0, SETTINGS, bh_run_volume_set,
     "Change a volume's quotas, QoS, protection, auditing or policies"},
    {"volume", "delete", "TENANT/VOLUME", 1, 1, 0, WITH(FORCE) | WITH(SNAPSHOTS),
     bh_run_volume_delete, "Destroy a volume that is not mounted; its snapshots and key file stay"},
    {"volume", "credential", "TENANT/VOLUME", 1, 1, WITH(OUT),
     WITH(LABEL) | WITH(ROOT_SQUASH) | WITH(READ_ONLY) | WITH(EXPIRES), bh_run_volume_credential,
     "Write a credential that can only mount this volume"},
    {"volume", "clone", "TENANT/VOLUME@NAME TENANT/NEW", 2, 2, 0, OWN_SETTINGS, bh_run_volume_clone,
     "Make a volume that starts as a snapshot is, without copying data"},

    {"credential", "list", "TENANT/VOLUME", 1, 1, 0, REPORTS, bh_run_credential_list,
     "List the credentials that can mount a volume"},
    {"credential", "show", "TENANT/VOLUME ID", 2, 2, 0, REPORTS, bh_run_credential_show,
     "Show a credential"},
    {"credential", "revoke", "TENANT/VOLUME ID", 2, 2, 0, 0, bh_run_credential_revoke,
     "End a credential for good, and every mount that uses it"},
    {"credential", "delete", "TENANT/VOLUME ID", 2, 2, 0, 0, bh_run_credential_revoke,
     "The same as 'credential revoke'"},
    {"credential", "renew", "[FILE]", 0, 1, 0, 0, bh_run_credential_renew,
     "Give the config's credential, or the one in FILE, a new key and certificate"},

    {"client", "list", "[TENANT/VOLUME]", 0, 1, 0, REPORTS, bh_run_client_list,
     "List the mounted clients and their locks"},
    {"client", "upgrade", "[PATH...]", 0, UINT_MAX, 0, WITH(ALL) | REPORTS, bh_run_client_upgrade,
     "Change this host's mounts to the installed client; programs only pause"},
    {"client", "evict", "TENANT/VOLUME ID", 2, 2, 0, 0, bh_run_client_evict,
     "Take away a client's leases and locks; its unsynced writes are lost"},

    {"bench", NULL, "PATH", 1, 1, 0,
     WITH(LIBRARY) | WITH(KEY_FILE) | WITH(WORKLOADS) | WITH(SIZE) | WITH(FILES) | WITH(THREADS) |
         WITH(BLOCK_SIZE) | WITH(DEPTH) | WITH(DURATION) | WITH(SEED) | WITH(WRITER) | WITH(STORM) |
         WITH(RATE) | REPORTS,
     bh_run_bench, "Measure AI workloads in a directory of any file system"},
    {0},
};

const struct bh_command *bh_commands(void)
{
    static GArray *all;
    if (all)
        return (const void *)all->data;
    const struct bh_command *const tables[] = {
        general_commands,    bh_setup_commands,  bh_snapshot_commands, bh_du_commands,
        bh_import_commands,  bh_top_commands,    bh_seal_commands,     bh_fleet_commands,
        bh_mds_commands,     bh_upkeep_commands, bh_key_commands,      bh_erase_commands,
        bh_network_commands, bh_access_commands, bh_audit_commands,    bh_usage_commands};
    all = g_array_new(true, false, sizeof(struct bh_command));
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        for (const struct bh_command *command = tables[i]; command->noun; command++)
            g_array_append_vals(all, command, 1);
    }
    return (const void *)all->data;
}
