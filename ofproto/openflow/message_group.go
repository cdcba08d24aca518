package openflow

import (
	"bytes"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// GroupType is how a group uses its buckets.
type GroupType uint8

// The types.
const (
	GroupTypeAll GroupType = iota
	GroupTypeSelect
	GroupTypeIndirect
	GroupTypeFastFailover
)

// Chooses reports whether a group of the type takes one of its buckets that is live.
func (t GroupType) Chooses() bool { return t == GroupTypeSelect || t == GroupTypeFastFailover }

// GroupCommand is what a GroupMod does.
type GroupCommand uint16

// The commands.
const (
	GroupAdd          GroupCommand = 0
	GroupModify       GroupCommand = 1
	GroupDelete       GroupCommand = 2
	GroupInsertBucket GroupCommand = 3
	GroupRemoveBucket GroupCommand = 5
	GroupAddOrModify  GroupCommand = 0x8000
)

// Bucket is one of a group's action sets. Before 1.5 the decoder numbers them from 0.
type Bucket struct {
	ID         uint32   `journal:"1"`
	Weight     uint16   `journal:"2"`
	WatchPort  Port     `journal:"3"` // or PortAny
	WatchGroup uint32   `journal:"4"` // or GroupAny
	Actions    []Action `journal:"5"`
}

// Watches reports whether the bucket is live only while a port or a group is.
func (b *Bucket) Watches() bool { return b.WatchPort != PortAny || b.WatchGroup != GroupAny }

// Selection is how a select group picks a bucket.
type Selection struct {
	Method string        `journal:"1"` // "", "hash" or "dp_hash"
	Param  uint64        `journal:"2"`
	Fields []MaskedField `journal:"3"` // for "hash"
}

// MaskedField is some bits of a field. Mask is as wide as the field, never nil.
type MaskedField struct {
	Field flow.FieldID `journal:"1"`
	Mask  []byte       `journal:"2"`
}

// GroupDesc defines a group.
type GroupDesc struct {
	ID        uint32    `journal:"1"`
	Type      GroupType `journal:"2"`
	Buckets   []Bucket  `journal:"3"`
	Selection Selection `journal:"4"`
}

// GroupMod changes a group.
type GroupMod struct {
	Command GroupCommand
	GroupDesc
	CommandBucket uint32 // for inserting and removing buckets; else BucketAll
}

// GroupDescRequest asks about one group, or GroupAll.
type GroupDescRequest struct{ ID uint32 }

// GroupDescReply answers a GroupDescRequest.
type GroupDescReply struct{ Groups []GroupDesc }

// 1.0 has groups as a Nicira extension, in the layout of 1.5.
var kindGroupMod, kindGroupModNX = standard(typeGroupMod), nxt(31)

func hasBucketIDs(v Version) bool { return v == V10 || v >= V15 }

// The properties of a bucket.
const (
	bucketWeight = iota
	bucketWatchPort
	bucketWatchGroup
)

// The selection method is an extension of Netronome's, which has had two ids.
const (
	vendorNetronome, vendorNetronomeOld = 0x154d, 0x1540
	selectionProperty                   = 1
	selectionMethodLen                  = 16
)

func init() {
	defineMessage(kindGroupMod, since(V11), decodeGroupMod)
	defineMessage(kindGroupModNX, between(V10, V10), decodeGroupMod)
	describe := func(r *request) Message {
		if !hasBucketIDs(r.version) {
			return &GroupDescRequest{GroupAll}
		}
		return &GroupDescRequest{r.paddedID()}
	}
	defineMessage(multipart(7), since(V11), describe)
	defineMessage(nxst(8), between(V10, V10), describe)
}

// paddedID reads a group's or a meter's id in 8 bytes.
func (r *request) paddedID() uint32 { return uint32(r.u64() >> 32) }

func decodeGroupMod(r *request) Message {
	m := &GroupMod{Command: GroupCommand(r.u16()), CommandBucket: BucketAll}
	r.require(hasBucketIDs(r.version) || !m.editsBuckets(), ErrBadGroupCommand)
	if r.group(m); r.err == nil {
		r.fail(m.check(r.tlv))
	}
	return m
}

// group reads all that is left, from the group's type on.
func (r *request) group(m *GroupMod) {
	m.Type, m.ID = GroupType(r.u16()>>8), r.u32()
	length := len(r.b)
	if hasBucketIDs(r.version) {
		length, m.CommandBucket = int(r.u32()>>16), r.u32()
	}
	buckets := r.enter(length, ErrBadBucket)
	for r.more() {
		m.Buckets = append(m.Buckets, r.bucket(m))
	}
	r.leave(buckets)
	for kind := range r.properties() {
		r.require(kind == propertyExperimenter, ErrBadPropertyType)
		m.Selection.decode(r)
	}
}

func (r *request) bucket(m *GroupMod) Bucket {
	b := Bucket{ID: uint32(len(m.Buckets)), WatchPort: PortAny, WatchGroup: GroupAny}
	outer := r.enter(int(r.u16())-2, ErrBadBucket)
	defer r.leave(outer)
	if !hasBucketIDs(r.version) {
		b.Weight, b.WatchPort, b.WatchGroup = r.u16(), r.port32(ErrBadWatch), r.u32()
		r.skip(4)
		b.Actions = r.actions(nil, len(r.b))
		return b
	}
	length := int(r.u16())
	b.ID, b.Weight = r.u32(), bit(m.Type == GroupTypeSelect, uint16(1))
	b.Actions = r.actions(nil, length)
	for kind := range r.properties() {
		switch kind {
		case bucketWeight:
			b.Weight = r.u16()
		case bucketWatchPort:
			b.WatchPort = r.port32(ErrBadWatch)
		case bucketWatchGroup:
			b.WatchGroup = r.u32()
		default:
			r.unknownProperty(kind)
		}
	}
	return b
}

func (s *Selection) decode(r *request) {
	vendor := r.u32()
	r.require(vendor == vendorNetronome || vendor == vendorNetronomeOld, ErrBadPropertyVendor)
	r.require(r.u32() == selectionProperty, ErrBadPropertyVendorType)
	r.skip(4)
	method, _, _ := bytes.Cut(r.take(selectionMethodLen), []byte{0})
	s.Method, s.Param = string(method), r.u64()
	r.require(s.Method != "", ErrBadPropertyValue)
	for r.more() {
		id, bits, mask := r.fieldEntry() // an entry's value says which bits to hash
		r.require(mask == nil, ErrBadMask)
		s.Fields = append(s.Fields, MaskedField{id, bytes.Clone(bits)})
	}
}

func (m *GroupMod) editsBuckets() bool {
	return m.Command == GroupInsertBucket || m.Command == GroupRemoveBucket
}

func (m *GroupMod) check(tlv *flow.TLVMap) error {
	c := checker{tlv: tlv, table: TableAll}
	c.require(m.Type <= GroupTypeFastFailover, ErrBadGroupType)
	c.require(m.ID <= MaxGroup || m.ID == GroupAll && m.Command == GroupDelete, ErrInvalidGroup)
	c.require(m.CommandBucket == BucketAll || m.editsBuckets(), ErrBadBucket)
	c.require(m.CommandBucket <= MaxBucket || m.CommandBucket >= BucketFirst, ErrBadBucket)
	switch m.Command {
	case GroupAdd, GroupModify, GroupAddOrModify:
		c.require(m.Type != GroupTypeIndirect || len(m.Buckets) == 1, ErrInvalidGroup)
		m.Selection.check(&c, m.Type == GroupTypeSelect)
	case GroupInsertBucket:
		c.require(m.CommandBucket != BucketAll, ErrBadBucket)
		m.Selection.check(&c, false)
	case GroupRemoveBucket:
		c.require(len(m.Buckets) == 0, ErrBadBucket)
	case GroupDelete:
		c.require(len(m.Buckets) == 0, ErrInvalidGroup)
	default:
		c.require(false, ErrBadGroupCommand)
	}
	ids := make(map[uint32]bool, len(m.Buckets))
	for _, b := range m.Buckets {
		c.require(b.ID <= MaxBucket, ErrBadBucket)
		c.require(!ids[b.ID], ErrBucketExists)
		ids[b.ID] = true
		if m.Command != GroupInsertBucket { // which does not give the group's type
			b.check(&c, m.Type)
		}
		c.list(b.Actions, inSet)
	}
	return c.err
}

func (b *Bucket) check(c *checker, t GroupType) {
	c.require(b.Weight == 0 || t == GroupTypeSelect, ErrInvalidGroup)
	c.require(!b.Watches() || t.Chooses(), ErrWatchUnsupported)
	c.require(b.Watches() || t != GroupTypeFastFailover, ErrInvalidGroup)
}

func (s *Selection) check(c *checker, allowed bool) {
	c.require(s.Method == "" || allowed && (s.Method == "hash" || s.Method == "dp_hash"), ErrBadPropertyValue)
	c.require(len(s.Fields) == 0 || s.Method == "hash", ErrBadPropertyValue)
	var seen flow.FieldSet
	for _, f := range s.Fields {
		c.require(!seen.Has(f.Field), ErrDuplicateField)
		c.require(!allZero(f.Mask) && (allOnes(f.Mask) || f.Field.Is(flow.Maskable)), ErrBadMask)
		seen.Add(f.Field)
	}
}

func (m *GroupMod) encode(e *encoder) {
	k := kindGroupMod
	switch {
	case e.version == V10:
		k = kindGroupModNX
	case m.editsBuckets() && !hasBucketIDs(e.version):
		return
	}
	m.write(e.start(k).u16(uint16(m.Command)), m.CommandBucket, m.Buckets, 1<<31-1)
	e.finish()
}

// write writes a group, from its type on, with as many of the buckets as fit in room. It returns the rest.
func (g *GroupDesc) write(e *encoder, commandBucket uint32, buckets []Bucket, room int) []Bucket {
	var properties encoder
	end := len(e.b) + room
	if e.u8(uint8(g.Type)).pad(1).u32(g.ID); hasBucketIDs(e.version) {
		e.pad(4).u32(commandBucket)
		g.Selection.write(&properties, e.version)
	}
	start := len(e.b)
	for ; len(buckets) > 0; buckets = buckets[1:] {
		b, at := buckets[0], len(e.b)
		if b.write(e, g.Type); len(e.b)+len(properties.b) <= end {
			continue
		}
		if e.b = e.b[:at]; at > start {
			break
		}
		b.Actions = tooLong
		b.write(e, g.Type)
	}
	if hasBucketIDs(e.version) {
		e.setLength(start-8, start).bytes(properties.b)
	}
	return buckets
}

func (b *Bucket) write(e *encoder, t GroupType) {
	start := len(e.b)
	if !hasBucketIDs(e.version) {
		e.u16(0).u16(b.Weight).port(b.WatchPort).u32(b.WatchGroup).pad(4).actions(b.Actions).setLength(start, start)
		return
	}
	e.pad(4).u32(b.ID).actions(b.Actions).setLength(start+2, start+8)
	if t == GroupTypeSelect || b.Weight != 0 {
		e.property16(bucketWeight, b.Weight)
	}
	if b.WatchPort != PortAny {
		e.property32(bucketWatchPort, uint32(b.WatchPort))
	}
	if b.WatchGroup != GroupAny {
		e.property32(bucketWatchGroup, b.WatchGroup)
	}
	e.setLength(start, start)
}

func (s *Selection) write(e *encoder, v Version) {
	if s.Method == "" {
		return
	}
	start := e.openTLV(propertyExperimenter)
	e.u32(vendorNetronome).u32(selectionProperty).pad(4).name(s.Method, selectionMethodLen).u64(s.Param)
	for _, f := range s.Fields {
		e.fieldEntry(f.Field, v, f.Mask, nil)
	}
	e.closeProperty(start)
}

// encode repeats a group that has more buckets than an item can hold.
func (m *GroupDescReply) encode(e *encoder) {
	e.startReply()
	for i := range m.Groups {
		g := &m.Groups[i]
		for first, buckets := true, g.Buckets; first || len(buckets) > 0; first = false {
			start := len(e.b)
			buckets = g.write(e.u16(0), 0, buckets, maxItemLen-2)
			e.setLength(start, start).closeItem(start)
		}
	}
	e.finish()
}
