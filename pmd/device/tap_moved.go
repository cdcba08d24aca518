package device

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/google/renameio/v2"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// whereabouts is where a TAP device went when it was renamed, or moved to another
// network namespace. It is kept in a file, so that the next forwarder finds the device.
type whereabouts struct {
	Inode     uint64 // of the namespace; the kernel reuses these
	Cookie    uint64 // likewise, but not these
	Index     int    // of the device there
	HomeIndex int
}

// namespaceNames are the files by which a network namespace may be opened.
var namespaceNames = []string{"/run/netns/*", "/run/docker/netns/*", "/proc/[0-9]*/ns/net"}

func names(path string, inode uint64) bool {
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && stat.Ino == inode
}

// findNamespace returns a name of the namespace, or "".
func findNamespace(inode uint64) string {
	return searchNamespaces(func(path string) bool { return names(path, inode) })
}

func searchNamespaces(wanted func(path string) bool) string {
	for _, pattern := range namespaceNames {
		paths, _ := filepath.Glob(pattern) // the patterns are well formed
		for _, path := range paths {
			if wanted(path) {
				return path
			}
		}
	}
	return ""
}

// visit calls f inside a namespace, with the namespace's cookie, and closes the handle.
func visit(away netns.NsHandle, f func(cookie uint64) error) error {
	defer away.Close()
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // a thread that cannot come back ends with the goroutine
		home, err := netns.Get()
		if err == nil {
			defer home.Close()
			err = netns.Set(away)
		}
		if err == nil {
			err = errors.Join(withCookie(f), netns.Set(home))
		}
		if err == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

func withCookie(f func(cookie uint64) error) error {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	cookie, err := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil {
		return err
	}
	return f(cookie)
}

// follow learns the whereabouts, MTU and address of a device that has moved, and
// reports whether the last two changed. If it may not look, the port works as it did.
func (d *tap) follow() (changed bool) {
	fd, err := unix.IoctlRetInt(d.fd, unix.TUNGETDEVNETNS)
	if err != nil {
		return false
	}
	var stat unix.Stat_t
	var link netlink.Link
	now := whereabouts{HomeIndex: d.index}
	err = visit(netns.NsHandle(fd), func(cookie uint64) (err error) {
		link, err = d.findHere()
		now.Cookie = cookie
		return errors.Join(err, unix.Fstat(fd, &stat))
	})
	if err != nil {
		return false
	}
	now.Inode, now.Index = stat.Ino, link.Attrs().Index
	d.note(now)
	d.mu.Lock()
	defer d.mu.Unlock()
	before := d.last
	d.last.MTU, d.last.HardwareAddr = link.Attrs().MTU, link.Attrs().HardwareAddr
	return before.MTU != d.last.MTU || before.HardwareAddr.String() != d.last.HardwareAddr.String()
}

// findHere looks the device up in the thread's namespace. Container tools rename it just after
// the move, which may fall between learning its name and using it.
func (d *tap) findHere() (link netlink.Link, err error) {
	for name := ""; ; {
		var request unix.Ifreq
		if err := unix.IoctlIfreq(d.fd, unix.TUNGETIFF, &request); err != nil {
			return nil, err
		}
		if request.Name() == name {
			return link, err
		}
		name = request.Name()
		link, err = netlink.LinkByName(name)
	}
}

// note records the device's whereabouts. The zero value is home. After a failure, the next call tries again.
func (d *tap) note(now whereabouts) {
	if now == d.moved || d.notePath == "" {
		return
	}
	var err error
	if now == (whereabouts{}) {
		err = os.RemoveAll(d.notePath)
	} else {
		text, _ := json.Marshal(now) // it is all numbers
		err = renameio.WriteFile(d.notePath, text, 0o600)
	}
	if err == nil {
		d.moved = now
	}
}

// reclaim opens the device where an earlier forwarder last saw it.
func (d *tap) reclaim(name string, borrow func(string) int) (attrs *netlink.LinkAttrs, err error) {
	text, err := os.ReadFile(d.notePath)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &d.moved); err != nil {
		return nil, err
	}
	path := findNamespace(d.moved.Inode)
	away, err := netns.GetFromPath(path)
	if err != nil {
		return nil, err
	}
	err = visit(away, func(cookie uint64) error {
		link, err := netlink.LinkByIndex(d.moved.Index)
		if err != nil || cookie != d.moved.Cookie {
			return fmt.Errorf("%s no longer holds the device", path)
		}
		attrs = link.Attrs()
		d.fd, err = claimTap(attrs.Name, borrow)
		return err
	})
	if err != nil {
		return nil, err
	}
	d.held = heldNamespace{path, d.moved.Inode}
	attrs.Name, attrs.Index = name, d.moved.HomeIndex
	return attrs, nil
}

// heldNamespace is the one in which a device was reclaimed, and which its descriptor keeps alive.
type heldNamespace struct {
	path  string
	inode uint64
}

// abandoned reports whether the namespace would be gone but for us.
func (h *heldNamespace) abandoned() bool {
	if h.path != "" && !names(h.path, h.inode) {
		h.path = findNamespace(h.inode)
	}
	return h.inode != 0 && h.path == ""
}
