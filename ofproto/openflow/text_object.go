package openflow

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// sections splits text before each occurrence of a key, and drops the key.
func (p *parser) sections(text string, keys ...string) []string {
	var parts []string
	for rest := strings.TrimLeft(text, separators); rest != "" && p.err == nil; {
		key, _, next := p.cutPair(rest)
		if slices.Contains(keys, key) {
			parts = append(parts, text[:len(text)-len(rest)])
			next = strings.TrimLeft(rest[len(key):], "=:"+separators)
			text = next
		}
		rest = next
	}
	return append(parts, text)
}

var groupTypeNames = []string{"all", "select", "indirect", "ff"}

// ParseGroup parses and checks a group as add-group takes it.
func (s Syntax) ParseGroup(text string) (*GroupMod, error) {
	p := &parser{Syntax: s}
	m := &GroupMod{GroupDesc: GroupDesc{ID: GroupAny}, CommandBucket: BucketAll}
	parts, typed := p.sections(text, "bucket"), false
	p.options(parts[0], options{
		"group_id": &m.ID, "selection_method_param": &m.Selection.Param,
		"selection_method": func(v string) { m.Selection.Method = v },
		"fields":           func(v string) { m.Selection.Fields = p.hashedFields(v) },
		"type": func(v string) {
			m.Type, typed = GroupType(p.choice(strings.Replace(v, "fast_failover", "ff", 1), groupTypeNames)), true
		},
	})
	p.require(m.ID != GroupAny && typed, "a group needs group_id= and type=")
	for i, text := range parts[1:] {
		m.Buckets = append(m.Buckets, p.bucket(text, uint32(i), m.Type))
	}
	if p.err != nil {
		return nil, p.err
	}
	return m, m.check(s.TLV)
}

func (p *parser) hashedFields(text string) (fields []MaskedField) {
	for name, value := range p.pairs(text) {
		f := MaskedField{Field: p.field(name)}
		p.require(f.Field.Field().Codes != nil, "%s cannot be hashed", name)
		if f.Mask = bytes.Clone(ones[:f.Field.Size(p.TLV)]); value != "" {
			f.Mask = p.exactValue(f.Field, value)
		}
		fields = append(fields, f)
	}
	return fields
}

func (p *parser) bucket(text string, id uint32, t GroupType) Bucket {
	b := Bucket{ID: id, Weight: bit(t == GroupTypeSelect, uint16(1)), WatchPort: PortAny, WatchGroup: GroupAny}
	known := options{"bucket_id": &b.ID, "weight": &b.Weight, "watch_port": &b.WatchPort, "watch_group": &b.WatchGroup}
	var actions strings.Builder
	for _, rest := range p.sections(text, "actions", "action") {
		for rest != "" && p.err == nil {
			key, value, next := p.cutPair(rest)
			if !p.option(known, key, value) {
				actions.WriteString(rest[:len(rest)-len(next)] + ",")
			}
			rest = next
		}
	}
	b.Actions = p.actions(actions.String())
	return b
}

// FormatGroup writes a group as dump-groups does in 1.5.
func (s Syntax) FormatGroup(g *GroupDesc) string {
	p := &printer{Syntax: s}
	p.f("group_id=%d,type=%s", g.ID, nameOf(groupTypeNames, g.Type)).
		option(g.Selection.Method != "", "selection_method=%s", g.Selection.Method).
		option(g.Selection.Param != 0, "selection_method_param=%d", g.Selection.Param)
	if fields := g.Selection.Fields; len(fields) > 0 {
		opening, closing := ",fields(", ")"
		if len(fields) == 1 {
			opening, closing = ",fields=", ""
		}
		p.s(opening)
		for _, f := range fields {
			if p.comma().s(f.Field.String()); !allOnes(f.Mask) {
				p.s("=").value(f.Field, f.Mask, nil)
			}
		}
		p.s(closing)
	}
	for _, b := range g.Buckets {
		p.f(",bucket=bucket_id:%d", b.ID).option(b.Weight != bit(g.Type == GroupTypeSelect, uint16(1)), "weight:%d", b.Weight)
		if b.WatchPort != PortAny {
			p.s(",watch_port:").port(b.WatchPort)
		}
		p.option(b.WatchGroup != GroupAny, "watch_group:%d", b.WatchGroup).s(",actions=").actions(b.Actions)
	}
	return string(p.b)
}

var (
	meterFlagNames = []string{"kbps", "pktps", "burst", "stats"}
	bandTypeNames  = []string{"drop", "dscp_remark"} // from BandDrop
	namedMeters    = []string{"slowpath", "controller"}
)

// ParseMeter parses and checks a meter as add-meter takes it.
func (s Syntax) ParseMeter(text string) (*MeterMod, error) {
	p, m := &parser{Syntax: s}, new(MeterMod)
	known := options{"meter": func(v string) {
		if i := slices.Index(namedMeters, v); i >= 0 {
			m.ID = MeterSlowPath + uint32(i)
		} else {
			m.ID = p.u32(v)
		}
	}}
	for i, name := range meterFlagNames {
		known[name] = func(string) { m.Flags |= 1 << i }
	}
	parts := p.sections(text, "bands", "band")
	p.options(parts[0], known)
	p.require(m.Flags&(MeterKbps|MeterPktps) != 0, "a meter needs kbps or pktps")
	bands := p.sections(strings.Join(parts[1:], ","), "type")
	p.require(strings.Trim(bands[0], separators) == "" && len(bands) > 1, "a meter needs bands=, each beginning with type=")
	for _, text := range bands[1:] {
		name, _, rest := p.cutPair(text)
		b := Band{Type: BandDrop + BandType(p.choice(name, bandTypeNames))}
		p.options(rest, options{"rate": &b.Rate, "burst_size": &b.Burst, "prec_level": &b.PrecLevel})
		p.require(b.Rate != 0, "a band needs rate=")
		p.require((b.Burst != 0) == (m.Flags&MeterBurst != 0), "burst_size= goes with the flag burst, and only with it")
		p.require((b.PrecLevel != 0) == (b.Type == BandDSCPRemark), "prec_level= goes with dscp_remark, and only with it")
		m.Bands = append(m.Bands, b)
	}
	if p.err != nil {
		return nil, p.err
	}
	return m, m.check()
}

// FormatMeter writes a meter as dump-meters does, on one line.
func (s Syntax) FormatMeter(m *MeterConfig) string {
	var p printer
	if m.ID >= MeterSlowPath {
		p.f("meter=%s", nameOf(namedMeters, uint8(m.ID-MeterSlowPath)))
	} else {
		p.f("meter=%d", m.ID)
	}
	for i, name := range meterFlagNames {
		if m.Flags>>i&1 != 0 {
			p.s(" ").s(name)
		}
	}
	p.s(" bands=")
	for _, b := range m.Bands {
		if p.f(" type=%s rate=%d", nameOf(bandTypeNames, b.Type-BandDrop), b.Rate); m.Flags&MeterBurst != 0 {
			p.f(" burst_size=%d", b.Burst)
		}
		if b.Type == BandDSCPRemark {
			p.f(" prec_level=%d", b.PrecLevel)
		}
	}
	return string(p.b)
}

// ParseTLV parses a binding as add-tlv-map takes it.
func ParseTLV(text string) (t flow.TLV, _ error) {
	p := new(parser)
	option, field := p.arrow(text)
	p.options(strings.Trim(option, "{}"), options{"class": &t.Class, "type": &t.Type, "len": &t.Len})
	id := flow.FieldByName(field)
	p.require(id.IsTunMetadata(), "%q is not one of tun_metadata0 to tun_metadata63", field)
	p.require(t.Len%4 == 0 && t.Len > 0 && t.Len <= flow.MaxFieldBytes, "len= must be a multiple of 4, up to %d", flow.MaxFieldBytes)
	t.Index = uint8(id - flow.FieldTunMetadata0)
	return t, p.err
}

// FormatTLV writes what ParseTLV reads.
func FormatTLV(t flow.TLV) string {
	return fmt.Sprintf("{class=%#x,type=%#x,len=%d}->%v", t.Class, t.Type, t.Len, flow.FieldTunMetadata0+flow.FieldID(t.Index))
}
