package packet

// VirtioHeader is struct virtio_net_hdr, in which guests, and the kernel's TAP and packet
// sockets, are told and tell what is left to do on a frame. The zero value asks for nothing.
type VirtioHeader struct {
	flags, segmentation           uint8
	headersLen, SegmentSize       uint16
	checksumStart, checksumOffset uint16
}

// Its flag, and its kinds of segmentation (virtio 1.2, section 5.1.6).
const (
	virtioNeedsChecksum = 1

	virtioWhole, virtioTCPv4, virtioTCPv6, virtioUDP = 0, 1, 4, 5
	virtioECN                                        = 0x80
)

// ApplyTo reports false if the header does not fit the frame.
func (h *VirtioHeader) ApplyTo(b *Buffer) bool {
	segmentSize := int(h.SegmentSize)
	switch h.segmentation &^ virtioECN {
	case virtioWhole:
		segmentSize = 0
	case virtioTCPv4, virtioTCPv6, virtioUDP:
	default:
		return false
	}
	if h.flags&virtioNeedsChecksum != 0 {
		return b.AcceptPartial(int(h.checksumStart), int(h.checksumOffset), segmentSize)
	}
	// A NIC that merges segments leaves no valid checksum either.
	return segmentSize == 0 || b.AcceptOffload(segmentSize)
}

// VirtioHeader is Delegate for a receiver that takes such a header. A large segment that is not Plain must be a train.
func (b *Buffer) VirtioHeader() (h VirtioHeader) {
	if !b.Offloaded() {
		return h
	}
	r, delegated := b.Delegate()
	train := r.Proto == ProtoUDP && b.IsLargeSegment()
	if train {
		r.leavePseudoHeader(b.Bytes())
	} else if !delegated {
		return h
	}
	h = VirtioHeader{
		flags: virtioNeedsChecksum, headersLen: uint16(r.Payload), SegmentSize: uint16(r.SegmentSize),
		checksumStart: uint16(r.L4), checksumOffset: uint16(r.ChecksumOffset()),
	}
	switch {
	case r.SegmentSize == 0:
	case train:
		h.segmentation = virtioUDP
	case r.IPv6:
		h.segmentation = virtioTCPv6
	default:
		h.segmentation = virtioTCPv4
	}
	return h
}
