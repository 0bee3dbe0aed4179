#include "tools/csi/access.h"

#define MODE(name) CSI__VOLUME_CAPABILITY__ACCESS__MODE__##name

static int read_flag(struct bh_csi_call *call, const char *flag, unsigned *options)
{
    static const struct {
        const char *name;
        unsigned option;
    } known[] = {
        {"ro", BH_CSI_READ_ONLY},
        {"noexec", BH_CSI_NO_EXEC},
        {"commit-on-close", BH_CSI_COMMIT_ON_CLOSE},
        {"root-squash", BH_CSI_ROOT_SQUASH},
        /* Every mount is so. */
        {"rw", 0},
        {"nosuid", 0},
        {"nodev", 0},
        {"noatime", 0},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++) {
        if (g_str_equal(flag, known[i].name)) {
            *options |= known[i].option;
            return 0;
        }
    }
    /* CSI lets a flag hold a secret, so it is not quoted. */
    return bh_fail(&call->error, -EPERM,
                   "a mount option is unknown: choose from ro, noexec, commit-on-close and "
                   "root-squash");
}

int bh_csi_access_read(struct bh_csi_call *call, const Csi__VolumeCapability *capability,
                       struct bh_csi_access *access)
{
    if (!capability || !capability->access_mode || !capability->access_mode->mode ||
        (!capability->mount && !capability->block))
        return bh_fail(&call->error, -EINVAL,
                       "the request lacks a volume capability: give one, with a type and a mode");
    const Csi__VolumeCapability__Mount *mount = capability->mount;
    if (capability->block)
        return bh_fail(&call->error, -EPERM,
                       "a volume is no block device: ask for volumeMode Filesystem");
    if (*mount->fs_type && !g_str_equal(mount->fs_type, "bulkhead"))
        return bh_fail(&call->error, -EPERM, "a volume cannot be '%.64s': leave fsType out",
                       mount->fs_type);
    unsigned mode = capability->access_mode->mode;
    if (mode > MODE(SINGLE_NODE_MULTI_WRITER))
        return bh_fail(&call->error, -EPERM, "the access mode %u is unknown: choose another", mode);
    bool reads = mode == MODE(SINGLE_NODE_READER_ONLY) || mode == MODE(MULTI_NODE_READER_ONLY);
    *access = (struct bh_csi_access){.mode = mode, .options = reads ? BH_CSI_READ_ONLY : 0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < mount->n_mount_flags; i++)
        rc = read_flag(call, mount->mount_flags[i], &access->options);
    return rc;
}

int bh_csi_access_check_all(struct bh_csi_call *call, Csi__VolumeCapability *const *capabilities,
                            size_t count)
{
    struct bh_csi_access access;
    int rc = bh_csi_require(call, "volume_capabilities", count > 0);
    for (size_t i = 0; rc == 0 && i < count; i++)
        rc = bh_csi_access_read(call, capabilities[i], &access);
    return rc;
}

bool bh_csi_access_equal(struct bh_csi_access one, struct bh_csi_access other)
{
    return one.mode == other.mode && one.options == other.options;
}

bool bh_csi_access_is_shared(struct bh_csi_access access)
{
    return access.mode != MODE(SINGLE_NODE_WRITER) &&
           access.mode != MODE(SINGLE_NODE_READER_ONLY) &&
           access.mode != MODE(SINGLE_NODE_SINGLE_WRITER);
}
