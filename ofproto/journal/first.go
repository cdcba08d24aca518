package journal

import (
	"fmt"
	"strings"
	"sync"
)

// The first format has the same chunks, and the same kinds of records up to KindAccounts.
// But its records have no length, it does not describe the key, and a value is a hash of
// its Go type and then every member in turn. This file describes those for good, and
// rewrites a value in today's form, with members numbered from 1. It never needs a change.

const firstFormat = "dpdkswitchd journal 1.78.166"

// firstLayout lists the fields in the order of the numbers by which values name them.
var firstLayout = sync.OnceValue(func() []span {
	layout := []span{{}}
	named := func(list string) {
		for text := range strings.SplitSeq(list, ",") {
			var s span
			_, _ = fmt.Sscan(strings.TrimSpace(text), &s.name, &s.begin, &s.end) // the lists below are well formed
			layout = append(layout, s)
		}
	}
	registers := func(name string, size uint64) {
		for i := range 64 / size {
			layout = append(layout, span{fmt.Sprint(name, i), 552 + i*size, 552 + (i+1)*size})
		}
	}
	named(`pkt_mark 56 60, recirc_id 44 48, dp_hash 60 64, conj_id 616 620, skb_priority 152 156, actset_output 620 624,
		ct_state 49 50, ct_zone 50 52, ct_mark 52 56, ct_label 160 176, ct_nw_src 184 188, ct_nw_dst 188 192,
		ct_ipv6_src 192 208, ct_ipv6_dst 208 224, ct_nw_proto 176 177, ct_tp_src 180 182, ct_tp_dst 182 184, packet_type 0 0`)
	registers("reg", 4)
	registers("xreg", 8)
	registers("xxreg", 16)
	named(`tun_id 224 232, tun_src 232 236, tun_dst 236 240, tun_ipv6_src 248 264, tun_ipv6_dst 264 280, tun_tos 241 242,
		tun_ttl 242 243, tun_flags 245 246`)
	for i := range uint64(64) {
		layout = append(layout, span{fmt.Sprint("tun_metadata", i), 543 - i/8, 544 - i/8})
	}
	named(`metadata 544 552, in_port 40 44, in_port_oxm 40 44, vlan_tci 14 16, dl_vlan 14 16, vlan_vid 14 16,
		dl_vlan_pcp 14 15, vlan_pcp 14 15, eth_src 6 12, eth_dst 0 6, eth_type 12 14, ipv6_src 64 80, ipv6_dst 80 96,
		ipv6_label 21 24, arp_spa 24 28, arp_tpa 28 32, ip_src 24 28, ip_dst 28 32, arp_op 16 17, nw_proto 16 17,
		arp_sha 120 126, arp_tha 128 134, nw_tos 17 18, ip_dscp 17 18, nw_ecn 17 18, nw_ttl 18 19, mpls_label 104 107,
		mpls_tc 106 107, mpls_ttl 107 108, mpls_bos 106 107, ip_frag 19 20, icmp_type 33 34, icmp_code 35 36,
		icmpv6_type 33 34, icmpv6_code 35 36, nd_target 136 152, nd_sll 120 126, nd_tll 128 134, tcp_src 32 34,
		tcp_dst 34 36, udp_src 32 34, udp_dst 34 36, sctp_src 32 34, sctp_dst 34 36, tp_src 32 34, tp_dst 34 36, tcp_flags 36 38`)
	return append(layout, span{tunnelOptions, 280, 536})
})

// firstForm rewrites the values of one type.
type firstForm struct {
	long     bool
	optional bool // a flag says whether it is there
	rewrite  func(*Decoder, *Encoder)
}

func (f firstForm) put(d *Decoder, e *Encoder) {
	if !f.long {
		f.rewrite(d, e)
		return
	}
	if d.depth++; d.depth > maxDepth {
		d.Fail(errUnknown)
		return
	}
	start := e.open()
	f.rewrite(d, e)
	e.close(start)
	d.depth--
}

func longForm(rewrite func(*Decoder, *Encoder)) firstForm {
	return firstForm{long: true, rewrite: rewrite}
}

// counted is the length of a list that says its own.
const counted = -1

func firstList(length int, elem firstForm) firstForm {
	return longForm(func(d *Decoder, e *Encoder) {
		n := length
		if n == counted {
			n = d.Count()
		}
		for ; n > 0 && d.err == nil; n-- {
			elem.put(d, e)
		}
	})
}

func firstStruct(members ...firstForm) firstForm {
	return longForm(func(d *Decoder, e *Encoder) {
		for i, m := range members {
			if !m.optional || d.Uint() != 0 {
				e.Uint(memberKey(uint64(i+1), m.long))
				m.put(d, e)
			}
		}
	})
}

// upgradeValue reads a value of the first format, and returns it for Unmarshal.
func upgradeValue(d *Decoder) []byte {
	var e Encoder
	longForm(rewriteByHash).put(d, &e)
	return e.b
}

func rewriteByHash(d *Decoder, e *Encoder) {
	if f, ok := firstForms[d.Uint()]; ok {
		f.rewrite(d, e)
	} else {
		d.Fail(errUnknown)
	}
}

var firstForms map[uint64]firstForm // by the hash of their type

func init() {
	members := firstStruct
	n := firstForm{rewrite: func(d *Decoder, e *Encoder) { e.Uint(d.Uint()) }}
	octet := firstForm{rewrite: func(d *Decoder, e *Encoder) { e.b = append(e.b, byte(d.Uint())) }}
	text := longForm(func(d *Decoder, e *Encoder) { e.b = append(e.b, d.Bytes()...) })
	field := longForm(func(d *Decoder, e *Encoder) {
		layout := firstLayout()
		e.b = append(e.b, layout[min(d.Uint(), uint64(len(layout)-1))].name...)
	})
	list := func(elem firstForm) firstForm { return firstList(counted, elem) }
	named := func(value firstForm) firstForm { return list(members(text, value)) }
	action := func(number uint64, forms ...firstForm) firstForm {
		body := members(forms...)
		return longForm(func(d *Decoder, e *Encoder) {
			e.Uint(number)
			body.rewrite(d, e)
		})
	}
	octets, mac, subfield, actions := list(octet), firstList(6, octet), members(field, n, n), list(longForm(rewriteByHash))
	bfd, lacp := members(n, n, n, n, n, n, n, n), members(members(n, mac, n, n, n), n)
	tlv := members(n, firstList(64, members(n, n, n, n)), firstList(64, octet))
	tlv.optional = true

	firstForms = map[uint64]firstForm{
		0x37ff2d5a: action(1, n, n, n, subfield, list(n)),
		0xa5bee697: action(2, n, n, n, subfield, n, n, actions),
		0x334ef944: action(3),
		0x89eed51d: action(4, n, subfield),
		0x5bc7f1c2: action(5),
		0xa1b1b935: action(6, actions),
		0x7c5dedc1: action(7, n, n, n),
		0xc198b1ea: action(8, n, n, n, n, n, octets),
		0x4b98eaf2: action(9),
		0x95ab175a: action(10, list(n), n),
		0xce590f6a: action(11, n),
		0x7e0795c3: action(12, field),
		0xc1ba92b2: action(13, n),
		0x11580556: action(14, n, n),
		0x9594825e: action(15),
		0x7401a705: action(16, n, n),
		0x24a728c7: action(17, n),
		0x07053d5b: action(18, n),
		0x99249e27: action(19, n, n, n, n, n, n, n, n, n, n, subfield, list(members(n, subfield, subfield, octets))),
		0x05f84e0d: action(20, n),
		0x2a590d19: action(21, subfield, subfield, n),
		0xff536ab4: action(22, n, n, n, n, n, subfield),
		0x85c4869a: action(23, n, n, n, n, n, text, text, n, n),
		0x6875f0c4: action(24, octets),
		0x669285cd: action(25, n, n),
		0xa3b4e19b: action(26, subfield, n),
		0xc43117e5: action(27, n, n),
		0x8104de19: action(28, n),
		0x2f63ac08: action(29),
		0x8f900f7c: action(30, n),
		0xb2a63178: action(31, n),
		0x74e3a83d: action(32, n),
		0xcc3778ca: action(33, n, n, n),
		0x3565deac: action(34, field, octets, octets, n, field, n),
		0x2dcb5d35: action(35, n),
		0x9819757f: action(36, n, n, n),
		0xa4853712: action(37, n, n, n),
		0x20b87934: action(38, subfield),
		0xb9f040b6: action(39, subfield),
		0xdbce6cde: action(40, actions),
		0xd0ad3b7d: action(41, n, n),

		0xaa785028: actions,
		// A group, and a meter.
		0x4107117b: members(n, n, list(members(n, n, n, n, actions)), members(text, n, list(members(field, octets)))),
		0x68f940a6: members(members(n, n, list(members(n, n, n, n))), n, text),
		// The sections: links, settings, addresses and underlay.
		0x970ec629: members(
			named(members(n, bfd, bfd, n, n, n, n, n)), named(members(n, list(members(text, lacp, lacp)))),
			named(members(list(members(text, n, n)), n, firstList(256, n), n))),
		0x7d4391fa: members(n, tlv, list(members(n, n, members(text, n, n, n, n))), named(n), named(n), n, n, n),
		0xb6150da4: members(list(members(members(mac, n), text, n)), list(members(members(text, n), text, n))),
		0xb2f9f480: members(list(members(text, n, members(text, text, text))), list(members(members(text, text), mac, n, n)), firstList(12, octet)),
	}
}
