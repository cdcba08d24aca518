package bridge

import (
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/restart"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// Bridge is one OpenFlow switch.
type Bridge struct {
	Switch *Switch
	Name   string
	Log    *zap.Logger
	// Observer must be set before the lock is let go.
	Observer Observer

	Config   Config
	Pipeline *xlate.Bridge
	Tables   *table.Set
	Ports    map[openflow.Port]*Port

	settings        [table.NumTables]tableSettings
	settingsSection *restart.Section
	bridgeLinks
}

// Observer stands for a bridge's controllers. Its methods are called with the lock,
// and may let go of it only where they say so.
type Observer interface {
	// RulesChanged has the turn for the tables, and may pace itself by them.
	RulesChanged(changes []table.RuleChange, by Origin)
	FlowRemoved(r *table.Rule, reason openflow.FlowRemovedReason)
	TableStatus(m *openflow.TableStatus)
	// PortStatus reports a port that was added or deleted, and PortModified any other change.
	PortStatus(m *openflow.PortStatus)
	PortModified(desc, was openflow.PortDesc, by Origin)
	PacketIn(m *openflow.PacketIn, controllerID uint16)
	TLVChanged()

	// TickTables is Tick for what may change the tables, and so let go of the lock.
	Tick()
	TickTables()

	Control() Control
	RestoreControl(Control)
}

// Control is who is in charge of a bridge, as far as that outlasts a restart.
type Control struct {
	Roles         map[string]openflow.Role // by target
	Generation    uint64                   // of the latest role request, if HasGeneration
	HasGeneration bool
	FailedOpen    bool
}

// AddBridge returns a new bridge, with no ports and empty tables.
func (s *Switch) AddBridge(name string) (*Bridge, error) {
	if name == "" || strings.ContainsAny(name, "/\\") {
		return nil, fmt.Errorf("bridge name %q cannot be part of a socket's name; choose one without slashes", name)
	}
	if s.Bridges[name] != nil {
		return nil, fmt.Errorf("bridge %s exists already", name)
	}
	b := &Bridge{
		Switch: s, Name: name, Log: s.Log.With(zap.String("bridge", name)), Tables: table.NewSet(), Ports: map[openflow.Port]*Port{},
		bridgeLinks: bridgeLinks{Aggregates: map[string]*Aggregate{}},
	}
	s.Bridges[name], b.Pipeline = b, s.Pipeline.AddBridge(name, b.Tables)
	b.Pipeline.Learn = b.learn
	b.settingsSection = restart.NewSection("settings", b.saveSettings, b.restoreSettings)
	s.Keeper.Add(&restart.Bridge{Pipeline: b.Pipeline, RecordCounters: b.recordCounters, Sections: []*restart.Section{
		restart.NewSection(restart.LinksSection, b.saveLinks, b.restoreLinks),
		b.settingsSection,
		restart.NewSection("addresses", b.Pipeline.Normal.Save, b.Pipeline.Normal.Restore),
	}})
	return b, nil
}

// Configure changes what differs. An error lists the settings that were refused; the rest apply.
func (b *Bridge) Configure(config Config) error {
	old := b.Config
	b.Config = config
	b.setSampling(config.Sampling.Points)
	return b.configureTables(old.Tables)
}

// Delete removes the bridge with its ports and flows.
func (b *Bridge) Delete() {
	for _, p := range b.Ports {
		b.removePort(p)
	}
	b.setTree(nil)
	b.Write(func() {
		b.change((*table.Txn).Flush)
		b.Switch.Keeper.Remove(b.Name)
		b.Pipeline.Remove()
		delete(b.Switch.Bridges, b.Name)
	})
}
