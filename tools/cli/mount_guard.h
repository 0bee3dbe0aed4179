/* Keeps programs from mistaking a bare mount point for the volume, and filling the host's disk. */
#pragma once

#include "common/error.h"

/*
 * Makes the directory if need be, and gives it mode 0 and the immutable flag, which stops root too.
 * Both last until `chattr -i` and `chmod`. Only for root, and only for an empty directory.
 *
 * `given` is as the user wrote it. If a volume is mounted there, alive or not, this guards the
 * directory beneath and never calls on the mount; since that mount must remain free to be taken
 * over, whatever goes wrong is then only a warning. So is a file system without the flag.
 */
int bh_mount_guard(const char *given, struct bh_error *error);
