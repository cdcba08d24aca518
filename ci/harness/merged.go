package harness

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// SendDatagrams is SendLarge for UDP datagrams that were merged into one.
func (w *Wire) SendDatagrams(frame []byte, l4, size int) {
	const udpChecksumAt = 6
	w.t.Helper()
	w.sendOffloaded(frame, unix.VIRTIO_NET_HDR_GSO_UDP_L4, size, l4, udpChecksumAt)
}

// TapWire is the program behind a TAP device. Its device receives large segments of any shape, as from a NIC's GRO.
type TapWire struct {
	host *Host
	file *os.File
}

// TapWire makes a TAP device that is up.
func (h *Host) TapWire(name string) *TapWire {
	h.T.Helper()
	w := &TapWire{host: h}
	h.Do(func() error {
		request, noName := unix.NewIfreq(name)
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err = errors.Join(noName, err); err != nil {
			return err
		}
		w.file = os.NewFile(uintptr(fd), name)
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
		return unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	})
	h.T.Cleanup(func() { w.file.Close() })
	h.IP("link", "set", name, "up")
	return w
}

// SendLarge has the device receive a segment of TCP over IPv4, whose TCP header begins at l4.
func (w *TapWire) SendLarge(frame []byte, l4, segmentSize int) {
	const tcpChecksumAt = 16
	w.host.T.Helper()
	_, err := w.file.Write(append(offloadHeader(unix.VIRTIO_NET_HDR_GSO_TCPV4, segmentSize, l4, tcpChecksumAt), frame...))
	check(w.host.T, err)
}

// offloadHeader returns a virtio_net_hdr.
func offloadHeader(kind byte, segmentSize, start, offset int) []byte {
	header := []byte{unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, kind, 0, 0}
	for _, field := range []int{segmentSize, start, offset} {
		header = binary.NativeEndian.AppendUint16(header, uint16(field))
	}
	return header
}
