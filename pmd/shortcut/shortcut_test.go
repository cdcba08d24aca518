package shortcut

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	testPort  = 7
	testEntry = MaxEntries - 1
	testMTU   = 1000
)

// rig is two veths, and a test that plays the worker.
type rig struct {
	*testing.T
	*Table
	host         *harness.Host
	near, far    *harness.Wire
	loopback     *harness.Wire
	socket       int
	in, outIndex int
	key          Key
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	h := harness.NewHost(t)
	h.Veth("in", h, "near")
	h.Veth("out", h, "far")
	r := &rig{T: t, host: h, near: h.Wire("near"), far: h.Wire("far"), loopback: h.Wire("lo")}
	h.Do(func() (err error) {
		in, inErr := net.InterfaceByName("in")
		out, outErr := net.InterfaceByName("out")
		r.Table, err = Load()
		if err := errors.Join(inErr, outErr, err); err != nil {
			return err
		}
		t.Cleanup(r.Close)
		r.in, r.outIndex = in.Index, out.Index
		if r.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		t.Cleanup(func() { unix.Close(r.socket) })
		attachment, err := r.Attach(r.socket, r.in)
		if err != nil {
			return err
		}
		t.Cleanup(attachment.Close)
		return unix.Bind(r.socket, &unix.SockaddrLinklayer{Protocol: uint16(asLoaded(unix.ETH_P_ALL)), Ifindex: r.in})
	})
	stayOnOneCPU(t)
	return r
}

func stayOnOneCPU(t *testing.T) {
	runtime.LockOSThread() // for good, so that the thread ends with the test
	var usable, one unix.CPUSet
	err := unix.SchedGetaffinity(0, &usable)
	for cpu := 0; err == nil && one.Count() == 0; cpu++ {
		if usable.IsSet(cpu) {
			one.Set(cpu)
			err = unix.SchedSetaffinity(0, &one)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}

func segment(f *family, payload int) []byte {
	if f == ipv6 {
		return harness.TCP{Src: "fd00::1", Dst: "fd00::2", Payload: make([]byte, payload)}.Frame()
	}
	return harness.TCP{Payload: make([]byte, payload)}.Frame()
}

func (r *rig) open(sample []byte, route Route) {
	var ok bool
	r.key, ok = KeyOf(r.in, sample)
	route.In, route.Mask, route.IfIndex, route.MTU = testPort, cmp.Or(route.Mask, new(flow.Key)), r.outIndex, testMTU
	if !ok || !r.Open(testEntry, &r.key, sample, &route) {
		r.Fatal("cannot open an entry")
	}
}

// deliver returns when the kernel is done with a frame, which is so once a later one
// has passed the same CPU's queue.
func (r *rig) deliver(frame []byte) {
	r.Helper()
	r.near.Send(frame)
	marker := make([]byte, packet.EthernetLen)
	r.loopback.Send(marker)
	r.loopback.Expect(marker)
}

// send returns what the short cut makes of a frame, or nil if the socket got it, and leaves it there.
func (r *rig) send(frame []byte) []byte {
	r.Helper()
	r.deliver(frame)
	if taken := r.Taken(testEntry); taken == (datapath.Counters{}) {
		return nil
	} else if taken != (datapath.Counters{Packets: 1, Bytes: uint64(len(frame))}) {
		r.Fatalf("a frame of %d bytes counted as %v", len(frame), taken)
	}
	return r.far.Receive()
}

// serve empties the socket, which must hold so many frames.
func (r *rig) serve(frames int) {
	r.Helper()
	for ; ; frames-- {
		if _, err := unix.Read(r.socket, make([]byte, 1)); err != nil {
			break
		}
	}
	if frames != 0 || !r.CatchUp(testPort, r.socket) {
		r.Fatalf("the socket lacked %d frames, or the worker has not caught up", frames)
	}
}

// enter opens an entry, and serves its first frame.
func (r *rig) enter(sample []byte, route Route) {
	r.open(sample, route)
	r.send(sample)
	r.serve(1)
}

func keyOfFrame(frame []byte, mask *flow.Key) (terms []flow.Term, layers packet.Layers) {
	var key flow.Key
	layers = key.Extract(frame, 1)
	return flow.AppendTerms(nil, &key, mask), layers
}

// The twin is the forwarder's parser: a frame must take the short cut just if the
// connection, and all that the megaflow reads, are the sample's.
func TestEveryHeaderBitAgreesWithTheParser(t *testing.T) {
	r := newRig(t)
	for seed := range uint64(8) {
		rng, f := rand.New(rand.NewPCG(seed, 0)), []*family{ipv4, ipv6}[seed%2]
		var mask flow.Key
		for i := range mask.Words() {
			mask.Words()[i] = ^uint64(0)
		}
		mask.IPTOS, mask.IPTTL, mask.IPFrag = uint8(rng.Uint32()), uint8(rng.Uint32()), flow.FragAny|flow.FragLater
		mask.IPv6Label.Set(rng.Uint32())
		mask.TCPFlags.Set(uint16(rng.Uint32()))
		sample := segment(f, 8)
		want, wantLayers := keyOfFrame(sample, &mask)
		r.enter(sample, Route{Mask: &mask})
		for bit := range 8 * len(sample) {
			frame := slices.Clone(sample)
			frame[bit/8] ^= 1 << (bit % 8)
			terms, layers := keyOfFrame(frame, &mask)
			same, sent := layers == wantLayers && slices.Equal(terms, want), r.send(frame)
			if key, ok := KeyOf(r.in, frame); same != bytes.Equal(sent, frame) || same && (!ok || key != r.key) {
				t.Fatalf("seed %d: with bit %d of byte %d changed, the megaflow matches: %v; the short cut sent %x", seed, bit%8, bit/8, same, sent)
			}
			r.serve(map[bool]int{false: 1}[same])
		}
		r.Shut(testEntry, &r.key)
	}
	r.far.ExpectNothing()
}

func TestNoFramePassesOneInTheSocket(t *testing.T) {
	r := newRig(t)
	sample := segment(ipv4, testMTU-40)
	expect := func(frame []byte, cut bool) {
		t.Helper()
		if sent := r.send(frame); (sent != nil) != cut {
			t.Fatalf("took the short cut: %v", !cut)
		}
	}
	r.open(sample, Route{})
	for _, disturb := range []func(){
		func() { expect(sample, false) }, // the first
		func() { expect(segment(ipv4, testMTU-39), false) },
		func() { r.Hold(testEntry); expect(sample, false) },
	} {
		disturb()
		if r.CatchUp(testPort, r.socket) {
			t.Fatal("caught up with a frame in the socket")
		}
		expect(sample, false)
		r.serve(2)
		expect(sample, true)
	}
	// Frames of other connections hold nothing up.
	expect(harness.Tagged(sample, packet.EthVLAN, 5), false)
	expect(segment(ipv6, 0), false)
	expect(sample, true)
	r.serve(2)

	r.deliver(sample)
	if last := r.Shut(testEntry, &r.key); last.Packets != 1 {
		t.Errorf("the last count is %v", last)
	}
	r.deliver(sample)
	r.serve(1)
	if sent, refused := r.Fates(testEntry); sent != (datapath.Counters{Packets: 5, Bytes: 5 * uint64(len(sample))}) || refused.Packets != 0 {
		t.Errorf("sent %v, refused %v", sent, refused)
	}
}

// The twin counts in 64 bits, where no number wraps.
func TestATrackedEntryTakesJustPlainSegmentsWithinItsBounds(t *testing.T) {
	const seqSlack, ackSlack = 3000, 70_000
	r := newRig(t)
	for seed := range uint64(4) {
		rng, f := rand.New(rand.NewPCG(seed, 0)), []*family{ipv4, ipv6}[seed%2]
		seq, ack := int64(1<<32-5*seqSlack), int64(1<<31-5*ackSlack)
		numbered := func(seq, ack int64, payload int) []byte {
			frame := segment(f, payload)
			binary.BigEndian.PutUint64(frame[f.l4+tcpSeqAt:], uint64(seq)<<32|uint64(uint32(ack)))
			return frame
		}
		r.enter(numbered(seq, ack, 0), Route{Bounds: &conntrack.Bounds{Seq: uint32(seq), SeqSlack: seqSlack, Ack: uint32(ack), AckSlack: ackSlack}})
		r.Progress(testEntry)
		for range 300 {
			stray := func(slack int64) int64 {
				return []int64{-slack - 1, -slack, -1, 0, 0, 1, slack, slack + 1}[rng.IntN(8)]
			}
			bySeq, byAck, payload, window := stray(seqSlack), stray(ackSlack), 6+rng.IntN(900), uint16(rng.Uint32())
			frame := numbered(seq+bySeq, ack+byAck, payload)
			flags, words := []byte{0x10, 0x10, 0x10, 0x18, 0x50, 0x11, 0x12, 0x14, 0}[rng.IntN(9)], []int{5, 5, 5, 6, 4, 15}[rng.IntN(6)]
			frame[f.l4+tcpOffsetAt], frame[f.l4+tcpFlagsAt], payload = byte(words<<4), flags, payload+packet.TCPLen-4*words
			binary.BigEndian.PutUint16(frame[f.l4+tcpWindowAt:], window)
			plain := flags&^0x48 == 0x10 && words >= 5 && payload >= 0 && max(bySeq, -bySeq) <= seqSlack && max(byAck, -byAck) <= ackSlack
			sent := r.send(frame)
			progress, moved := r.Progress(testEntry)
			if want := (conntrack.Progress{End: uint32(seq + max(bySeq+int64(payload), 0)), Ack: uint32(ack + byAck), Window: window}); plain != (sent != nil) || plain != moved || plain && progress != want {
				t.Fatalf("seed %d: %x was taken: %v, with progress %+v; want %v and %+v", seed, frame[:f.headersLen()], sent != nil, progress, plain, want)
			}
			if plain {
				seq, ack = seq+max(bySeq+int64(payload), 0), ack+max(byAck, 0)
			}
			r.serve(map[bool]int{false: 1}[plain])
		}
		r.Shut(testEntry, &r.key)
	}
}

func TestRewritesSpareTheOriginal(t *testing.T) {
	r := newRig(t)
	for _, before := range []harness.TCP{{}, {Src: "fd00::1", Dst: "fd00::2"}} {
		after := before
		after.DstMAC, after.SrcMAC, after.TTL = "02:00:00:00:00:0a", "02:00:00:00:00:0b", 9
		// A socket for one protocol gets its frames after tcx.
		var stack int
		r.host.Do(func() (err error) {
			stack, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
			return err
		})
		defer unix.Close(stack)
		r.enter(before.Frame(), Route{Rewritten: after.Frame()})
		if err := unix.Bind(stack, &unix.SockaddrLinklayer{Protocol: binary.NativeEndian.Uint16(before.Frame()[addressesLen:]), Ifindex: r.in}); err != nil {
			t.Fatal(err)
		}
		sent, left := r.send(before.Frame()), make([]byte, 100)
		n, err := unix.Read(stack, left)
		if !bytes.Equal(sent, after.Frame()) || err != nil || !bytes.Equal(left[:n], before.Frame()) {
			t.Errorf("sent %x\nwant %x\nleft %x (%v)\nwant %x", sent, after.Frame(), left, err, before.Frame())
		}
		r.Shut(testEntry, &r.key)
	}
}

func TestRefusedFramesAreCounted(t *testing.T) {
	r := newRig(t)
	sample := segment(ipv6, 200)
	r.enter(sample, Route{})
	r.host.IP("link", "set", "far", "mtu", "100")
	r.deliver(sample)
	if sent, refused := r.Fates(testEntry); sent.Packets != 0 || refused.Packets != 1 {
		t.Errorf("sent %v, refused %v", sent, refused)
	}
}

func TestFramesThatAnotherProgramKeepsNeverEnter(t *testing.T) {
	const tcxDrop = 2
	r := newRig(t)
	r.host.Do(func() error {
		drop, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: code{asm.Mov.Imm(asm.R0, tcxDrop), asm.Return()}})
		if err != nil {
			return err
		}
		defer drop.Close()
		hook, err := link.AttachTCX(link.TCXOptions{Interface: r.in, Program: drop, Attach: ebpf.AttachTCXIngress, Anchor: link.Head()})
		if err == nil {
			t.Cleanup(func() { hook.Close() })
		}
		return err
	})
	sample := segment(ipv4, 0)
	r.enter(sample, Route{})
	r.send(sample)
	r.serve(1)
}

func TestReverse(t *testing.T) {
	for _, pair := range [][2]string{{"10.0.0.1", "10.9.9.2"}, {"fd00::1", "fd99::2"}} {
		forth, _ := KeyOf(1, harness.TCP{Src: pair[0], Dst: pair[1], SrcPort: 1, DstPort: 999}.Frame())
		back, ok := KeyOf(2, harness.TCP{Src: pair[1], Dst: pair[0], SrcPort: 999, DstPort: 1}.Frame())
		if !ok || forth.Reverse(2) != back {
			t.Errorf("the reverse of %v is %v, want %v", forth, forth.Reverse(2), back)
		}
	}
}

func FuzzKeyOf(f *testing.F) {
	f.Add(segment(ipv4, 0))
	f.Add(segment(ipv6, 9))
	f.Fuzz(func(t *testing.T, frame []byte) {
		var parsed flow.Key
		layers := parsed.Extract(frame, 1)
		if key, ok := KeyOf(1, frame); ok && (parsed.IPProto != packet.ProtoTCP || parsed.IsFragment() || int(layers.L4) != key.family().l4) {
			t.Errorf("the parser finds %+v, and protocol %d", layers, parsed.IPProto)
		}
	})
}
