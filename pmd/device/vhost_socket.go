package device

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/vhostuser"
)

// Guests is a vhost-user port, whose guests can move to another forwarder.
type Guests interface {
	// Suspend leaves the guests waiting. No worker may be using the device.
	Suspend() vhostuser.Session
	// Resume serves them again, along with those of another forwarder's session, which it takes.
	Resume(vhostuser.Session) error
}

// guestPaths holds the socket of each vhost-user port.
var guestPaths sync.Map

// backend is the vhost library's side of a port. Guests reach it through a relay.
type backend struct {
	*dpdk.VhostSocket
	file *os.File // its socket, which has no name
}

var backendsMade atomic.Uint32

// openBackend has the library listen in a directory, and takes the name away at once.
func openBackend(dir, port string, options dpdk.VhostOptions) (b backend, err error) {
	parent, err := os.Open(cmp.Or(dir, os.TempDir()))
	if err != nil {
		return b, err
	}
	defer parent.Close()
	// The library's messages show this path, so it names the port.
	options.Path = fmt.Sprintf("/proc/self/fd/%d/.%.48s.%d.%d", parent.Fd(), filepath.Base(port), os.Getpid(), backendsMade.Add(1))
	if b.VhostSocket, err = dpdk.OpenVhost(options); err != nil {
		return b, fmt.Errorf("%w; check that the switch has fewer than 1024 vhost-user ports", err)
	}
	b.file, err = os.OpenFile(options.Path, unix.O_PATH, 0)
	if err = errors.Join(err, os.Remove(options.Path)); err != nil {
		return b, errors.Join(err, b.close())
	}
	dpdk.NoticeVhost(b.address())
	return b, nil
}

func (b backend) address() string { return fmt.Sprint("/proc/self/fd/", b.file.Fd()) }

func (b backend) dial() (*net.UnixConn, error) {
	return net.DialUnix("unix", nil, &net.UnixAddr{Name: b.address()})
}

func (b backend) close() error {
	b.file.Close()
	return b.Close()
}

func (d *vhost) Suspend() vhostuser.Session { return d.relay.Suspend() }

func (d *vhost) Resume(earlier vhostuser.Session) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.relay.Adopt(earlier); err != nil {
		eal.log.Warn(fmt.Sprintf("port %q has lost a guest: %v", d.config.Name, err))
	}
	if !d.relay.Client && d.listening == nil {
		if err := d.listen(); err != nil {
			return err
		}
	}
	d.relay.Run()
	return nil
}

func (d *vhost) listen() error {
	socket, inherited := &guestSocket{path: d.relay.Path}, d.relay.Listens()
	if !inherited {
		if err := clearSocketPath(socket.path); err != nil {
			return err
		}
		if err := d.relay.Listen(); err != nil {
			return fmt.Errorf("%w; check that the switch may write there", err)
		}
	}
	if err := unix.Lstat(socket.path, &socket.born); err != nil {
		return fmt.Errorf("look at socket %q: %w", socket.path, err)
	}
	if inherited { // and given away already
		socket.born.Uid, socket.born.Gid, socket.to = uint32(os.Geteuid()), uint32(os.Getegid()), d.config.SocketOwner
	}
	if err := socket.give(d.config.SocketOwner); err != nil {
		return errors.Join(err, os.Remove(socket.path))
	}
	d.listening = socket
	return nil
}

func checkSocketPath(path string) error {
	const longest = len(syscall.RawSockaddrUnix{}.Path) - 1
	switch {
	case path == "" || strings.ContainsRune(path, 0):
		return errors.New("the port has no socket; set options:vhost-server-path to the one that the guest's QEMU listens on")
	case len(path) > longest:
		return fmt.Errorf("socket path %q is too long: it has %d bytes, and a unix socket allows %d; choose a shorter directory or name", path, len(path), longest)
	}
	return nil
}

// clearSocketPath clears the way for a server, whose socket a crash leaves behind.
func clearSocketPath(path string) error {
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return fmt.Errorf("%w; create the directory, or correct other_config:vhost-sock-dir", err)
	}
	removeDeadSocket(path)
	switch file, err := os.Lstat(path); {
	case err != nil:
		return nil
	case file.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%q exists and is no socket; remove it, or rename the port", path)
	}
	return fmt.Errorf("socket %q is in use; stop the program that listens on it, or rename the port", path)
}

// removeDeadSocket removes a socket on which nobody listens. One that stays makes the next bind fail.
func removeDeadSocket(path string) {
	if file, err := os.Lstat(path); err != nil || file.Mode().Type() != fs.ModeSocket {
		return
	}
	// A datagram socket learns whether anyone listens, without connecting to them.
	if conn, err := net.Dial("unixgram", path); errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	} else if err == nil {
		conn.Close()
	}
}
