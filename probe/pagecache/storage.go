package pagecache

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Storage describes where a file lies.
type Storage struct {
	FileSystem     string // "" if unknown
	ReadAheadBytes *int64 // nil if unknown
}

// StorageOf describes the mount that holds path.
func StorageOf(path string) Storage {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_MNT_ID, &stat) != nil {
		return Storage{}
	}
	mounts, _ := procfs.GetMounts()
	for _, mount := range mounts {
		if uint64(mount.MountID) == stat.Mnt_id {
			return Storage{FileSystem: mount.FSType, ReadAheadBytes: readAhead(mount)}
		}
	}
	return Storage{}
}

func readAhead(mount *procfs.MountInfo) *int64 {
	places := []string{
		"/sys/class/bdi/" + mount.MajorMinorVer + "/read_ahead_kb",
		"/sys/dev/block/" + mount.MajorMinorVer + "/../bdi/read_ahead_kb", // a partition
	}
	if mount.FSType == "btrfs" {
		places = btrfsReadAhead(mount.Source)
	}
	for _, place := range places {
		text, _ := os.ReadFile(place)
		if kib, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
			return new(kib << 10)
		}
	}
	return nil
}

// btrfs keeps its own window, whatever that of its disks.
func btrfsReadAhead(device string) []string {
	device, _ = filepath.EvalSymlinks(device)
	members, _ := filepath.Glob(fmt.Sprintf("/sys/fs/btrfs/*/devices/%s", filepath.Base(device)))
	for i, member := range members {
		members[i] = filepath.Join(member, "../../bdi/read_ahead_kb")
	}
	return members
}
