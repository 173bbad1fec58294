package launcher

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"syscall"
)

// A User is who a command runs as.
type User struct {
	UID, GID   int
	Groups     []int
	Name, Home string
}

// InvokingUser returns the user who ran us through sudo, or nil if we are not
// root or nobody but root did.
func InvokingUser() (*User, error) {
	if os.Geteuid() != 0 || os.Getenv("SUDO_UID") == "" {
		return nil, nil
	}
	uid, err := parseID("SUDO_UID", os.Getenv("SUDO_UID"))
	if err != nil || uid == 0 {
		return nil, err
	}
	var groups []string
	account, err := user.LookupId(strconv.Itoa(uid))
	if err == nil {
		groups, _ = account.GroupIds() // Without them the command has fewer rights, never more.
	} else {
		// An account from a directory service may be known only to sudo.
		account = &user.User{Username: os.Getenv("SUDO_USER"), HomeDir: os.Getenv("SUDO_HOME")}
	}
	gid, err := parseID("SUDO_GID", cmp.Or(os.Getenv("SUDO_GID"), account.Gid))
	if err != nil {
		return nil, err
	}
	u := &User{
		UID: uid, GID: gid, Groups: []int{gid},
		Name: cmp.Or(account.Username, strconv.Itoa(uid)), Home: cmp.Or(account.HomeDir, "/"),
	}
	for _, group := range groups {
		if id, err := strconv.Atoi(group); err == nil && !slices.Contains(u.Groups, id) {
			u.Groups = append(u.Groups, id)
		}
	}
	return u, nil
}

func parseID(variable, value string) (int, error) {
	id, err := strconv.ParseUint(value, 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%s=%q is not an id (correct it, or unset SUDO_UID to run the command as root)", variable, value)
	}
	return int(id), nil
}

func (u *User) environment() []string {
	if u == nil {
		return nil
	}
	return []string{"HOME=" + u.Home, "USER=" + u.Name, "LOGNAME=" + u.Name}
}

// assume gives up root for good.
func (u *User) assume() error {
	if u == nil {
		return nil
	}
	err := syscall.Setgroups(u.Groups)
	if err == nil {
		err = syscall.Setgid(u.GID)
	}
	if err == nil {
		err = syscall.Setuid(u.UID)
	}
	if err != nil {
		return fmt.Errorf("become user %s (%d): %w", u.Name, u.UID, err)
	}
	return nil
}
