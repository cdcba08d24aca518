package device

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"sync"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// trainBytes is the most that the kernel takes in one message.
const trainBytes = longestDatagram - packet.IPv6Len - packet.UDPLen

// address is all that the kernel needs to make a packet's outer headers.
type address struct {
	datapath.Envelope
	src, dst netip.Addr
	tos, ttl uint8
	sender   uint16
}

// addressOf reads a frame that the pipeline has made, and returns the length of what the kernel will make anew.
func (d *tunnelSocket) addressOf(b *packet.Buffer) (a address, headersLen int) {
	frame := b.Bytes()
	ip := frame[packet.EthernetLen:]
	a.Envelope = datapath.EnvelopeOf(flow.MAC(frame), flow.MAC(frame[6:]))
	if a.src, a.dst = packet.Ends(ip); d.endpoint.IPv6 {
		a.tos, a.ttl, headersLen = (*packet.IPv6)(ip).TrafficClass(), (*packet.IPv6)(ip).HopLimit(), packet.EthernetLen+packet.IPv6Len
	} else {
		a.tos, a.ttl, headersLen = (*packet.IPv4)(ip).TOS(), (*packet.IPv4)(ip).TTL(), packet.EthernetLen+packet.IPv4Len
	}
	if d.overUDP() {
		a.sender, headersLen = binary.BigEndian.Uint16(frame[headersLen:])%sourcePorts, headersLen+packet.UDPLen
	}
	return a, headersLen
}

// train holds the arguments of sendmmsg for datagrams with one address and one length, but for a shorter last.
// The kernel takes those of UDP in one message, and cuts that as late as it can.
type train struct {
	count, size, bytes int
	full               bool // its last datagram is short
	vectors            [packet.LongestTrain][2]unix.Iovec
	messages           [packet.LongestTrain]message
	name               unix.RawSockaddrInet6
	control            controlRoom
	headers            [longestDatagram]byte // of the pieces of a large segment
}

// trains has one for each worker that is sending.
var trains = sync.Pool{New: func() any { return new(train) }}

func (t *train) takes(length int) bool {
	return t.count == 0 || !t.full && t.count < packet.LongestTrain && length <= t.size && t.bytes+length <= trainBytes
}

func (t *train) add(head, tail []byte) {
	if t.count == 0 {
		t.size, t.bytes = len(head)+len(tail), 0
	}
	v := &t.vectors[t.count]
	v[0].Base, v[1].Base = unsafe.SliceData(head), unsafe.SliceData(tail)
	v[0].SetLen(len(head))
	v[1].SetLen(len(tail))
	t.count, t.bytes, t.full = t.count+1, t.bytes+len(head)+len(tail), len(head)+len(tail) < t.size
}

func (d *tunnelSocket) Send(thread Thread, _ int, frames []*packet.Buffer) int {
	t := trains.Get().(*train)
	defer trains.Put(t)
	var refused frameSet
	for next := 0; next < len(frames); {
		a, headersLen := d.addressOf(frames[next])
		if frames[next].IsLargeSegment() {
			if !d.sendLarge(t, a, frames[next], headersLen) {
				refused = refused.with(next)
			}
			next++
			continue
		}
		for _, b := range frames[next:] {
			if other, _ := d.addressOf(b); other != a || b.IsLargeSegment() || !t.takes(b.Len()-headersLen) {
				break
			}
			t.add(b.Bytes()[headersLen:], nil)
		}
		wanted := t.count
		sent := d.sendTrain(t, a)
		if next += sent; sent < wanted {
			refused, next = refused.with(next), next+1
		}
	}
	sent := refused.moveToEnd(frames)
	thread.Free(frames[:sent])
	return sent
}

// sendLarge reports whether all pieces of a large segment have left. Its payload is not copied here.
func (d *tunnelSocket) sendLarge(t *train, a address, b *packet.Buffer, headersLen int) bool {
	var c packet.Cutter
	if !c.Begin(b) {
		return false
	}
	a.Checksum = true // the kernel cuts no train without
	for c.More() {
		for room := t.headers[:]; c.More() && t.takes(c.Len()-headersLen) && len(room) >= c.HeadersLen(); room = room[c.HeadersLen():] {
			t.add(room[headersLen:c.HeadersLen()], c.Headers(room))
		}
		if wanted := t.count; wanted == 0 || d.sendTrain(t, a) < wanted {
			return false
		}
	}
	return true
}

// sendTrain empties a train, and returns how many datagrams came before the first that was refused.
func (d *tunnelSocket) sendTrain(t *train, a address) int {
	count, s := t.count, &d.senders[a.sender]
	t.count = 0
	s.mu.Lock()
	defer s.mu.Unlock()
	if d.ready(s, a.Envelope) != nil {
		return 0
	}
	header, control := d.direct(t, a)
	if count > 1 && d.overUDP() && a.Checksum {
		t.messages[0].Msghdr = header
		t.messages[0].SetIovlen(2 * count)
		t.messages[0].SetControllen(len(appendControl(control, unix.SOL_UDP, unix.UDP_SEGMENT, uint16(t.size))))
		switch _, errno := transferMessages(unix.SYS_SENDMMSG, s.fd, t.messages[:1]); errno {
		case 0:
			return count
		case unix.EIO, unix.EINVAL, unix.EMSGSIZE: // the route cannot take a train, or its datagrams must be fragmented
		default:
			return 0
		}
	}
	for i := range count {
		t.messages[i].Msghdr = header
		t.messages[i].Iov = &t.vectors[i][0]
	}
	sent, _ := transferMessages(unix.SYS_SENDMMSG, s.fd, t.messages[:count])
	return sent
}

// direct returns the header of a message for the train's first datagram, and its control messages.
func (d *tunnelSocket) direct(t *train, a address) (header unix.Msghdr, control []byte) {
	control = t.control.bytes()[:0]
	if t.name = (unix.RawSockaddrInet6{Family: uint16(d.family.domain)}); d.endpoint.IPv6 {
		t.name.Addr = a.dst.As16()
		control = appendControl(control, d.family.level, d.family.addresses, unix.Inet6Pktinfo{Addr: a.src.As16()})
	} else {
		(*unix.RawSockaddrInet4)(unsafe.Pointer(&t.name)).Addr = a.dst.As4()
		control = appendControl(control, d.family.level, d.family.addresses, unix.Inet4Pktinfo{Spec_dst: a.src.As4()})
	}
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&t.name.Port))[:], d.endpoint.Port)
	control = appendControl(control, d.family.level, d.family.tos, int32(a.tos))
	if control = appendControl(control, d.family.level, d.family.ttl, int32(a.ttl)); a.Mark != 0 {
		control = appendControl(control, unix.SOL_SOCKET, unix.SO_MARK, a.Mark)
	}
	header = unix.Msghdr{Name: (*byte)(unsafe.Pointer(&t.name)), Namelen: unix.SizeofSockaddrInet6, Iov: &t.vectors[0][0], Iovlen: 2, Control: &control[0]}
	header.SetControllen(len(control))
	return header, control
}

// appendControl appends a control message to a list that has room for it.
func appendControl[T any](list []byte, level int, kind int32, value T) []byte {
	at, size := len(list), int(unsafe.Sizeof(value))
	list = list[:at+unix.CmsgSpace(size)]
	header := (*unix.Cmsghdr)(unsafe.Pointer(&list[at]))
	header.Level, header.Type = int32(level), kind
	header.SetLen(unix.CmsgLen(size))
	*(*T)(unsafe.Pointer(&list[at+unix.CmsgLen(0)])) = value
	return list
}

// tunnelSender is a socket that only sends. It opens when it is first needed, and the kernel chooses its UDP port.
type tunnelSender struct {
	mu                    sync.Mutex
	open                  bool
	fd                    int
	mayFragment, checksum bool // as its options stand
}

// ready gives a sender the options that no control message can.
func (d *tunnelSocket) ready(s *tunnelSender, e datapath.Envelope) (err error) {
	if !s.open {
		if s.fd, err = d.newSocket(); err != nil {
			return err
		}
		if err = deafen(s.fd); err != nil {
			return errors.Join(err, unix.Close(s.fd))
		}
		growQueues(s.fd)
		s.open, s.mayFragment, s.checksum = true, !e.MayFragment, true
	}
	if f := d.family; s.mayFragment != e.MayFragment {
		value := f.never
		if s.mayFragment = e.MayFragment; e.MayFragment {
			value = f.always
		}
		err = unix.SetsockoptInt(s.fd, f.level, f.fragmenting, value)
	}
	if s.checksum != e.Checksum && d.overUDP() {
		unchecked := 1
		if s.checksum = e.Checksum; e.Checksum {
			unchecked = 0
		}
		err = errors.Join(err, unix.SetsockoptInt(s.fd, d.family.uncheckedLevel, d.family.unchecked, unchecked))
	}
	return err
}

// deafen makes a socket discard all that comes for it. The kernel still learns paths' MTUs from errors about what it sends.
func deafen(fd int) error {
	discard, _ := bpf.RetConstant{}.Assemble() // it cannot fail
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: discard.Op}})
}
