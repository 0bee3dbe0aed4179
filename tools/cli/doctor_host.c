#include "common/address.h"
#include "common/rdma/host.h"
#include "tools/cli/doctor.h"
#include "tools/cli/mount.h"

#include <inttypes.h>
#include <liburing.h>
#include <sodium.h>
#include <sys/auxv.h>

#define BEST_MTU_BYTES 4096

static void check_fuse(struct bh_doctor *doctor)
{
    struct bh_error fault;
    g_autofree char *helper = g_find_program_in_path("fusermount3");
    if (bh_mount_check_device(&fault) < 0)
        bh_doctor_note(doctor, "fuse", BH_DOCTOR_FAILED, "%s", fault.text);
    else if (!helper)
        bh_doctor_note(doctor, "fuse", BH_DOCTOR_WARNING,
                       "only root can mount, since there is no fusermount3: install fuse3");
    else
        bh_doctor_note(doctor, "fuse", BH_DOCTOR_OK, "/dev/fuse opens");
}

static void check_io_uring(struct bh_doctor *doctor)
{
    struct io_uring ring;
    int rc = io_uring_queue_init(1, &ring, IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN);
    if (rc < 0) {
        bh_doctor_note(doctor, "io_uring", BH_DOCTOR_WARNING,
                       "no storage server can run here: %s; use Linux 6.1 or later, and allow "
                       "io_uring in sysctl kernel.io_uring_disabled and in any seccomp profile",
                       g_strerror(-rc));
        return;
    }
    io_uring_queue_exit(&ring);
    bh_doctor_note(doctor, "io_uring", BH_DOCTOR_OK, "it has what a storage server needs");
}

static void check_cpu(struct bh_doctor *doctor)
{
#ifdef __aarch64__
    bool fast = (getauxval(AT_HWCAP) & HWCAP_AES) && (getauxval(AT_HWCAP) & HWCAP_PMULL);
#else
    bool fast = sodium_init() >= 0 && sodium_runtime_has_aesni() && sodium_runtime_has_pclmul();
#endif
    bh_doctor_note(doctor, "cpu", fast ? BH_DOCTOR_OK : BH_DOCTOR_WARNING, "%s",
                   fast ? "it has instructions for AES and carry-less multiplication"
                        : "it lacks instructions for AES or carry-less multiplication, so "
                          "encryption is slow: turn them on in the firmware, or give the virtual "
                          "machine the host's CPU model");
}

static void check_interface(struct bh_doctor *doctor, const struct bh_rdma_interface *interface)
{
    g_autofree char *address = bh_address_format(&interface->address);
    if (!interface->active) {
        bh_doctor_note(doctor, "rdma", BH_DOCTOR_WARNING,
                       "%s on %s at %s is not active: check its cable and switch port%s",
                       interface->device, interface->name, address,
                       interface->ethernet ? "" : ", and that a subnet manager runs");
        return;
    }
    bh_doctor_note(doctor, "rdma", BH_DOCTOR_OK, "%s on %s at %s is active", interface->device,
                   interface->name, address);
    bool best = interface->mtu_bytes >= BEST_MTU_BYTES;
    bh_doctor_note(doctor, "mtu", best ? BH_DOCTOR_OK : BH_DOCTOR_WARNING,
                   "RDMA packets on %s carry %u bytes%s", interface->name, interface->mtu_bytes,
                   best ? ""
                   : interface->ethernet
                       ? ", not 4096: set an MTU of 4200 or more on the switches, then on the hosts"
                       : ", not 4096: raise the partition's MTU in the subnet manager");
}

static void check_rdma(struct bh_doctor *doctor)
{
    if (doctor->fabric.transport.index == BH_TRANSPORT_TCP) {
        bh_doctor_note(doctor, "rdma", BH_DOCTOR_OK, "not checked, since the transport is tcp");
        return;
    }
    struct bh_error fault;
    g_autoptr(GArray) interfaces = NULL;
    if (bh_rdma_interfaces(&interfaces, &fault) < 0) {
        bh_doctor_note(doctor, "rdma", bh_doctor_without_rdma(doctor), "%s", fault.text);
        return;
    }
    for (guint i = 0; i < interfaces->len; i++)
        check_interface(doctor, &g_array_index(interfaces, struct bh_rdma_interface, i));

    uint64_t locked_bytes = bh_fabric_locked_bytes(&doctor->fabric);
    doctor->has_rdma = bh_rdma_check_pinning(locked_bytes, &fault) == 0;
    if (doctor->has_rdma)
        bh_doctor_note(doctor, "memlock", BH_DOCTOR_OK,
                       "a client may lock the %" PRIu64 " MiB that it needs",
                       locked_bytes / BH_MIB);
    else
        bh_doctor_note(doctor, "memlock", bh_doctor_without_rdma(doctor), "%s", fault.text);
}

void bh_doctor_check_host(struct bh_doctor *doctor)
{
    check_fuse(doctor);
    check_io_uring(doctor);
    check_cpu(doctor);
    check_rdma(doctor);
}
