package device

import (
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// vnetHeader is struct virtio_net_hdr, in which the kernel and its TAP and
// packet sockets tell each other what is left to do on a frame.
type vnetHeader struct {
	flags, segmentation           uint8
	headersLen, segmentSize       uint16
	checksumStart, checksumOffset uint16
}

const vnetHeaderLen = 10

// applyTo reports false if the header does not fit the frame.
func (h *vnetHeader) applyTo(b *packet.Buffer) bool {
	segmentSize := int(h.segmentSize)
	switch h.segmentation &^ unix.VIRTIO_NET_HDR_GSO_ECN {
	case unix.VIRTIO_NET_HDR_GSO_NONE:
		segmentSize = 0
	case unix.VIRTIO_NET_HDR_GSO_TCPV4, unix.VIRTIO_NET_HDR_GSO_TCPV6, unix.VIRTIO_NET_HDR_GSO_UDP_L4:
	default:
		return false
	}
	if h.flags&unix.VIRTIO_NET_HDR_F_NEEDS_CSUM != 0 {
		return b.AcceptPartial(int(h.checksumStart), int(h.checksumOffset), segmentSize)
	}
	// A NIC that merges segments leaves no valid checksum either.
	return segmentSize == 0 || b.AcceptOffload(segmentSize)
}

func vnetHeaderOf(b *packet.Buffer) (h vnetHeader) {
	if !b.Offloaded() {
		return h
	}
	r, delegated := b.Delegate()
	if !delegated {
		return h
	}
	h = vnetHeader{
		flags: unix.VIRTIO_NET_HDR_F_NEEDS_CSUM, headersLen: uint16(r.Payload), segmentSize: uint16(r.SegmentSize),
		checksumStart: uint16(r.L4), checksumOffset: uint16(r.ChecksumOffset()),
	}
	switch {
	case r.SegmentSize == 0:
	case r.IPv6:
		h.segmentation = unix.VIRTIO_NET_HDR_GSO_TCPV6
	default:
		h.segmentation = unix.VIRTIO_NET_HDR_GSO_TCPV4
	}
	return h
}
