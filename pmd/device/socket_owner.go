package device

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// guestSocket is a socket file on which the switch listens for a guest.
type guestSocket struct {
	path string
	born unix.Stat_t // as the switch made it
	to   datapath.Owner
}

// give hands the socket to an owner, or with the zero Owner takes it back.
func (s *guestSocket) give(to datapath.Owner) error {
	if to == s.to {
		return nil
	}
	// The guest may be able to write to the directory, and so to put a link there.
	fd, err := unix.Open(s.path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = s.change(fd, to)
	}
	if err != nil {
		return fmt.Errorf("cannot give %q to its guest: %w; the switch needs CAP_CHOWN and CAP_FOWNER for other_config:vhost-sock-owner", s.path, err)
	}
	s.to = to
	return nil
}

func (s *guestSocket) change(fd int, to datapath.Owner) error {
	var now unix.Stat_t
	if err := unix.Fstat(fd, &now); err != nil {
		return err
	} else if now.Dev != s.born.Dev || now.Ino != s.born.Ino || now.Mode&unix.S_IFMT != unix.S_IFSOCK {
		return os.ErrNotExist
	}
	user, group, mode := int(s.born.Uid), int(s.born.Gid), s.born.Mode&0o777
	if to.HasUser {
		user = to.User
	}
	if to.HasGroup {
		group, mode = to.Group, mode|0o060
	}
	if err := unix.Fchownat(fd, "", user, group, unix.AT_EMPTY_PATH); err != nil {
		return err
	}
	return unix.Chmod(fmt.Sprint("/proc/self/fd/", fd), mode)
}
