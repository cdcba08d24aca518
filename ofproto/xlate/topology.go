package xlate

import (
	"cmp"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/route"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/tunnel"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// Datapath is all the bridges that share one forwarder.
type Datapath struct {
	bridges map[*Bridge]bool
	devices map[datapath.PortID]*Port
	patches map[string]*Port // by name
	hosts   map[string]*Port // those with Link.Host, by name
	named   map[string]*Port // those with a device
	links   map[datapath.LinkID]*Port
	states  stateTable

	Tunnels *tunnel.Table[*Port]
	Sockets *tunnel.Sockets
	Routes  *route.Table
	// Neighbors must be set before a tunnel port is added.
	Neighbors *route.Neighbors

	// Residents must be set before a table is made resident.
	Residents Residents

	// After changing Withheld, call InvalidateAll.
	Withheld Withheld

	invalid    []Tag
	allInvalid bool

	culprits culprits

	rounds rounds
	own    *Translator
	result Result // of own

	// memo guards what translations themselves fill in: states, compiled groups, sorted ports, routes and culprits.
	memo sync.Mutex
}

// NewDatapath returns a datapath without bridges.
func NewDatapath() *Datapath {
	dp := &Datapath{bridges: map[*Bridge]bool{}, hosts: map[string]*Port{}, named: map[string]*Port{}, devices: map[datapath.PortID]*Port{}, patches: map[string]*Port{}, links: map[datapath.LinkID]*Port{}, states: newStateTable()}
	dp.own = dp.NewTranslator()
	dp.Tunnels, dp.Routes = tunnel.NewTable[*Port](dp.Invalidate), route.NewTable(route.Kernel{}, dp.Invalidate)
	dp.Sockets = tunnel.NewSockets(dp.Invalidate)
	return dp
}

// Device returns the port that has a port of the forwarder behind it, or nil.
func (dp *Datapath) Device(id datapath.PortID) *Port { return dp.devices[id] }

// Host returns the port behind which the host has a device of that name, or nil.
func (dp *Datapath) Host(name string) *Port { return dp.hosts[name] }

// Bridge is what a translation knows of a bridge.
type Bridge struct {
	Name string
	Set  *table.Set
	// Normal is its learning switch. Call Changed when it gains or loses mirrors or protected ports.
	Normal *normal.Switch
	// Learn carries out the flow mod of a learn action.
	Learn func(*openflow.FlowMod) error

	// Call Changed after changing these.
	Fragments openflow.FragMode
	TLV       *flow.TLVMap
	Sampling  Sampling

	dp               *Datapath
	seed             uint64 // of its tags
	removed          bool
	missToController bool
	ports            map[openflow.Port]*Port
	sorted           []*Port // nil when out of date
	groups           map[uint32]*compiledGroup

	residents     [table.NumTables + 1]resident.Address
	writesActions bool // as Set said at the last commit

	turnovers  []turnover // the oldest first
	remembered bool       // in rounds.remembering
	crossed    crossed
	deferred   deferred
}

// Port is what a translation knows of an OpenFlow port. Change one in place, and
// then pass it to Bridge.SetPort again.
type Port struct {
	Number openflow.Port
	Name   string
	Config openflow.PortConfig
	// Live says whether bundle actions and groups may choose the port.
	Live bool
	// Held keeps all frames from a port whose settings are not all in force yet.
	Held bool

	Device datapath.PortID // NoPort for a patch or tunnel port
	Queues []Queue         // of the device, in the order of their IDs; none, or queue zero and others
	// Peer makes it a patch port. It works while the port of that name names it back.
	Peer string
	Link

	// Rx and Tx count the traffic of a port that has no device.
	Rx, Tx datapath.Counters
	// SawData is set when packets arrive that its BFD session wants to know of.
	SawData bool

	bridge *Bridge
	output datapath.Action // to its device
	// What the datapath knows it by.
	filedDevice datapath.PortID
	filedName   string
}

// shut reports whether the pipeline must keep frames from the port. A device that is down does so itself.
func (p *Port) shut() bool {
	return p.Held || p.Device == datapath.NoPort && p.Config&openflow.PortDown != 0
}

// Bridge returns the bridge that has the port.
func (p *Port) Bridge() *Bridge { return p.bridge }

// AddBridge returns a new bridge with no ports.
func (dp *Datapath) AddBridge(name string, set *table.Set) *Bridge {
	b := &Bridge{
		Name: name, Set: set, Normal: normal.New(dp.Invalidate), dp: dp, seed: rand.Uint64(),
		ports: map[openflow.Port]*Port{}, groups: map[uint32]*compiledGroup{},
	}
	dp.bridges[b] = true
	return b
}

// Remove takes the bridge and its ports out of the datapath.
func (b *Bridge) Remove() {
	for number := range b.ports {
		b.RemovePort(number)
	}
	b.removed = true
	delete(b.dp.bridges, b)
	b.Changed()
}

// Port returns a port, or nil.
func (b *Bridge) Port(number openflow.Port) *Port { return b.ports[number] }

// SetPort adds a port, or notes that it has changed.
func (b *Bridge) SetPort(p *Port) {
	sorted := b.sorted
	if b.ports[p.Number] != p {
		sorted = nil
	}
	b.RemovePort(p.Number)
	b.ports[p.Number], b.sorted = p, sorted
	p.bridge, p.filedDevice, p.filedName = b, p.Device, p.Name
	if p.Device != datapath.NoPort {
		b.dp.devices[p.Device], b.dp.named[p.Name], p.output = p, p, datapath.Output{Port: p.Device}
	} else if p.Peer != "" {
		b.dp.patches[p.Name] = p
	}
	b.dp.links[p.Serial] = p
	if p.Host {
		b.dp.hosts[p.Name] = p
	}
	b.invalidatePort(p)
}

// SetLive changes only whether a port is live, which few translations depend on.
func (b *Bridge) SetLive(p *Port, live bool) {
	if p.Live != live {
		p.Live = live
		b.dp.Invalidate(b.tag(tagLive, uint32(p.Number)))
	}
}

// RemovePort removes a port, if there is one.
func (b *Bridge) RemovePort(number openflow.Port) {
	p := b.ports[number]
	if p == nil {
		return
	}
	delete(b.ports, number)
	b.sorted = nil
	if b.dp.devices[p.filedDevice] == p {
		delete(b.dp.devices, p.filedDevice)
	}
	if b.dp.links[p.Serial] == p {
		delete(b.dp.links, p.Serial)
	}
	for _, byName := range []map[string]*Port{b.dp.hosts, b.dp.named, b.dp.patches} {
		if byName[p.filedName] == p {
			delete(byName, p.filedName)
		}
	}
	b.invalidatePort(p)
}

func (b *Bridge) invalidatePort(p *Port) {
	b.dp.Invalidate(b.tag(tagPort, uint32(p.Number)))
	b.dp.Invalidate(b.tag(tagPorts, 0))
	b.dp.Invalidate(linkTag(p.Serial))
	b.dp.Invalidate(nameTag(p.filedName))
	if p.filedDevice != datapath.NoPort {
		b.dp.Invalidate(deviceTag(p.filedDevice))
	}
}

func (b *Bridge) sortedPorts() []*Port {
	b.dp.memo.Lock()
	defer b.dp.memo.Unlock()
	if b.sorted == nil {
		b.sorted = slices.SortedFunc(maps.Values(b.ports), func(p, q *Port) int { return cmp.Compare(p.Number, q.Number) })
	}
	return b.sorted
}

// SetMissToController says whether a controller wants the packets that miss in
// a table with the default miss setting.
func (b *Bridge) SetMissToController(wanted bool) {
	if b.missToController != wanted {
		b.missToController = wanted
		b.dp.Invalidate(b.tag(tagMissToController, 0))
	}
}

// TableChanged notes that a table's miss setting has changed.
func (b *Bridge) TableChanged(id uint8) { b.dp.Invalidate(b.tag(tagMiss, uint32(id))) }

// Changed notes a change that may affect any packet.
func (b *Bridge) Changed() { b.dp.InvalidateAll() }

// Tag names something that translations depend on. It is a hash: a collision
// costs only a needless revalidation.
type Tag = depend.Tag

type tagKind uint8

const (
	tagPort tagKind = iota
	tagPorts
	tagDevice
	tagMiss
	tagMissToController
	tagGroup
	tagMeter
	tagState
	tagLeadsToState
	tagLive
	tagLink
	tagResident
	tagClass
	tagSlot
	tagWritesActions
	tagBlame
)

func (k tagKind) of(seed uint64, id uint32) Tag {
	return classifier.Mix(seed, uint64(k)<<32|uint64(id))
}

func (b *Bridge) tag(kind tagKind, id uint32) Tag { return kind.of(b.seed, id) }

func deviceTag(id datapath.PortID) Tag { return tagDevice.of(0, uint32(id)) }

func linkTag(id datapath.LinkID) Tag { return tagLink.of(0, uint32(id)) }

func nameTag(name string) Tag { return hashBytes(0, []byte(name)) }

// Invalidate notes that what a tag names has changed. It may be called at any time.
func (dp *Datapath) Invalidate(tag Tag) { dp.invalid = append(dp.invalid, tag) }

// InvalidateAll notes that any translation may have changed.
func (dp *Datapath) InvalidateAll() { dp.allInvalid = true }

// Invalidated yields, and forgets, the tags that were passed to Invalidate.
func (dp *Datapath) Invalidated() iter.Seq[Tag] {
	tags := dp.invalid
	dp.invalid = dp.invalid[len(tags):]
	return slices.Values(tags)
}

// TakeAllInvalid reports, and forgets, whether InvalidateAll was called.
func (dp *Datapath) TakeAllInvalid() bool {
	all := dp.allInvalid
	dp.allInvalid = false
	return all
}

// DeviceNames returns the names of the forwarder's ports, those that no bridge has included.
func (dp *Datapath) DeviceNames() map[datapath.PortID]string {
	names := map[datapath.PortID]string{}
	for id, port := range dp.devices {
		names[id] = port.Name
	}
	for id, endpoint := range dp.Sockets.Open() {
		names[id] = endpoint.String()
	}
	return names
}

// Devices yields the ports that have a device of the forwarder.
func (dp *Datapath) Devices() iter.Seq2[datapath.PortID, *Port] { return maps.All(dp.devices) }
