package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// Residents tells what the leaves of resident tables stand for. Translations call it side by side.
type Residents interface {
	// Class returns a class, or nil. When it comes to return another, ClassTag is invalidated.
	Class(resident.Class) *Class
	// Rule returns the rule of a slot, or nil. Likewise, with SlotTag.
	Rule(resident.Slot) *table.Rule
}

// NoRule is the class of the packets that match no rule.
const NoRule resident.Class = 0

// Class is what some rules have in common, which is all that most packets need of them.
type Class struct {
	Actions   *table.Actions
	TableMiss bool
	// NeedsRule says that a megaflow must know which rule it stands for.
	NeedsRule bool
}

// ClassOf returns the class of a rule that has some settings.
func ClassOf(rule *table.Rule, settings *table.Settings) Class {
	timed := settings.HardTimeout != 0 || hasAction[*openflow.FinTimeout](settings.Actions.List)
	return Class{settings.Actions, rule.IsTableMiss(), timed}
}

// ClassTag names the meaning of a class.
func ClassTag(id resident.Class) Tag { return tagClass.of(0, uint32(id)) }

// SlotTag names the meaning of a slot.
func SlotTag(slot resident.Slot) Tag { return tagSlot.of(0, uint32(slot)) }

// SetResident says where the forwarder has a table, as of Settled, or with zero that it does not.
func (b *Bridge) SetResident(id uint8, address resident.Address) {
	b.residents[id] = address
	b.dp.Invalidate(b.tag(tagResident, uint32(id)))
}

// Settled returns the version of the bridge's tables that the latest round has brought, or is bringing, to packets.
func (b *Bridge) Settled() table.Version { return b.versionBefore(b.dp.rounds.latest + 1) }

// Removed reports whether the bridge is gone.
func (b *Bridge) Removed() bool { return b.removed }

// BridgeOf returns the bridge that has a table, or nil.
func (dp *Datapath) BridgeOf(t *table.Table) *Bridge {
	for b := range dp.bridges {
		if &b.Set.Tables[t.ID] == t {
			return b
		}
	}
	return nil
}
