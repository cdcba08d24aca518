package conntrack

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

var long = strings.Repeat(filler, 200)

// piece returns the fragment of a frame that has some of its IP payload.
func piece(frame []byte, from, to int) []byte {
	ip := frame[packet.EthernetLen:]
	if ip[0]>>4 == 6 {
		data := ip[packet.IPv6Len:]
		header := []byte{ip[6], 0, byte(from >> 8), byte(from), 0, 0, 0, 7}
		if to < len(data) {
			header[3] |= 1
		}
		out := slices.Concat(frame[:len(frame)-len(data)], header, data[from:min(to, len(data))])
		out[packet.EthernetLen+6] = packet.ProtoFragment
		(*packet.IPv6)(out[packet.EthernetLen:]).SetPayloadLen(len(out) - packet.EthernetLen - packet.IPv6Len)
		return out
	}
	data := ip[packet.IPv4Len:]
	out := slices.Concat(frame[:len(frame)-len(data)], data[from:min(to, len(data))])
	header := (*packet.IPv4)(out[packet.EthernetLen:])
	binary.BigEndian.PutUint16(header[6:], uint16(from/8))
	if to < len(data) {
		header[6] |= 0x20
	}
	header.SetTotalLen(len(out) - packet.EthernetLen)
	*header.Checksum() = packet.Checksum{}
	header.Checksum().Set(packet.Sum(0).AddBytes(header[:]))
	return out
}

func cut(frame []byte, size int) (pieces [][]byte) {
	for from := 0; from < len(parsed(frame).Buf.Segment()); from += size {
		pieces = append(pieces, piece(frame, from, from+size))
	}
	return pieces
}

func (r *rig) reassemble(request Request, frame []byte, want Fate) (state string, frames [][]byte) {
	r.Helper()
	p := parsed(frame)
	fate, whole := r.worker.Reassemble(&request, p)
	if fate != want {
		r.Fatalf("fate is %d, want %d", fate, want)
	}
	for frame := whole.Next(); frame != nil; frame = whole.Next() {
		frames = append(frames, bytes.Clone(frame))
	}
	r.worker.Release(whole)
	return stateOf(p), frames
}

func TestFragmentsLeaveAsTheyCameButTranslated(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		for seed := range uint64(30) {
			rng := rand.New(rand.NewPCG(seed, 0))
			size, request := 8*(3+rng.IntN(200)), s.toPublic(NATSource, 4000, 0)
			request.Zone = uint16(seed)
			in := cut(s.path(s.client, 1000, s.server, 53).udp(long), size)
			rng.Shuffle(len(in), func(i, j int) { in[i], in[j] = in[j], in[i] })
			for _, frame := range in[1:] {
				r.reassemble(request, frame, Held)
			}
			state, out := r.reassemble(request, in[0], Tracked)
			if state != "new|snat" || !slices.EqualFunc(out, cut(s.path(s.public, 4000, s.server, 53).udp(long), size), bytes.Equal) {
				r.Fatalf("seed %d: state %q, frames %x", seed, state, out)
			}
		}
		if held := r.Status().HeldFragments; held != 0 {
			r.Fatalf("%d fragments are held", held)
		}
	})
}

func TestBadFragments(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		p := s.path(s.client, 1000, s.server, 53)
		whole := p.udp(long)
		r.reassemble(commit, piece(whole, 0, 1600), Held)
		r.reassemble(commit, piece(whole, 1592, 9999), Invalid)
		r.reassemble(commit, piece(whole, 1600, 9999), Held)
		r.reassemble(commit, piece(p.udp(long[:1000]), 8, 9999), Invalid) // a second end
		r.reassemble(commit, piece(whole, 0, 1601), Invalid)
		r.reassemble(commit, piece(p.tcp("S", 1, 0, long), 0, 8), Invalid)
		if lost := r.worker.ReapFragments(make([]uint32, 9)); len(lost) != 2 || r.worker.ReapDue() {
			r.Fatalf("%d fragments were given up", len(lost))
		}

		whole[len(whole)-1]++
		r.reassemble(commit, piece(whole, 0, 1600), Held)
		if state, out := r.reassemble(commit, piece(whole, 1600, 9999), Tracked); state != "inv" || len(out) != 2 {
			r.Fatalf("a wrong checksum gives state %q and %d frames", state, len(out))
		}
	})
}

func TestFragmentStoreIsBounded(t *testing.T) {
	r, whole := newRig(t), between("10.0.0.1:1", "10.0.0.2:2").udp(long)
	r.change(func(s *Settings) { s.Fragments.MaxFragments = 10 })
	for zone := range uint16(30) {
		r.reassemble(Request{Zone: zone}, piece(whole, 0, 1600), Held)
	}
	r.reassemble(Request{Zone: 99}, piece(whole, 0, 400), Invalid)
	r.reassemble(Request{Zone: 29}, piece(whole, 1600, 9999), Tracked)
	if lost := r.worker.ReapFragments(make([]uint32, 99)); len(lost) != 21 || len(r.Assemblies(make([]Assembly, 99))) != 8 {
		t.Fatalf("%d fragments were given up", len(lost))
	}
	if r.wait(14 * time.Second); r.worker.ReapDue() {
		t.Fatal("fragments expire early")
	}
	if r.wait(time.Second); !r.worker.ReapDue() || len(r.worker.ReapFragments(make([]uint32, 99))) != 8 {
		t.Fatal("fragments do not expire")
	}
	want := FragmentCounters{Accepted: 31, Completed: 2, Expired: 8, TooSmall: 1, Purged: 21}
	if got := r.Status(); got.HeldFragments != 0 || got.Fragments[0] != want {
		t.Fatalf("status is %+v", got)
	}
}

func TestEachCopyOfADatagramIsReassembled(t *testing.T) {
	inBothFamilies(t, func(r *rig, s site) {
		pieces := cut(s.path(s.client, 1000, s.server, 53).udp(long), 1600)
		addressed := func(frame []byte, copy int) []byte { return append([]byte{byte(2 * copy)}, frame[1:]...) }
		for n, frame := range pieces {
			for copy := range 3 {
				if n < len(pieces)-1 {
					r.reassemble(commit, addressed(frame, copy), Held)
					continue
				}
				_, out := r.reassemble(commit, addressed(frame, copy), Tracked)
				if !slices.EqualFunc(out, pieces, func(got, sent []byte) bool { return bytes.Equal(got, addressed(sent, copy)) }) {
					r.Fatalf("copy %d came out as %x", copy, out)
				}
			}
		}
		for range maxCopies {
			r.reassemble(commit, pieces[0], Held)
		}
		r.reassemble(commit, pieces[0], Repeated)
	})
}
