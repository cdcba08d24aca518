package stream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// socketMode, less the umask, closes a Unix socket to other users.
const socketMode = 0o660

// Dial connects to an active target. Only ssl: needs keys.
func Dial(ctx context.Context, t Target, keys *TLS) (net.Conn, error) {
	if t.Passive {
		return nil, fmt.Errorf("%s is a place to listen at; drop the leading p to connect", t)
	}
	var dialer net.Dialer
	switch t.Transport {
	case Unix:
		return viaShortPath(t.Address, func(path string) (net.Conn, error) { return dialer.DialContext(ctx, "unix", path) })
	case SSL:
		config, err := keys.config(true)
		if err != nil {
			return nil, err
		}
		return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", t.Address)
	default:
		return dialer.DialContext(ctx, "tcp", t.Address)
	}
}

// Listen binds a passive target. Only pssl: needs keys, and not before a peer connects.
func Listen(t Target, keys *TLS) (net.Listener, error) {
	if t.Transport == Unix {
		return listenUnix(t.Address)
	}
	network := "tcp4" // "tcp" would widen 0.0.0.0 to IPv6
	if strings.HasPrefix(t.Address, "[") {
		network = "tcp"
	}
	listener, err := net.Listen(network, t.Address)
	if err != nil || t.Transport == TCP {
		return listener, err
	}
	return tls.NewListener(listener, &tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return keys.config(false) },
	}), nil
}

// unixListener removes its socket by the full path, which the kernel may never have seen.
type unixListener struct {
	net.Listener
	remove func()
}

func (l unixListener) Close() error {
	l.remove()
	return l.Listener.Close()
}

// draftSuffix ends the name under which a socket is bound, and which tools such as ss show.
const draftSuffix = ".new"

func listenUnix(path string) (net.Listener, error) {
	// The path appears only once the socket listens, so a client that has waited for it is not refused.
	draft := path + draftSuffix
	if err := cmp.Or(removeStaleSocket(path), removeStaleSocket(draft)); err != nil {
		return nil, err
	}
	// Linux gives the file the mode of the unbound socket, so it is never open to others.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var chmodErr error
		err := raw.Control(func(fd uintptr) { chmodErr = unix.Fchmod(int(fd), socketMode) })
		return errors.Join(err, chmodErr)
	}}
	listener, err := viaShortPath(draft, func(short string) (net.Listener, error) {
		return config.Listen(context.Background(), "unix", short)
	})
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = fmt.Errorf("listen on %s: %w", path, errno)
	}
	if err != nil {
		return nil, err
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	if err := errors.Join(os.Link(draft, path), os.Remove(draft)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return unixListener{listener, sync.OnceFunc(func() { _ = os.Remove(path) })}, nil
}

// removeStaleSocket clears what a dead process left, and nothing else.
func removeStaleSocket(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket; move it or choose another path", path)
	}
	conn, err := Dial(context.Background(), Target{Transport: Unix, Address: path}, nil)
	if err == nil {
		conn.Close()
	}
	if !errors.Is(err, unix.ECONNREFUSED) {
		return fmt.Errorf("%s: %w; stop the process that listens there or choose another path", path, unix.EADDRINUSE)
	}
	return os.Remove(path)
}

// viaShortPath calls open with a name for path that fits a socket address.
func viaShortPath[T any](path string, open func(string) (T, error)) (opened T, err error) {
	if len(path) < len(unix.RawSockaddrUnix{}.Path) {
		return open(path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return opened, err
	}
	defer dir.Close()
	if opened, err = open(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return opened, err
}

// SetDSCP marks the packets of a TCP or TLS connection. It does nothing to a Unix socket.
func SetDSCP(conn net.Conn, dscp uint8) error {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return err
	}
	level, option := unix.IPPROTO_IP, unix.IP_TOS
	if tcp.LocalAddr().(*net.TCPAddr).IP.To4() == nil {
		level, option = unix.IPPROTO_IPV6, unix.IPV6_TCLASS
	}
	var setErr error
	err = raw.Control(func(fd uintptr) { setErr = unix.SetsockoptInt(int(fd), level, option, int(dscp)<<2) })
	return errors.Join(err, setErr)
}
