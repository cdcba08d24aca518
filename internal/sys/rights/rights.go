// Package rights passes file descriptors over Unix sockets.
package rights

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Most is how many descriptors the kernel lets one message carry.
const Most = 253

// Send writes data, whose first byte carries copies of the descriptors.
func Send(conn *net.UnixConn, data []byte, fds []int) error {
	var control []byte
	if len(fds) > 0 {
		control = unix.UnixRights(fds...)
	}
	n, _, err := conn.WriteMsgUnix(data, control, nil)
	if err == nil && n < len(data) {
		_, err = conn.Write(data[n:])
	}
	return err
}

// Receive reads at least a byte, and the descriptors that come with it, which the caller must close.
func Receive(conn *net.UnixConn, data []byte) (n int, fds []int, err error) {
	var control [unix.SizeofCmsghdr + 4*Most + 4]byte
	n, controlLen, flags, _, err := conn.ReadMsgUnix(data, control[:])
	if err != nil {
		return 0, nil, err
	} else if n == 0 {
		return 0, nil, io.EOF
	}
	messages, err := unix.ParseSocketControlMessage(control[:controlLen])
	for i := range messages {
		more, _ := unix.ParseUnixRights(&messages[i]) // any other kind of message is of no interest
		fds = append(fds, more...)
	}
	if flags&unix.MSG_CTRUNC != 0 {
		err = errors.New("too many files are open to take more")
	}
	if err != nil {
		Close(fds...)
		return 0, nil, err
	}
	return n, fds, nil
}

// Close closes descriptors.
func Close(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd) // nothing was written that it could fail to flush
	}
}

// Of returns the descriptor of a socket, which is good until that is closed.
func Of(socket syscall.Conn) (fd int) {
	fd = -1
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(own uintptr) { fd = int(own) }) // fails only if it is closed
	}
	return fd
}

// Adopt makes a socket of a descriptor, which it closes. The opener is net.FileConn or net.FileListener.
func Adopt[Socket any, Any io.Closer](fd int, open func(*os.File) (Any, error)) (socket Socket, err error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	opened, err := open(file)
	if err != nil {
		return socket, err
	}
	socket, ok := any(opened).(Socket)
	if !ok {
		return socket, errors.Join(unix.ENOTSOCK, opened.Close())
	}
	return socket, nil
}

// Peer returns who is at the other end of a connection.
func Peer(conn *net.UnixConn) (*unix.Ucred, error) {
	return unix.GetsockoptUcred(Of(conn), unix.SOL_SOCKET, unix.SO_PEERCRED)
}
