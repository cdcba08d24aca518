package openflow

import (
	"bytes"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// TableStatsRequest asks for the counters of all tables.
type TableStatsRequest struct{}

// TableInfo is what varies between tables. The codec adds the fields, actions
// and instructions, which all tables support.
type TableInfo struct {
	Table            uint8
	Name             string
	MaxEntries       uint32
	Miss             TableMiss
	Active           uint32
	Lookups, Matches uint64
}

// TableStatsReply answers a TableStatsRequest.
type TableStatsReply struct{ Tables []TableInfo }

// TableFeaturesCommand is what a TableFeaturesRequest does to a table. Before 1.5 it replaces.
type TableFeaturesCommand uint8

// The commands.
const (
	FeaturesReplace TableFeaturesCommand = iota
	FeaturesModify
	FeaturesEnable
	FeaturesDisable
)

// TableFeaturesChange is what a peer wants a table to be.
type TableFeaturesChange struct {
	Table       uint8
	Command     TableFeaturesCommand
	Name        string
	MaxEntries  uint32
	Unsupported bool // it needs a field, action or instruction that the tables lack
}

// TableFeaturesRequest asks for the tables' features, after any changes.
type TableFeaturesRequest struct{ Changes []TableFeaturesChange }

// TableFeaturesReply answers a TableFeaturesRequest. A table can go to each later one of the reply.
type TableFeaturesReply struct{ Tables []TableInfo }

const tableNameLen = 32

func init() {
	defineMessage(multipart(3), AllVersions, bare[TableStatsRequest])
	defineMessage(multipart(12), since(V13), decodeTableFeatures)
}

// standardActions returns bit n if the version has an action of type n that is supported.
func standardActions(v Version) (set uint32) {
	for _, form := range wireForms {
		if form.vendor == 0 && (form.since == V10) == (v == V10) && form.since <= v {
			set |= 1 << form.kind
		}
	}
	for _, s := range setters {
		if v >= V12 && !s.kept && s.v11.vendor == 0 {
			set &^= 1 << s.v11.kind
		}
	}
	return set &^ bit(v >= V12, uint32(1)<<opSetVLANVID.v11.kind|1<<opSetVLANPCP.v11.kind)
}

// basicFields returns bit n if the field of OXM's basic class with number n has the traits.
func basicFields(v Version, traits flow.Traits) (set uint64) {
	for id := range flow.NumFields {
		if code := id.Code(uint8(v)); code != nil && code.Class == 0x8000 && Version(code.Since) <= v && id.Is(traits) {
			set |= 1 << code.Number
		}
	}
	return set
}

func (m *TableStatsReply) encode(e *encoder) {
	const match11 = wild11All | 0x1f<<11 // and the five members that have masks
	actions, readable, writable := standardActions(e.version), basicFields(V12, 0), basicFields(V12, flow.Writable)
	replyWith(e, m.Tables, func(t *TableInfo, e *encoder, _ int) {
		instructions := uint32(1<<instructionMeter-1<<instructionGoto) &^ bit(t == &m.Tables[len(m.Tables)-1], uint32(1<<instructionGoto))
		miss := uint32(max(t.Miss, MissController) - MissController)
		switch e.u8(t.Table).pad(3); e.version {
		case V10:
			e.name(t.Name, tableNameLen).u32(wild10All).u32(t.MaxEntries)
		case V11:
			e.pad(4).name(t.Name, tableNameLen).u32(match11).u32(match11).u32(instructions).u32(actions).u32(actions).u32(miss).u32(t.MaxEntries)
		case V12:
			e.pad(4).name(t.Name, tableNameLen).u64(readable).u64(readable).u32(actions).u32(actions).u64(writable).u64(writable)
			e.u64(^uint64(0)).u64(^uint64(0)).u32(instructions).u32(miss).u32(t.MaxEntries)
		}
		e.u32(t.Active).u64(t.Lookups).u64(t.Matches)
	})
}

func decodeTableFeatures(r *request) Message {
	m := new(TableFeaturesRequest)
	for r.more() {
		table := r.enter(int(r.u16())-2, ErrBadPropertyLen)
		c := TableFeaturesChange{Table: r.u8(), Command: TableFeaturesCommand(bit(r.version >= V15, r.u8()))}
		r.require(c.Table != TableAll, ErrFeaturesBadTable)
		r.require(c.Command <= FeaturesDisable, ErrFeaturesBadCommand)
		r.skip(4)
		name, _, _ := bytes.Cut(r.take(tableNameLen), []byte{0})
		r.skip(8 + 8 + 4) // the metadata bits and capabilities that the peer needs: there are no more to be had
		c.Name, c.MaxEntries = string(name), r.u32()
		for property := range r.properties() {
			c.Unsupported = !r.offers(property) || c.Unsupported
		}
		m.Changes = append(m.Changes, c)
		r.leave(table)
	}
	return m
}

// The properties of a table's features. Those for a table miss are left out, which says that they are the same.
const (
	featureInstructions = 2 * iota
	featureNextTables
	featureWriteActions
	featureApplyActions
	featureMatch
	featureWildcards
	featureWriteFields
	featureApplyFields
)

// offers reads a property, and reports whether the tables have all that it lists.
func (r *request) offers(property uint16) bool {
	const forMiss = 1
	for r.more() {
		var has bool
		switch property &^ forMiss {
		case featureInstructions:
			kind := r.u32() >> 16
			has = kind >= instructionGoto && kind <= instructionMeter
		case featureNextTables:
			has = r.u8() < MaxTable
		case featureWriteActions, featureApplyActions:
			has = standardActions(r.version)>>(r.u32()>>16)&1 != 0
		case featureMatch, featureWildcards, featureWriteFields, featureApplyFields:
			header, experimenter := r.u32(), uint32(0)
			if header>>16 == flow.ClassExperimenter {
				experimenter = r.u32()
			}
			id := flow.FieldByCode(uint16(header>>16), uint8(header>>9), experimenter)
			has = id != flow.NoField && (property < featureWriteFields || id.Is(flow.Writable))
		}
		if !has {
			r.rest()
			return false
		}
	}
	return true
}

func (m *TableFeaturesReply) encode(e *encoder) {
	common, ids := encoder{version: e.version}, make([]byte, len(m.Tables))
	common.tableAbilities()
	for i, t := range m.Tables {
		ids[i] = t.Table
	}
	replyWith(e, m.Tables, func(t *TableInfo, e *encoder, start int) {
		ids = ids[1:]
		e.u16(0).u8(t.Table).pad(5).name(t.Name, tableNameLen).u64(^uint64(0)).u64(^uint64(0))
		e.u32(bit(e.version >= V14, tableEviction|tableVacancy)).u32(t.MaxEntries)
		instructions := uint32(1<<(instructionMeter+1) - 1<<instructionGoto)
		e.typeList(featureInstructions, instructions&^bit(len(ids) == 0, uint32(1<<instructionGoto))&^bit(e.version >= V15, uint32(1<<instructionMeter)))
		e.property(featureNextTables, ids)
		e.bytes(common.b).setLength(start, start)
	})
}

func (e *encoder) tableAbilities() {
	e.typeList(featureWriteActions, standardActions(e.version)&^(1<<opMeter.v11.kind))
	e.typeList(featureApplyActions, standardActions(e.version))
	e.fieldList(featureMatch, 0)
	e.fieldList(featureWildcards, 0)
	e.fieldList(featureWriteFields, flow.Writable)
	e.fieldList(featureApplyFields, flow.Writable)
}

func (e *encoder) typeList(property uint16, set uint32) {
	start := e.openTLV(property)
	for kind := range uint16(32) {
		if set>>kind&1 != 0 {
			e.u16(kind).u16(4)
		}
	}
	e.closeProperty(start)
}

func (e *encoder) fieldList(property uint16, traits flow.Traits) {
	start := e.openTLV(property)
	for id := range flow.NumFields {
		if code := id.Code(uint8(e.version)); code != nil && id.Is(traits) {
			masked := property == featureMatch && id.Is(flow.Maskable)
			e.fieldHeader(code, masked, id.Field().Bytes<<bit(masked, uint8(1)))
		}
	}
	e.closeProperty(start)
}
