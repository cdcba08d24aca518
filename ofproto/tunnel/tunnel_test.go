package tunnel

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
)

var (
	vxlan     = Listener{flow.VXLAN, VXLANPort}
	geneve    = Listener{flow.Geneve, GenevePort}
	gre       = Listener{Type: flow.GRE}
	addresses = []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("fd00::1")}
)

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func arrival(l Listener, src, dst netip.Addr, id uint32) *flow.Key {
	k := &flow.Key{TunType: l.Type}
	k.TunUDPDst.Set(l.Port)
	k.TunID.Set(uint64(id))
	if src.Is4() {
		k.TunIPv4Src, k.TunIPv4Dst = src.As4(), dst.As4()
	} else {
		k.TunIPv6Src, k.TunIPv6Dst = src.As16(), dst.As16()
	}
	return k
}

// scan returns the port that accepts a packet, with the key counting most and the local address least.
func scan(ports []*Config, k *flow.Key) (best *Config) {
	src, dst := ends(k)
	rank := func(c *Config) string {
		return fmt.Sprint(c.InKey.FromFlow, c.Remote.FromFlow, c.Local.FromFlow, !c.Local.IsValid())
	}
	for _, c := range ports {
		accepts := c.Listener == Listener{k.TunType, k.TunUDPDst.Get()} && (c.Remote.FromFlow || c.Remote.Addr == src) &&
			(!c.Local.IsValid() || c.Local.Addr == dst) && (c.InKey.FromFlow || uint64(c.InKey.Value) == k.TunID.Get())
		if accepts && (best == nil || rank(c) < rank(best)) {
			best = c
		}
	}
	return best
}

func TestFindAgreesWithScan(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		table := NewTable[*Config](func(depend.Tag) {})
		var ports []*Config
		for range rng.IntN(12) {
			c := &Config{
				Listener: pick(rng, vxlan, gre), Remote: pick(rng, Address{FromFlow: true}, Address{Addr: pick(rng, addresses...)}),
				Local: pick(rng, Address{}, Address{FromFlow: true}, Address{Addr: pick(rng, addresses...)}),
				InKey: pick(rng, Key{}, Key{Value: 1}, Key{FromFlow: true}),
			}
			if _, taken := table.Holder(c); !taken && c.Check() == nil {
				if table.Add(c, c); rng.IntN(5) == 0 {
					table.Remove(c)
				} else {
					ports = append(ports, c)
				}
			}
		}
		for range 20 {
			family := pick(rng, addresses[:2], addresses[2:])
			k := arrival(pick(rng, vxlan, gre, geneve), pick(rng, family...), pick(rng, family...), rng.Uint32N(3))
			if got, _ := table.Find(k, func(depend.Tag) {}); got != scan(ports, k) {
				t.Fatalf("seed %d: found %+v, want %+v", seed, got, scan(ports, k))
			}
		}
	}
}

func TestHeaders(t *testing.T) {
	ip := packet.IPHeaders{Src: addresses[0], Dst: addresses[1]}
	for want, h := range map[string]Header{
		"000012b500000000" + "0800000012345600":                      {Listener: vxlan, Key: 0x123456},
		"000017c100000000" + "02c0655800000700" + "0102800100010002": {Listener: geneve, Key: 7, OAM: true, Options: []byte{1, 2, 0x80, 1, 0, 1, 0, 2}},
		"00006558":                 {Listener: gre},
		"a000655800000000fffffffe": {Listener: gre, Checksum: true, HasKey: true, Key: 0xfffffffe},
	} {
		h.IPHeaders = ip
		if got := hex.EncodeToString(h.Bytes()[packet.EthernetLen+packet.IPv4Len:]); got != want {
			t.Errorf("%v: %s, want %s", h.Listener, got, want)
		}
	}
}

func withOptions(raw []byte) *flow.Key {
	k := new(flow.Key)
	k.TunOptsLen = uint8(copy(k.TunOpts[:maxOptionsLen], raw))
	return k
}

func testMap() *flow.TLVMap {
	m, _ := (*flow.TLVMap)(nil).With(flow.TLV{Class: 0x102, Type: 0x80, Len: 4, Index: 3})
	m, _ = m.With(flow.TLV{Class: 0xffff, Type: 1, Len: 8, Index: 0})
	return m
}

func TestOptions(t *testing.T) {
	const known, other = "01028001aabbccdd", "ffff01020102030405060708"
	for raw, want := range map[string]string{
		known + other:      other + known,
		"00010100" + known: known, // unknown, and not critical
		"00018100" + known: "drop",
		known + known:      "drop",
		"01028000":         "drop",
		"01028002aabbccdd": "drop",
	} {
		options, _ := hex.DecodeString(raw)
		var mapped flow.Key
		got := "drop"
		if MapOptions(&mapped, withOptions(options), new(flow.Key), testMap()) {
			options, _ = EncodeOptions(&mapped, testMap())
			got = hex.EncodeToString(options)
		}
		if got != want {
			t.Errorf("%s becomes %s, want %s", raw, got, want)
		}
	}
}

// FuzzOptions checks that options which a megaflow cannot tell apart map alike.
func FuzzOptions(f *testing.F) {
	f.Add([]byte("\x00\x01\x01\x01junk\x01\x02\x80\x01data"), []byte("any other bytes will do"))
	f.Fuzz(func(t *testing.T, options, noise []byte) {
		m, raw := testMap(), withOptions(options)
		var mask, mapped, twinMapped flow.Key
		ok := MapOptions(&mapped, raw, &mask, m)
		twin := *raw
		for i, b := range noise[:min(len(noise), maxOptionsLen)] {
			twin.TunOpts[i] ^= b &^ mask.TunOpts[i]
		}
		if ok != MapOptions(&twinMapped, &twin, new(flow.Key), m) || mapped != twinMapped {
			t.Errorf("%x and %x share a megaflow", raw.TunOpts, twin.TunOpts)
		}
	})
}
