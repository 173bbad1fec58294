package guest

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

//go:embed boot
var bootFiles embed.FS

// bootModules are those needed to reach the host's files, where the rest are.
var bootModules = []string{"virtio_pci", "virtio_blk", "9pnet_virtio", "9p", "overlay"}

// prepare writes the job, the disks and the initramfs.
func (m machine) prepare(busybox, cpio, script string) error {
	boot, err := fs.Sub(bootFiles, "boot")
	if err != nil {
		return err
	}
	modules, err := m.modulesInLoadOrder()
	if err != nil {
		return err
	}
	root := m.path("initramfs")
	if err := os.CopyFS(root, boot); err != nil {
		return err
	}
	errs := []error{
		os.Chmod(filepath.Join(root, "init"), 0o755),
		os.Symlink(busybox, filepath.Join(root, "busybox")),
		os.MkdirAll(m.path(jobFolder), 0o755),
		os.WriteFile(m.path(jobFolder, "script"), []byte(script), 0o644),
		os.Mkdir(filepath.Join(root, "programs"), 0o755),
	}
	for i, module := range modules {
		errs = append(errs, os.Symlink(module, filepath.Join(root, fmt.Sprintf("%02d.ko", i))))
	}
	for name, path := range m.Programs {
		path, err := filepath.Abs(path)
		errs = append(errs, err, os.Symlink(path, filepath.Join(root, "programs", name)))
	}
	if m.Systemd {
		errs = append(errs, os.WriteFile(filepath.Join(root, "want-systemd"), nil, 0o644))
	}
	if m.Shared != "" {
		errs = append(errs, os.WriteFile(filepath.Join(root, "want-shared"), nil, 0o644))
	}
	for i, size := range m.DiskBytes {
		errs = append(errs, os.WriteFile(m.diskPath(i), nil, 0o644), os.Truncate(m.diskPath(i), size))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return archive(cpio, root, m.path("initramfs.cpio"))
}

func (m machine) modulesInLoadOrder() ([]string, error) {
	lists, _ := filepath.Glob(filepath.Join(m.kernel, "lib", "modules", "*", "modules.dep"))
	if len(lists) != 1 {
		return nil, fmt.Errorf("%s is damaged (delete it and run fetch-kernel.sh)", m.kernel)
	}
	list, err := os.ReadFile(lists[0])
	if err != nil {
		return nil, err
	}
	needs := make(map[string][]string)
	for line := range strings.Lines(string(list)) {
		module, others, _ := strings.Cut(line, ":")
		needs[module] = strings.Fields(others)
	}
	var ordered []string
	var add func(module string)
	add = func(module string) {
		for _, other := range needs[module] {
			add(other)
		}
		if path := filepath.Join(filepath.Dir(lists[0]), module); !slices.Contains(ordered, path) {
			ordered = append(ordered, path)
		}
	}
	for _, name := range bootModules {
		for module := range needs {
			if filepath.Base(module) == name+".ko" {
				add(module)
			}
		}
	}
	return ordered, nil
}

// archive packs the files below root, with links replaced by their targets.
func archive(cpio, root, target string) error {
	var names bytes.Buffer
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, _ fs.DirEntry, err error) error {
		names.WriteString(name + "\n")
		return err
	})
	if err != nil {
		return err
	}
	cmd := exec.Command(cpio, "--create", "--format=newc", "--dereference", "--owner=0:0", "--quiet", "-O", target)
	cmd.Dir, cmd.Stdin = root, &names
	if complaint, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cpio: %w: %s", err, complaint)
	}
	return nil
}
