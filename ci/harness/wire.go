package harness

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Wire sends and receives raw frames on a kernel device. One goroutine may
// send while another receives.
type Wire struct {
	t      testing.TB
	file   *os.File
	conn   syscall.RawConn
	buffer [1 << 17]byte
}

// Wire opens a device of the host, which must be up. It does not see the
// frames that the host itself sends.
func (h *Host) Wire(device string) *Wire {
	h.T.Helper()
	w := &Wire{t: h.T}
	h.Do(func() error {
		link, err := net.InterfaceByName(device)
		if err != nil {
			return err
		}
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		w.file = os.NewFile(uintptr(fd), device)
		h.T.Cleanup(func() { go w.file.Close() }) // the kernel takes a while over it
		w.conn, err = w.file.SyscallConn()
		everything := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		return errors.Join(err,
			unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
			unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
			unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20),
			unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: link.Index}))
	})
	return w
}

// TrySend sends one frame.
func (w *Wire) TrySend(frame []byte) error {
	_, err := w.file.Write(frame)
	return err
}

// Send sends frames in order.
func (w *Wire) Send(frames ...[]byte) {
	w.t.Helper()
	for _, frame := range frames {
		check(w.t, w.TrySend(frame))
	}
}

// SendUnfinished sends a frame and leaves to its receiver the checksum that
// covers it from start on, and stands offset bytes further. No other goroutine
// may use the wire meanwhile.
func (w *Wire) SendUnfinished(frame []byte, start, offset int) {
	w.t.Helper()
	w.sendOffloaded(frame, unix.VIRTIO_NET_HDR_GSO_NONE, 0, start, offset)
}

// SendLarge is SendUnfinished for an untagged TCP segment, whose TCP header
// begins at l4, and which stands for frames with that much payload each.
func (w *Wire) SendLarge(frame []byte, l4, segmentSize int) {
	const ipVersionAt, tcpChecksumAt = 14, 16
	w.t.Helper()
	kind := byte(unix.VIRTIO_NET_HDR_GSO_TCPV4)
	if frame[ipVersionAt]>>4 == 6 {
		kind = unix.VIRTIO_NET_HDR_GSO_TCPV6
	}
	w.sendOffloaded(frame, kind, segmentSize, l4, tcpChecksumAt)
}

func (w *Wire) sendOffloaded(frame []byte, kind byte, segmentSize, start, offset int) {
	w.t.Helper()
	useHeaders := func(on int) {
		check(w.t, w.conn.Control(func(fd uintptr) {
			check(w.t, unix.SetsockoptInt(int(fd), unix.SOL_PACKET, unix.PACKET_VNET_HDR, on))
		}))
	}
	useHeaders(1)
	w.Send(append(offloadHeader(kind, segmentSize, start, offset), frame...))
	useHeaders(0)
}

// TryReceive returns the next frame, or an error if none comes in time.
func (w *Wire) TryReceive(timeout time.Duration) ([]byte, error) {
	if err := w.file.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	var (
		control [64]byte
		size    int
		result  error
	)
	err := w.conn.Read(func(fd uintptr) bool {
		size, _, _, _, result = unix.Recvmsg(int(fd), w.buffer[:], control[:], 0)
		return !errors.Is(result, unix.EAGAIN)
	})
	if err = errors.Join(err, result); err != nil {
		return nil, err
	}
	frame := slices.Clone(w.buffer[:size])
	// The kernel moves the outer VLAN tag out of the frame.
	if aux := (*unix.TpacketAuxdata)(unsafe.Pointer(&control[unix.CmsgLen(0)])); aux.Status&unix.TP_STATUS_VLAN_VALID != 0 {
		frame = Tagged(frame, aux.Vlan_tpid, aux.Vlan_tci)
	}
	return frame, nil
}

// Receive waits for the next frame.
func (w *Wire) Receive() []byte {
	w.t.Helper()
	frame, err := w.TryReceive(Patience)
	check(w.t, err)
	return frame
}

// Expect checks that exactly these frames come next, in order. To show that a
// frame is dropped, send one after it that is not, and expect only that one.
func (w *Wire) Expect(frames ...[]byte) {
	w.t.Helper()
	for i, want := range frames {
		got, err := w.TryReceive(Patience)
		if err != nil || !bytes.Equal(got, want) {
			w.t.Fatalf("%s: frame %d of %d (error: %v)\n got %x\nwant %x", w.file.Name(), i+1, len(frames), err, got, want)
		}
	}
}

// ExpectNothing checks that no frame is waiting or comes within a moment.
func (w *Wire) ExpectNothing() {
	w.t.Helper()
	if frame, err := w.TryReceive(50 * time.Millisecond); err == nil {
		w.t.Fatalf("%s: unexpected frame %x", w.file.Name(), frame)
	}
}
