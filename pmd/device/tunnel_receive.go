package device

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const longestDatagram = 0xffff

// controlRoom holds a packet's addresses, TOS, TTL, mark and segment size as control messages.
type controlRoom [20]uint64

func (c *controlRoom) bytes() []byte { return datapath.AsBytes(c[:]) }

// tunnelInbox holds the arguments of recvmmsg. It belongs to the worker that reads the socket.
type tunnelInbox struct {
	messages [packet.MaxBurst]message
	vectors  [packet.MaxBurst]unix.Iovec
	names    [packet.MaxBurst]unix.RawSockaddrInet6
	controls [packet.MaxBurst]controlRoom
	landing  [packet.MaxBurst]*packet.Buffer
	expected int // how many messages are worth a buffer
}

func (in *tunnelInbox) init() {
	in.expected = 1
	for i := range in.messages {
		in.vectors[i].SetLen(longestDatagram)
		in.messages[i].Msghdr = unix.Msghdr{Name: (*byte)(unsafe.Pointer(&in.names[i])), Iov: &in.vectors[i], Iovlen: 1, Control: &in.controls[i].bytes()[0]}
	}
}

// Receive makes one frame of each message, so that none is ever left in its hands.
func (d *tunnelSocket) Receive(t Thread, _ int, into []*packet.Buffer) (count int) {
	const burstBytes = 256 << 10 // as for a system port
	in, ready := &d.inbox, 0
	for ; ready < min(in.expected, len(into)); ready++ {
		if in.landing[ready] = t.Alloc(longestDatagram); in.landing[ready] == nil {
			break
		}
		in.vectors[ready].Base, in.messages[ready].Namelen = (*byte)(in.landing[ready].Data()), unix.SizeofSockaddrInet6
		in.messages[ready].SetControllen(len(in.controls[ready].bytes()))
	}
	read, _ := transferMessages(unix.SYS_RECVMMSG, d.fd, in.messages[:ready])
	t.Free(in.landing[read:ready])
	bytes := 0
	for i := range read {
		if into[count] = d.collect(t, i); into[count] != nil {
			count++
		} else {
			d.rxErrors.Add(1)
		}
		bytes += int(in.messages[i].length)
	}
	in.expected = max(min(2*read+2, burstBytes*read/max(bytes, 1)), 2)
	return count
}

// collect turns a message into a frame, or nil. It takes the buffer in which that has landed.
func (d *tunnelSocket) collect(t Thread, slot int) *packet.Buffer {
	landed, m := d.inbox.landing[slot:][:1], &d.inbox.messages[slot]
	b := landed[0]
	b.SetLen(int(m.length))
	headers, segmentSize := d.describe(slot)
	if m.Flags&(unix.MSG_TRUNC|unix.MSG_CTRUNC) != 0 || !headers.Dst.IsValid() {
		t.Free(landed)
		return nil
	}
	var room [packet.EthernetLen + packet.IPv6Len + packet.UDPLen]byte
	var front []byte
	if be := binary.BigEndian; d.overUDP() {
		port := (*[2]byte)(unsafe.Pointer(&d.inbox.names[slot].Port))
		front = append(headers.AppendHeaders(room[:0], packet.UDPLen+b.Len()), port[:]...)
		front = be.AppendUint32(be.AppendUint16(front, d.endpoint.Port), uint32(packet.UDPLen+b.Len())<<16) // the kernel has checked the sum
	} else {
		if !d.endpoint.IPv6 { // only there does a raw socket get the IP header
			b.Pull(b.IPv4().HeaderLen())
		}
		front = headers.AppendHeaders(room[:0], b.Len())
	}
	b.Prepend(len(front))
	copy(b.Bytes(), front)
	if b.Len() <= StandardFrame { // a large buffer is too dear to be parked for it
		if small := t.Alloc(b.Len()); small != nil {
			copy(small.Bytes(), b.Bytes())
			t.Free(landed)
			b, landed[0] = small, small
		}
	}
	if b.AcceptTunnelled(segmentSize) || segmentSize == 0 {
		return b
	}
	// The kernel has merged datagrams. Unless they are one run of TCP, the pipeline cuts them apart.
	if !b.AcceptOffload(segmentSize) {
		t.Free(landed)
		return nil
	}
	whole := t.Alloc(b.Len())
	if whole == nil {
		return b
	}
	if b.Join(whole) {
		b = whole
	} else {
		landed[0] = whole
	}
	t.Free(landed)
	return b
}

// describe reads what the kernel says of a message. The size is zero unless it has merged several datagrams.
func (d *tunnelSocket) describe(slot int) (h packet.IPHeaders, segmentSize int) {
	in, native := &d.inbox, binary.NativeEndian
	if h.Src, h.Proto = netip.AddrFrom16(in.names[slot].Addr), packet.ProtoGRE; !d.endpoint.IPv6 {
		h.Src = netip.AddrFrom4((*unix.RawSockaddrInet4)(unsafe.Pointer(&in.names[slot])).Addr)
	}
	if d.overUDP() {
		h.Proto = packet.ProtoUDP
	}
	for rest := in.controls[slot].bytes()[:in.messages[slot].Controllen]; len(rest) >= unix.SizeofCmsghdr; {
		c, data, next, err := unix.ParseOneSocketControlMessage(rest)
		if rest = next; err != nil {
			break
		}
		switch ip := int(c.Level) == d.family.level; {
		case c.Level == unix.SOL_UDP && c.Type == unix.UDP_GRO:
			segmentSize = int(native.Uint32(data))
		case c.Level == unix.SOL_SOCKET && c.Type == unix.SO_MARK:
			h.DstMAC, h.SrcMAC = datapath.Envelope{Mark: native.Uint32(data)}.Addresses()
		case !ip:
		case c.Type == d.family.ttl:
			h.TTL = uint8(native.Uint32(data))
		case c.Type == d.family.tos && d.endpoint.IPv6:
			h.TOS = uint8(native.Uint32(data))
		case c.Type == d.family.tos:
			h.TOS = data[0]
		case c.Type == d.family.addresses && d.endpoint.IPv6:
			h.Dst = netip.AddrFrom16((*unix.Inet6Pktinfo)(unsafe.Pointer(&data[0])).Addr)
		case c.Type == d.family.addresses:
			h.Dst = netip.AddrFrom4((*unix.Inet4Pktinfo)(unsafe.Pointer(&data[0])).Addr)
		}
	}
	return h, segmentSize
}

// transferMessages is recvmmsg or sendmmsg.
func transferMessages(call uintptr, fd int, messages []message) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(messages))), uintptr(len(messages)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
