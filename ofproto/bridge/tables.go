package bridge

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

// tableSettings are what controllers have asked of a table. The database's are in Config.
type tableSettings struct {
	Name  string `journal:"1"`
	Evict bool   `journal:"2"`

	VacancyDown uint8                `journal:"3"`
	VacancyUp   uint8                `journal:"4"`
	Awaited     openflow.TableReason `journal:"5"` // the next vacancy event; zero if they are off
}

// configureTables applies the settings that differ from old.
func (b *Bridge) configureTables(old map[uint8]TableConfig) (err error) {
	for id := range old {
		if _, kept := b.Config.Tables[id]; !kept && int(id) < table.NumTables {
			err = errors.Join(err, b.configureTable(id))
		}
	}
	for id, config := range b.Config.Tables {
		// OVN configures table 254 with the others. It holds no flows, so it meets any setting.
		if int(id) < table.NumTables && !reflect.DeepEqual(config, old[id]) {
			err = errors.Join(err, b.configureTable(id))
		}
	}
	return err
}

func (b *Bridge) configureTable(id uint8) (err error) {
	wanted := b.Config.Tables[id]
	config := table.Config{Limit: table.NoLimit, Evict: wanted.Evict || b.settings[id].Evict}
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
	b.Write(func() { b.change(func(txn *table.Txn) { txn.Configure(id, config) }) })
	return err
}

func (b *Bridge) TableMod(m *openflow.TableMod) error {
	switch {
	case m.Table == openflow.MaxTable:
		return openflow.ErrTableModBadTable
	case m.EvictionFlags != openflow.NoEvictionFlags && m.EvictionFlags != evictionFlags:
		return fmt.Errorf("%w: eviction always weighs groups, importance and lifetime", openflow.ErrTableModBadConfig)
	}
	tables := b.Tables.Range(m.Table)
	for i := range tables {
		t := &tables[i]
		settings := &b.settings[t.ID]
		if m.Miss != openflow.MissDefault && m.Miss != t.Miss {
			t.Miss = m.Miss
			b.Pipeline.TableChanged(t.ID)
		}
		if m.Eviction != openflow.Unchanged {
			settings.Evict = m.Eviction == openflow.On
			_ = b.configureTable(t.ID) // Configure has reported what is wrong with the database's part
		}
		switch m.Vacancy {
		case openflow.On:
			settings.VacancyDown, settings.VacancyUp, settings.Awaited = m.VacancyDown, m.VacancyUp, openflow.TableVacancyDown
			if vacancy(t) < m.VacancyUp {
				settings.Awaited = openflow.TableVacancyUp
			}
		case openflow.Off:
			settings.Awaited = 0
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
	reason := settings.Awaited
	switch t := &b.Tables.Tables[id]; {
	case reason == openflow.TableVacancyDown && vacancy(t) < settings.VacancyDown:
		settings.Awaited = openflow.TableVacancyUp
	case reason == openflow.TableVacancyUp && vacancy(t) > settings.VacancyUp:
		settings.Awaited = openflow.TableVacancyDown
	default:
		return
	}
	b.Observer.TableStatus(&openflow.TableStatus{Reason: reason, Desc: b.describeTable(id)})
}

func (b *Bridge) describeTable(id uint8) openflow.TableDesc {
	settings := &b.settings[id]
	return openflow.TableDesc{
		Table: id, Eviction: settings.Evict, EvictionFlags: evictionFlags, VacancyEvents: settings.Awaited != 0,
		VacancyDown: settings.VacancyDown, VacancyUp: settings.VacancyUp, Vacancy: vacancy(&b.Tables.Tables[id]),
	}
}

func (b *Bridge) DescribeTables() *openflow.TableDescReply {
	var reply openflow.TableDescReply
	for id := range uint8(table.NumTables) {
		reply.Tables = append(reply.Tables, b.describeTable(id))
	}
	return &reply
}

func (b *Bridge) tableInfo(id uint8) openflow.TableInfo {
	t := &b.Tables.Tables[id]
	info := openflow.TableInfo{
		Table: id, Name: cmp.Or(b.Config.Tables[id].Name, b.settings[id].Name), MaxEntries: advertisedEntries,
		Miss: t.Miss, Active: uint32(t.Len()), Lookups: t.Lookups, Matches: t.Matches,
	}
	if t.Limit != table.NoLimit {
		info.MaxEntries = uint32(min(t.Limit, math.MaxUint32))
	}
	return info
}

func (b *Bridge) TableInfos() []openflow.TableInfo {
	infos := make([]openflow.TableInfo, table.NumTables)
	b.Write(func() {
		for id := range infos {
			infos[id] = b.tableInfo(uint8(id))
		}
	})
	return infos
}

// RenameTables serves the changes of a table features request. Nothing but names can change.
func (b *Bridge) RenameTables(changes []openflow.TableFeaturesChange) error {
	if len(changes) > table.NumTables {
		return openflow.ErrFeaturesTooMany
	}
	for _, change := range changes {
		if err := b.checkTableChange(change, len(changes)); err != nil {
			return err
		}
	}
	for _, change := range changes {
		if change.Command != openflow.FeaturesEnable && b.Config.Tables[change.Table].Name == "" {
			b.settings[change.Table].Name = change.Name
		}
	}
	return nil
}

func (b *Bridge) checkTableChange(change openflow.TableFeaturesChange, changes int) error {
	if int(change.Table) >= table.NumTables {
		return openflow.ErrFeaturesBadTable
	}
	configured := b.Config.Tables[change.Table].Name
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

// TLVTableMod changes the map of Geneve options.
func (b *Bridge) TLVTableMod(m *openflow.TLVTableMod) (err error) {
	b.Write(func() { err = b.changeTLVs(m) })
	return err
}

func (b *Bridge) changeTLVs(m *openflow.TLVTableMod) error {
	tlv, err := m.Apply(b.Pipeline.TLV)
	if err != nil {
		return err
	}
	var dropped uint64
	for binding := range b.Pipeline.TLV.All() {
		if _, kept := tlv.At(binding.Index); !kept {
			dropped |= 1 << binding.Index
		}
	}
	if dropped != 0 && b.usedTLVs()&dropped != 0 {
		return openflow.ErrTLVInUse
	}
	b.Pipeline.TLV = tlv
	b.Pipeline.Changed()
	b.Observer.TLVChanged()
	return nil
}

// usedTLVs has bit n set if a flow or group uses tun_metadata<n>.
func (b *Bridge) usedTLVs() (used uint64) {
	match := new(flow.Match)
	for r := range b.Tables.Select(openflow.AllFlows()) {
		r.Match(&match.Key, &match.Mask)
		used |= openflow.TLVFields(match, r.Actions.List)
	}
	*match = flow.Match{}
	for _, g := range b.Tables.Groups {
		for _, bucket := range g.Buckets {
			used |= openflow.TLVFields(match, bucket.Actions)
		}
	}
	return used
}
