package packet

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/ip4defrag"
	"github.com/gopacket/gopacket/layers"
)

func newFrame(n int) *Buffer { return NewBuffer(make([]byte, n)) }

func TestSumsAgreeWithAddingWordByWord(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 4))
	for round := range 2000 {
		data, want := bytes.Repeat([]byte{0xff}, rng.IntN(1<<rng.IntN(17)+1)), uint32(0)
		for i := range data {
			if round%8 != 0 {
				data[i] = byte(rng.Uint32())
			}
			want += uint32(data[i]) << (i % 2 * 8)
			want = want&0xffff + want>>16
		}
		to := make([]byte, len(data)+1)
		if got, copied := Sum(0).AddBytes(data).Fold(), Sum(0).AddCopy(to, data).Fold(); got != uint16(want) || copied != got || !bytes.Equal(to, append(data, 0)) {
			t.Fatalf("%d bytes sum to %#x, and as they are copied to %#x; want %#x", len(data), got, copied, want)
		}
	}
}

const vxlanStart = EthernetLen + IPv4Len + UDPLen

// tunnelledRun returns the wire frames of a run of TCP in VXLAN.
func tunnelledRun(t testing.TB, rng *rand.Rand) (frames [][]byte) {
	s, size := randomSample(rng), 32
	s.udp, s.cwr, s.labels, s.tunnel = false, false, 0, layers.IPProtocolUDP
	size += rng.IntN(len(s.payload)/2 - size + 1)
	length := len(s.payload)
	s.payload = append(s.payload, 0) // so that no frame has FIN
	for from := 0; from+32 <= length; from += size {
		frame, _ := s.frame(t, len(frames), from, min(from+size, length))
		frames = append(frames, frame)
	}
	return frames
}

// train merges frames as the kernel does for a socket.
func train(frames [][]byte) *Buffer {
	merged := slices.Clone(frames[0])
	for _, frame := range frames[1:] {
		merged = append(merged, frame[vxlanStart:]...)
	}
	fitIP(merged[EthernetLen:], len(merged)-EthernetLen, 0)
	b := NewBuffer(merged)
	b.AcceptOffload(len(frames[0]) - vxlanStart)
	return b
}

func TestJoinUndoesCutOrRefuses(t *testing.T) {
	for seed := range uint64(500) {
		rng := rand.New(rand.NewPCG(seed, 5))
		frames := tunnelledRun(t, rng)
		b := train(frames)
		whole := newFrame(0xffff)
		if !b.Join(whole) || whole.OffloadIsOutermost() {
			t.Fatalf("seed %d: not joined", seed)
		}
		if got, _ := cutAll(whole); !slices.EqualFunc(got, frames, bytes.Equal) {
			t.Fatalf("seed %d: it cuts into other frames than it was joined from", seed)
		}
		victim := frames[rng.IntN(len(frames))]
		at := vxlanStart + rng.IntN(min(len(victim)-vxlanStart, 30<<rng.IntN(8)))
		if victim[at] ^= 1 << rng.IntN(8); train(frames).Join(whole) {
			t.Fatalf("seed %d: joined in spite of a changed bit in byte %d", seed, at)
		}
		if frames = tunnelledRun(t, rng); len(frames) > 2 && train(slices.Delete(frames, 1, 2)).Join(whole) {
			t.Fatalf("seed %d: joined across a lost frame", seed)
		}
	}
}

func TestTrainsCutIntoTheSameFrames(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 9))
		s := randomSample(rng)
		s.labels, s.tunnel, s.payload = 0, layers.IPProtocolUDP, bytes.Repeat(s.payload, 7)
		frame, l4 := s.frame(t, 0, 0, len(s.payload))
		b := NewBuffer(frame)
		b.AcceptPartial(l4, s.checksumOffset(), 100+rng.IntN(300)<<rng.IntN(4)%(len(s.payload)-101))
		if b.MakesTrains() {
			t.Fatal("another's tunnel would be sent as trains")
		}
		b.SetEncapsulated()
		var got [][]byte
		err := b.CutToTrains(newFrame, func(train *Buffer) {
			frames, _ := cutAll(train)
			if got = append(got, frames...); len(frames) > LongestTrain {
				t.Fatalf("seed %d: a train of %d", seed, len(frames))
			}
		})
		if want, _ := cutAll(b); err != nil || !b.MakesTrains() || !slices.EqualFunc(got, want, bytes.Equal) {
			t.Fatalf("seed %d: %d frames, unlike the %d expected: %v", seed, len(got), len(want), err)
		}
	}
}

func TestUnfinishedFramesShowByTheirChecksum(t *testing.T) {
	for seed := range uint64(200) {
		s := randomSample(rand.New(rand.NewPCG(seed, 6)))
		s.labels, s.tunnel = 0, layers.IPProtocolUDP
		frame, l4 := s.frame(t, 0, 0, len(s.payload))
		if NewBuffer(frame).AcceptTunnelled(0) {
			t.Fatalf("seed %d: a finished frame was taken for unfinished", seed)
		}
		inner := NewBuffer(frame[vxlanStart+8:])
		inner.AcceptOffload(0)
		inner.Delegate()
		b := NewBuffer(append(frame[:vxlanStart+8:vxlanStart+8], inner.Bytes()...))
		if !b.AcceptTunnelled(0) {
			t.Fatalf("seed %d: an unfinished frame was not noticed", seed)
		}
		pieces, _ := cutAll(b)
		if s.udp && !bytes.Equal(pieces[0][l4:], frame[l4:]) || !s.udp && len(pieces[0])-vxlanStart-8-inner.LinkHeaderLen() > leastPathMTU {
			t.Fatalf("seed %d: the first of %d pieces has %d bytes", seed, len(pieces), len(pieces[0]))
		}
	}
}

func TestFragmentsAreWhatGopacketReassembles(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 7))
		s := randomSample(rng)
		s.labels, s.tunnel, s.payload = 0, layers.IPProtocolUDP, append(s.payload, make([]byte, 1500)...)
		frame, _ := s.frame(t, 0, 0, len(s.payload))
		mtu, defragmenter := 200+rng.IntN(1300), ip4defrag.NewIPv4Defragmenter()
		var whole *layers.IPv4
		done := NewBuffer(frame).Fragment(mtu, newFrame, func(b *Buffer) {
			ip := gopacket.NewPacket(b.Bytes(), layers.LayerTypeEthernet, gopacket.Default).NetworkLayer().(*layers.IPv4)
			if int(ip.Length) > mtu || !Sum(0).AddBytes(ip.Contents).Valid() {
				t.Fatalf("seed %d: bad fragment %x", seed, ip.Contents)
			}
			whole, _ = defragmenter.DefragIPv4(ip)
		})
		if !done || whole == nil || !bytes.Equal(whole.Payload, frame[EthernetLen+IPv4Len:]) {
			t.Fatalf("seed %d: the fragments do not make the packet", seed)
		}
		if frame[EthernetLen+6] |= 0x40; NewBuffer(frame).Fragment(mtu, newFrame, func(*Buffer) {}) {
			t.Fatal("fragmented in spite of DF")
		}
	}
}

func TestAnswerToAnOversizePacket(t *testing.T) {
	for _, ipv6 := range []bool{false, true} {
		s := sample{ipv6: ipv6, tags: 1, tunnel: layers.IPProtocolUDP, payload: make([]byte, 1500)}
		frame, _ := s.frame(t, 0, 0, len(s.payload))
		o, ok := NewBuffer(frame).FindOversize(1500)
		if !ok {
			t.Fatal("there is no sender to tell")
		}
		answer := o.AppendAnswer(nil)
		decoded := gopacket.NewPacket(answer, layers.LayerTypeEthernet, gopacket.Default)
		icmp, header, src := decoded.Layer(layers.LayerTypeICMPv4), "\x03\x04", "10.0.0.2"
		if ipv6 {
			icmp, header, src = decoded.Layer(layers.LayerTypeICMPv6), "\x02\x00", "fd00::2"
		}
		message := slices.Concat(icmp.LayerContents(), icmp.LayerPayload())
		ip, sum := answer[o.l3:], Sum(0)
		if ipv6 {
			sum = PseudoHeader((*IPv6)(ip).Addresses(), ProtoICMPv6, len(message))
		}
		if from, _ := Ends(ip); from.String() != src || string(message[:2]) != header || binary.BigEndian.Uint32(message[4:]) != 1500-50-VLANLen ||
			!bytes.HasPrefix(frame[o.l3:], message[ICMPLen:]) || !sum.AddBytes(message).Valid() {
			t.Errorf("the answer is %v", decoded)
		}
		if _, ok := NewBuffer(answer).FindOversize(400); ok {
			t.Error("an ICMP error would be answered")
		}
		frame[o.Inner] |= 1
		if _, ok := NewBuffer(frame).FindOversize(1500); ok {
			t.Error("a multicast frame would be answered")
		}
	}
}

func FuzzTunnel(f *testing.F) {
	for seed := range uint64(8) {
		frames := tunnelledRun(f, rand.New(rand.NewPCG(seed, 8)))
		f.Add(train(frames[:2]).Bytes(), uint16(len(frames[0])-vxlanStart))
		f.Add(frames[0], uint16(len(frames[0])-EthernetLen-1))
	}
	f.Fuzz(func(t *testing.T, frame []byte, size uint16) {
		if len(frame) < EthernetLen {
			return
		}
		b, whole := NewBuffer(frame), newFrame(len(frame))
		if o, ok := b.FindOversize(int(size)); ok {
			if o.Parties(); len(o.AppendAnswer(nil)) > LongestAnswer {
				t.Error("the answer is too long")
			}
		}
		b.Fragment(int(size), newFrame, func(*Buffer) {})
		if b.AcceptTunnelled(int(size)) {
			whole = b
		} else if !b.AcceptOffload(int(size)) || !b.Join(whole) {
			return
		}
		if _, ok := cutAll(whole); !ok {
			t.Error("an accepted frame cannot be cut")
		}
	})
}
