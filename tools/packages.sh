# shellcheck shell=bash
# Debian 12's packages for building and testing Bulkhead. Sourced by quickstart and test.

build_packages=(
  cmake fuse3 gcc libc6-dev libcurl4-openssl-dev libfuse3-dev libglib2.0-dev libgnutls28-dev
  libibverbs-dev libinih-dev libisal-dev libjansson-dev libmicrohttpd-dev libmnl-dev libncurses-dev
  libnghttp2-dev liboath-dev libp11-kit-dev libprotobuf-c-dev librdmacm-dev librocksdb-dev
  libsodium-dev libssl-dev liburing-dev ninja-build pkg-config protobuf-c-compiler
)
test_packages=(
  acl attr bash-completion busybox-static check chromium chromium-driver clang clang-format
  clang-tidy cpio curl e2fsprogs etcd-client etcd-server fio flake8 git groff-base ibverbs-providers
  iproute2 kmod libclang-rt-dev libfaketime linux-headers-amd64 linux-image-amd64 llvm make mount
  mypy nftables oathtool openssl prometheus python3-cryptography python3-grpcio python3-protobuf
  python3-pykmip python3-pytest python3-pytest-timeout python3-pytest-xdist python3-qrcode
  python3-selenium qemu-system-x86 shellcheck softhsm2 sparse sqlite3 xz-utils
)
# What tools/package adds to the first list, and tests/release to all three.
packaging_packages=(build-essential debhelper dh-dkms dpkg-dev)
release_packages=(
  ansible-core buildah containerd containernetworking-plugins debootstrap lintian openssh-client
  python3-yaml runc systemd-container
)

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

is_installed() {
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed* ]]
}

install_missing() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian, so these packages are taken to be installed: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "packages are missing: as root, apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive
    apt-get -qq -o DPkg::Lock::Timeout=300)
  # One broken source fails the update, though the others may have all that is needed.
  "${apt[@]}" update || true
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null ||
    fail "apt-get could not install the packages: fix the error above, then run this again"
  # Debian starts it, open to the network. The tests run their own.
  if [[ " ${missing[*]} " == *" prometheus "* && -d /run/systemd/system ]]; then
    "${as_root[@]}" systemctl --quiet disable --now prometheus || true
  fi
}

install_for_build() {
  install_missing "${build_packages[@]}"
}

install_for_tests() {
  install_missing "${build_packages[@]}" "${test_packages[@]}"
}

install_for_packaging() {
  install_missing "${build_packages[@]}" "${packaging_packages[@]}"
}

install_for_release() {
  install_missing "${build_packages[@]}" "${test_packages[@]}" "${packaging_packages[@]}" \
    "${release_packages[@]}"
}
