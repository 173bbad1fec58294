#!/bin/sh
# Unpacks Debian's kernel into .tools/kernel for the tests that boot it in QEMU.
# Nothing is installed. Delete that folder to get a newer kernel.
set -eu

tools=$(cd "$(dirname "$0")/../.." && pwd)/.tools
if [ -e "$tools/kernel/vmlinux" ]; then
	exit 0
fi

package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" && $2 ~ /^linux-image-/ { print $2; exit }')
if [ -z "$package" ]; then
	echo "apt does not know linux-image-amd64: run apt-get update, on Debian for amd64" >&2
	exit 1
fi
release=${package#linux-image-}

mkdir -p "$tools"
work=$(mktemp -d "$tools/kernel.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"
dpkg-deb --extract ./*.deb package

# Of the modules, the guest needs file systems, virtio, and what they depend on.
modules=kernel/lib/modules/$release
mkdir -p "$modules"
for part in arch/x86/crypto crypto drivers/block drivers/virtio fs lib net/9p; do
	mkdir -p "$modules/kernel/$part"
	mv "package/lib/modules/$release/kernel/$part"/* "$modules/kernel/$part"
done
mv "package/lib/modules/$release/modules.builtin" "$modules"
busybox depmod -b kernel "$release"

# An emulated CPU would spend seconds of every boot on decompressing the kernel.
image=package/boot/vmlinuz-$release
offset=$(LC_ALL=C grep -aboP '\xfd7zXZ\x00\x00' "$image" | head -n 1 | cut -d: -f1)
tail -c "+$((offset + 1))" "$image" | xz --decompress --single-stream >kernel/vmlinux

rm -rf "$tools/kernel"
mv kernel "$tools/"
