package normal

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

var (
	host4, host6   = netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fe80::1")
	group4, group6 = netip.MustParseAddr("239.1.2.3"), netip.MustParseAddr("ff05::7")
)

// groupFrame wraps an IGMP or MLD message, and sets its checksum.
func groupFrame(src, dst netip.Addr, parts ...[]byte) []byte {
	message := slices.Concat(parts...)
	headers, sum := packet.IPHeaders{Src: src, Dst: dst, Proto: packet.ProtoIGMP, TTL: 1}, packet.Sum(0)
	if src.Is6() {
		headers.Proto = packet.ProtoICMPv6
		sum = packet.PseudoHeader(append(src.AsSlice(), dst.AsSlice()...), headers.Proto, len(message))
	}
	if len(message) >= 4 {
		(*packet.Checksum)(message[2:]).Set(sum.AddBytes(message))
	}
	return headers.Frame(message)
}

func igmp(kind byte, group netip.Addr) []byte {
	return groupFrame(host4, group, []byte{kind, 0, 0, 0}, group.AsSlice())
}

func mld(kind byte) []byte { return groupFrame(host6, group6, []byte{0: kind, 7: 0}, group6.AsSlice()) }

// record is a report with one record, which has the host as its one source or has none.
func record(host, group netip.Addr, kind, sources byte) []byte {
	report := []byte{0: 0x22, 7: 1}
	if host.Is6() {
		report[0] = 143
	}
	return groupFrame(host, group, report, []byte{kind, 0, 0, sources}, group.AsSlice(), slices.Repeat(host.AsSlice(), int(sources)))
}

func TestSnoop(t *testing.T) {
	const changeToExclude, blockSources = 4, 6
	damaged := igmp(0x16, group4)
	damaged[len(damaged)-1]++
	r := newRig(1, Config{Snoop: true})
	for i, step := range []struct {
		frame []byte
		want  []netip.Addr
	}{
		{damaged, nil},
		{igmp(0x16, netip.MustParseAddr("224.0.0.251")), nil},
		{igmp(0x16, group4), []netip.Addr{group4}},
		{mld(131), []netip.Addr{group4, group6}},
		{igmp(0x17, group4), []netip.Addr{group6}},
		{mld(132), nil},
		{record(host4, group4, blockSources, 1), nil},
		{record(host4, group4, changeToExclude, 0), []netip.Addr{group4}},
		{record(host6, group6, modeIsInclude, 1), []netip.Addr{group4, group6}},
		{record(host4, group4, changeToInclude, 0), []netip.Addr{group6}},
		{groupFrame(netip.IPv4Unspecified(), group4, []byte{0: 0x11, 7: 0}), []netip.Addr{group6}},
		{igmp(0x11, group4), []netip.Addr{{}, group6}},
	} {
		r.Groups.Snoop(step.frame, r.port[0], 7, epoch)
		var got []netip.Addr
		for _, e := range r.Groups.Entries() {
			got = append(got, e.Addr)
		}
		if !slices.Equal(got, step.want) {
			t.Fatalf("step %d: groups %v, want %v", i, got, step.want)
		}
	}
	if r.Expire(epoch.Add(DefaultAge + time.Second)); len(r.Groups.Entries()) != 0 {
		t.Error("listeners do not age")
	}
}

func TestOnePortCannotExhaustTheGroups(t *testing.T) {
	r := newRig(2, Config{Snoop: true, GroupTableSize: 10})
	r.Groups.Snoop(igmp(0x16, group4), r.port[0], 0, epoch)
	for group, n := group4.Next(), 0; n < 100; group, n = group.Next(), n+1 {
		r.Groups.Snoop(igmp(0x16, group), r.port[1], 0, epoch)
	}
	if !r.Groups.Listens(Group{Addr: group4}, r.port[0]) || len(r.Groups.Entries()) != 10 {
		t.Errorf("groups: %v", r.Groups.Entries())
	}
}

func FuzzSnoop(f *testing.F) {
	f.Add(record(host4, group4, 2, 1)[34:], false)
	f.Add(record(host6, group6, 2, 1)[54:], true)
	f.Fuzz(func(t *testing.T, message []byte, ipv6 bool) {
		if len(message) >= 4 {
			message = slices.Concat(message[:2], []byte{0, 0}, message[4:])
		}
		frame := groupFrame(host4, group4, message)
		if ipv6 {
			frame = groupFrame(host6, group6, message)
		}
		r := newRig(1, Config{Snoop: true})
		r.Groups.Snoop(frame, r.port[0], 0, epoch)
		for _, e := range r.Groups.Entries() {
			if e.Addr.IsValid() && !e.Addr.IsMulticast() {
				t.Errorf("learnt %v as a group", e.Addr)
			}
		}
	})
}
