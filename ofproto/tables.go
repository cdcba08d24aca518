package ofproto

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

const (
	// advertisedEntries is the size reported for a table that has no limit.
	advertisedEntries = 1_000_000
	evictionFlags     = openflow.EvictOther | openflow.EvictImportance | openflow.EvictLifetime
)

// tableSettings are what controllers have asked of a table. The database's are in BridgeConfig.
type tableSettings struct {
	name  string `journal:"1"`
	evict bool   `journal:"2"`

	vacancyDown uint8                `journal:"3"`
	vacancyUp   uint8                `journal:"4"`
	awaited     openflow.TableReason `journal:"5"` // the next vacancy event; zero if they are off
}

// configureTables applies the settings that differ from old.
func (b *Bridge) configureTables(old map[uint8]TableConfig) (err error) {
	for id := range old {
		if _, kept := b.config.Tables[id]; !kept && int(id) < table.NumTables {
			err = errors.Join(err, b.configureTable(id))
		}
	}
	for id, config := range b.config.Tables {
		// OVN configures table 254 with the others. It holds no flows, so it meets any setting.
		if int(id) < table.NumTables && !reflect.DeepEqual(config, old[id]) {
			err = errors.Join(err, b.configureTable(id))
		}
	}
	return err
}

func (b *Bridge) configureTable(id uint8) (err error) {
	wanted := b.config.Tables[id]
	config := table.Config{Limit: table.NoLimit, Evict: wanted.Evict || b.settings[id].evict}
	if wanted.Limited {
		config.Limit = wanted.FlowLimit
	}
	for _, text := range wanted.Groups {
		if field, parseErr := (openflow.Syntax{}).ParseSubfield(text); parseErr != nil {
			err = errors.Join(err, fmt.Errorf("flow table %d: groups: %w", id, parseErr))
		} else {
			config.EvictionGroups = append(config.EvictionGroups, field)
		}
	}
	// Every address field is tracked, so any choice is met.
	for _, name := range wanted.Prefixes {
		if name != "none" && flow.FieldByName(name) == flow.NoField {
			err = errors.Join(err, fmt.Errorf("flow table %d: prefixes: there is no field %q", id, name))
		}
	}
	txn := b.tables.Begin(b.s.now())
	txn.Configure(id, config)
	b.commit(txn, origin{})
	return err
}

func (b *Bridge) tableMod(m *openflow.TableMod) error {
	switch {
	case m.Table == openflow.MaxTable:
		return openflow.ErrTableModBadTable
	case m.EvictionFlags != openflow.NoEvictionFlags && m.EvictionFlags != evictionFlags:
		return fmt.Errorf("%w: eviction always weighs groups, importance and lifetime", openflow.ErrTableModBadConfig)
	}
	tables := b.tables.Range(m.Table)
	for i := range tables {
		t := &tables[i]
		settings := &b.settings[t.ID]
		if m.Miss != openflow.MissDefault && m.Miss != t.Miss {
			t.Miss = m.Miss
			b.pipeline.TableChanged(t.ID)
		}
		if m.Eviction != openflow.Unchanged {
			settings.evict = m.Eviction == openflow.On
			_ = b.configureTable(t.ID) // Configure has reported what is wrong with the database's part
		}
		switch m.Vacancy {
		case openflow.On:
			settings.vacancyDown, settings.vacancyUp, settings.awaited = m.VacancyDown, m.VacancyUp, openflow.TableVacancyDown
			if vacancy(t) < m.VacancyUp {
				settings.awaited = openflow.TableVacancyUp
			}
		case openflow.Off:
			settings.awaited = 0
		case openflow.Unchanged:
		}
	}
	return nil
}

// vacancy is the percentage of a table that is free.
func vacancy(t *table.Table) uint8 {
	switch {
	case t.Limit == table.NoLimit:
		return 100
	case t.Len() >= t.Limit:
		return 0
	}
	return uint8(float64(t.Limit-t.Len()) * 100 / float64(t.Limit))
}

func (b *Bridge) checkVacancy(id uint8) {
	settings := &b.settings[id]
	reason := settings.awaited
	switch t := &b.tables.Tables[id]; {
	case reason == openflow.TableVacancyDown && vacancy(t) < settings.vacancyDown:
		settings.awaited = openflow.TableVacancyUp
	case reason == openflow.TableVacancyUp && vacancy(t) > settings.vacancyUp:
		settings.awaited = openflow.TableVacancyDown
	default:
		return
	}
	b.broadcast(openflow.AsyncTableStatus, uint8(reason), &openflow.TableStatus{Reason: reason, Desc: b.describeTable(id)})
}

func (b *Bridge) describeTable(id uint8) openflow.TableDesc {
	settings := &b.settings[id]
	return openflow.TableDesc{
		Table: id, Eviction: settings.evict, EvictionFlags: evictionFlags, VacancyEvents: settings.awaited != 0,
		VacancyDown: settings.vacancyDown, VacancyUp: settings.vacancyUp, Vacancy: vacancy(&b.tables.Tables[id]),
	}
}

func (b *Bridge) describeTables() *openflow.TableDescReply {
	var reply openflow.TableDescReply
	for id := range uint8(table.NumTables) {
		reply.Tables = append(reply.Tables, b.describeTable(id))
	}
	return &reply
}

func (b *Bridge) tableInfo(id uint8) openflow.TableInfo {
	t := &b.tables.Tables[id]
	info := openflow.TableInfo{
		Table: id, Name: cmp.Or(b.config.Tables[id].Name, b.settings[id].name), MaxEntries: advertisedEntries,
		Miss: t.Miss, Active: uint32(t.Len()), Lookups: t.Lookups, Matches: t.Matches,
	}
	if t.Limit != table.NoLimit {
		info.MaxEntries = uint32(min(t.Limit, math.MaxUint32))
	}
	return info
}

func (b *Bridge) tableInfos() []openflow.TableInfo {
	infos := make([]openflow.TableInfo, table.NumTables)
	for id := range infos {
		infos[id] = b.tableInfo(uint8(id))
	}
	return infos
}

// tableFeaturesRequest lists the tables, after renaming some. Nothing else about them can change.
func (c *conn) tableFeaturesRequest(m *openflow.TableFeaturesRequest) error {
	changes := m.Changes
	if len(changes) > table.NumTables {
		return openflow.ErrFeaturesTooMany
	}
	for _, change := range changes {
		if err := c.b.checkTableChange(change, len(changes)); err != nil {
			return err
		}
	}
	for _, change := range changes {
		if change.Command != openflow.FeaturesEnable && c.b.config.Tables[change.Table].Name == "" {
			c.b.settings[change.Table].name = change.Name
		}
	}
	c.reply(&openflow.TableFeaturesReply{Tables: c.b.tableInfos()})
	return nil
}

func (b *Bridge) checkTableChange(change openflow.TableFeaturesChange, changes int) error {
	if int(change.Table) >= table.NumTables {
		return openflow.ErrFeaturesBadTable
	}
	configured := b.config.Tables[change.Table].Name
	switch {
	case change.Command == openflow.FeaturesEnable:
	case change.Command == openflow.FeaturesDisable, change.Command == openflow.FeaturesReplace && changes != table.NumTables:
		return fmt.Errorf("%w: tables cannot be removed", openflow.ErrFeaturesPermission)
	case change.Unsupported:
		return fmt.Errorf("%w: table %d lacks some of those features", openflow.ErrFeaturesPermission, change.Table)
	case change.MaxEntries != 0 && change.MaxEntries != b.tableInfo(change.Table).MaxEntries:
		return fmt.Errorf("%w: the database sets a table's size", openflow.ErrFeaturesBadMaxEntries)
	case configured != "" && change.Name != "" && change.Name != configured[:min(len(configured), maxTableName)]:
		return fmt.Errorf("%w: the database names table %d", openflow.ErrFeaturesPermission, change.Table)
	}
	return nil
}

// maxTableName is as much of a name as a message holds.
const maxTableName = 31

func (b *Bridge) tlvTableMod(m *openflow.TLVTableMod) error {
	tlv, err := m.Apply(b.tlv)
	if err != nil {
		return err
	}
	var dropped uint64
	for binding := range b.tlv.All() {
		if _, kept := tlv.At(binding.Index); !kept {
			dropped |= 1 << binding.Index
		}
	}
	if dropped != 0 && b.usedTLVs()&dropped != 0 {
		return openflow.ErrTLVInUse
	}
	b.tlv, b.pipeline.TLV = tlv, tlv
	b.pipeline.Changed()
	for c := range b.conns {
		c.codec.TLV = tlv
	}
	return nil
}

// usedTLVs has bit n set if a flow or group uses tun_metadata<n>.
func (b *Bridge) usedTLVs() (used uint64) {
	match := &b.s.match
	for r := range b.tables.Select(openflow.AllFlows()) {
		r.Match(&match.Key, &match.Mask)
		used |= openflow.TLVFields(match, r.Actions.List)
	}
	*match = flow.Match{}
	for _, g := range b.tables.Groups {
		for _, bucket := range g.Buckets {
			used |= openflow.TLVFields(match, bucket.Actions)
		}
	}
	return used
}
