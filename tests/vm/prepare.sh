# shellcheck shell=bash
# Sourced by the with-* scripts: gives the guest FUSE, and a TMPDIR that can do direct I/O.
[[ -e /run/job ]] || { echo "${0##*/}: run this inside tests/vm/run" >&2 && exit 2; }

modprobe -a crc32c_generic ext4 fuse loop
truncate -s 8G /tmp/disk
mkfs.ext4 -q -O ^has_journal /tmp/disk
mount -o loop,discard,noinit_itable /tmp/disk /var/tmp
chmod 1777 /var/tmp
export TMPDIR=/var/tmp BULKHEAD_TEST_GUEST=1
